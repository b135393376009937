"""Data and comparisons for the tests of fits in parts."""

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from scipy.special import expit


def make_data(rng, n_rows, width=4, intercept=-0.5):
    X = rng.normal(size=(n_rows, width))
    log_odds = intercept + X @ rng.normal(size=width) / np.sqrt(width)
    return X, rng.random(n_rows) < expit(log_odds)


def make_table(rng, n_rows):
    X, y = make_data(rng, n_rows, 2)
    return pd.DataFrame(
        {
            "age": 50 + 10 * X[:, 0],
            "dose": np.exp(X[:, 1]),
            "site": rng.choice(["north", "east", "south"], n_rows),
            "ill": np.where(y, "yes", "no"),
        }
    )


def assert_same_fit(found, expected):
    assert found.names == expected.names
    assert (found.n_obs, found.n_dropped) == (expected.n_obs, expected.n_dropped)
    assert found.labels == expected.labels
    # Both stop within a move of 1e-6 in log-odds, and then take that step.
    assert_allclose(found.params, expected.params, rtol=1e-7, atol=1e-9)
    assert_allclose(found.std_errors, expected.std_errors, rtol=1e-6)
    for name in ("log_likelihood", "deviance", "null_deviance"):
        assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-10, err_msg=name)
