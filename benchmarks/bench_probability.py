"""The sigmoid, and probabilities for many rows."""

import numpy as np
import pytest
from scipy.special import expit

import cylogit as cl
import workloads


def close_to(expected):
    return lambda result: np.allclose(result, expected, rtol=1e-10, atol=0)


def test_sigmoid(race):
    z = np.random.default_rng(0).normal(0, 4, 10_000)
    out = np.empty_like(z)
    race.against(
        "sigmoid, 10,000 values",
        lambda: cl.sigmoid(z, out=out),
        {"scipy.special.expit": lambda: expit(z, out=out)},
        reached=close_to(1 / (1 + np.exp(-z))),
        target=5,
    )


def test_probability_array(race):
    X, y = workloads.raw(1_000_000, 20)
    model = cl.fit(X, y).model
    w, b = model.coef, model.intercept
    race.against(
        "probability, 1,000,000 x 20",
        lambda: model.probability(X),
        {"expit(X @ w + b)": lambda: expit(X @ w + b)},
        reached=close_to(expit(X @ w + b)),
        target=2,
    )


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_probability_table(race, library):
    from sklearn.linear_model import LogisticRegression

    X, y = workloads.raw(1_000_000, 20)
    table = workloads.as_table(X, pytest.importorskip(library))
    peer = LogisticRegression(solver="newton-cholesky").fit(table[:5000], y[:5000])
    w, b = peer.coef_[0], peer.intercept_[0]
    model = cl.Model(w, b, list(table.columns))
    race.against(
        f"probability, 1,000,000 x 20, {library}",
        lambda: model.probability(table),
        {"scikit-learn": lambda: peer.predict_proba(table)[:, 1]},
        reached=close_to(expit(X @ w + b)),
        target=4,
    )
