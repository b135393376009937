"""The cost of reading a table."""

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


def test_small_table_with_a_factor(race):
    X, y = workloads.raw(200, 5)
    regions = np.random.default_rng(0).choice(["north", "south", "west"], len(y))
    table = workloads.as_table(X[:, :4], pd).assign(region=regions, y=y)
    race.within(
        "fit, a table of 200 rows with one factor",
        lambda: cl.fit(table, "y"),
        "the array, 200 x 5",
        lambda: cl.fit(X, y),
        limit=5,
    )
