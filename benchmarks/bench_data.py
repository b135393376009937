"""The cost of reading data: small batches to score, factors and formulas."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import cylogit as cl
import workloads


@pytest.mark.parametrize("n_rows", [1, 30, 1000])
def test_probability_few_rows(race, n_rows):
    rng = np.random.default_rng(0)
    X, w, b = rng.standard_normal((n_rows, 20)), rng.standard_normal(20), 0.3
    model = cl.Model(w, b)
    race.against(
        f"probability, {n_rows:,} x 20",
        lambda: model.probability(X),
        {"expit(X @ w + b)": lambda: expit(X @ w + b)},
        reached=lambda result: np.allclose(result, expit(X @ w + b), rtol=1e-10, atol=0),
        target=1,
    )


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
