"""The cost of reading a table through a formula."""

import numpy as np
import pandas as pd

import cylogit as cl
import workloads


def test_formula_of_plain_columns(race):
    X, y = workloads.raw(1_000_000, 20)
    groups = np.random.default_rng(0).integers(0, 50, len(y))
    table = workloads.as_table(X, pd).assign(group=pd.Categorical(groups), y=y)
    formula = "y ~ " + " + ".join(table.columns.drop("y"))
    race.within(
        "fit_formula, 1,000,000 x 20 and a factor",
        lambda: cl.fit_formula(formula, table),
        "fit on the table",
        lambda: cl.fit(table, "y"),
        limit=1.1,
    )
