"""Whatever is passed as an option, a refusal is an InputError that names it."""

from functools import partial

import numpy as np
import pytest

import cylogit as cl
from support.generate import overlapping_classes

ODD_VALUES = [np.array([1, 2, 3]), ["raise", "drop"], {"a": 1}, object(), b"wald", 1j, -(10**400)]


def options_by_call(X, y):
    fit = cl.fit(X, y)
    fitting = ["intercept", "weight_type", "missing", "firth", "l1", "l2", "max_iter", "threads"]
    return [
        (partial(cl.fit, X, y), fitting),
        (partial(cl.fit_batches, lambda: [(X, y)]), fitting),
        (partial(cl.fit_path, X, y), ["intercept", "missing", "l1_ratio", "threads"]),
        (partial(fit.probability, X), ["unknown", "threads"]),
        (partial(fit.classify, X), ["threshold"]),
        (fit.scorer, ["unknown"]),
        (fit.conf_int, ["level", "method"]),
        (fit.odds_ratios, ["level", "method"]),
        (fit.term_tests, ["method"]),
        (fit.robust, ["kind"]),
    ]


@pytest.mark.parametrize("value", ODD_VALUES, ids=lambda value: type(value).__name__)
def test_an_odd_option_is_refused_by_name(rng, value):
    for call, options in options_by_call(*overlapping_classes(rng, 60, 2)):
        for option in options:
            with pytest.raises(cl.InputError, match=option):
                call(**{option: value})


@pytest.mark.parametrize(
    "options", [{"l2": 10**400}, {"start": [10**400, 0, 0]}], ids=["l2", "start"]
)
def test_a_number_past_float64_is_refused(rng, options):
    with pytest.raises(cl.InputError, match=next(iter(options))):
        cl.fit(*overlapping_classes(rng, 60, 2), **options)


def test_a_path_gives_columns_by_name(rng):
    path = cl.fit_path(*overlapping_classes(rng, 60, 3))
    assert np.array_equal(path.coef_of(["x2", "x0"]), path.coef[:, [2, 0]])
    assert np.array_equal(path.coef_of("x1"), path.coef[:, 1])
    assert np.array_equal(path.coef_of(slice(1, None)), path.coef[:, 1:])
    with pytest.raises(cl.InputError, match="no column 'age'"):
        path.coef_of(["age"])
