"""fit_batches gives what a fit in memory gives, and what R gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import cylogit as cl


class Counted:
    """A source of slices of some arrays or a table, which counts its passes."""

    def __init__(self, size, table=None, **arrays):
        self.size, self.table, self.arrays, self.passes = size, table, arrays, 0

    def __call__(self):
        self.passes += 1
        n_rows = len(self.arrays["y"] if self.table is None else self.table)
        for start in range(0, n_rows, self.size):
            rows = slice(start, start + self.size)
            if self.table is None:
                yield {name: array[rows] for name, array in self.arrays.items()}
            else:
                yield self.table[rows]


def make_data(rng, n_rows, width=4, intercept=-0.5):
    X = rng.normal(size=(n_rows, width))
    log_odds = intercept + X @ rng.normal(size=width) / np.sqrt(width)
    return X, rng.random(n_rows) < cl.sigmoid(log_odds)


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


@pytest.mark.parametrize("n_rows, most_passes", [(500, 2), (400_000, 5)])
@pytest.mark.parametrize("extra", ["", "weights", "offset", "trials", "sampling", "no intercept"])
def test_batches_give_the_fit_in_memory_in_few_passes(rng, n_rows, most_passes, extra):
    X, y = make_data(rng, n_rows)
    vectors, options = {}, {}
    if extra == "weights":
        vectors["weights"] = rng.integers(0, 4, n_rows)
    elif extra == "sampling":
        vectors["weights"], options["weight_type"] = rng.uniform(10, 50, n_rows), "sampling"
    elif extra == "trials":
        vectors["trials"] = rng.integers(0, 5, n_rows)
        y = rng.binomial(vectors["trials"], cl.sigmoid(X[:, 0]))
    elif extra:
        vectors["offset"], options["intercept"] = rng.normal(size=n_rows), extra == "offset"
    source = Counted(n_rows // 7, X=X, y=y, **vectors)
    assert_same_fit(cl.fit_batches(source, **options), cl.fit(X, y, **vectors, **options))
    assert source.passes <= most_passes + (extra == "sampling")


@pytest.mark.parametrize("n_rows", [600, 300_000])
def test_a_formula_meets_levels_and_labels_late(rng, n_rows):
    table = make_table(rng, n_rows).sort_values(["ill", "site"], ascending=False)
    formula = "ill ~ site * age + np.log(dose) + I(age > 55)"
    source = Counted(n_rows // 11, table)
    assert_same_fit(cl.fit_batches(source, formula=formula), cl.fit_formula(formula, table))
    assert source.passes <= 5
