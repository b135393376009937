"""The six ufuncs against mpmath."""

import pickle
from itertools import accumulate

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import cylogit as cl

pytestmark = pytest.mark.slow

INF, NAN = np.inf, np.nan
EXACT = {
    cl.sigmoid: lambda z: 1 / (1 + mp.exp(-z)),
    cl.log_sigmoid: lambda z: -mp.log1p(mp.exp(-z)),
    cl.logit: lambda p: mp.log(p / (1 - p)),
    cl.odds: lambda p: p / (1 - p),
    cl.probability_from_odds: lambda o: o / (1 + o),
    cl.odds_ratio: lambda a, b: a * (1 - b) / (b * (1 - a)),
}


def magnitudes(rng, dtype, count=400):
    """Positive numbers from the least subnormal to the largest."""
    info = np.finfo(dtype)
    exponents = rng.uniform(np.log2(float(info.smallest_subnormal)), info.maxexp - 1e-3, count)
    return np.r_[np.exp2(exponents), info.smallest_subnormal, info.tiny, info.max].astype(dtype)


def log_odds(rng, dtype):
    sizes = np.r_[magnitudes(rng, dtype), rng.uniform(0, 760, 500), rng.uniform(0, 40, 500), 0]
    return np.r_[sizes, -sizes].astype(dtype)


def probabilities(rng, dtype):
    near = np.exp2(rng.uniform(-54, -1, 200))
    p = np.r_[magnitudes(rng, dtype), rng.random(600), 1 - near, 0.5 + near, 0.5 - near]
    p = p.astype(dtype)
    return rng.permutation(p[(p > 0) & (p < 1)])


def arguments(function, rng, dtype):
    if function in (cl.sigmoid, cl.log_sigmoid):
        return [log_odds(rng, dtype)]
    if function is cl.probability_from_odds:
        return [np.r_[magnitudes(rng, dtype), rng.exponential(1, 500)].astype(dtype)]
    p = probabilities(rng, dtype)
    return [p, rng.permutation(p)] if function is cl.odds_ratio else [p]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", EXACT, ids=lambda f: f.__name__)
def test_within_four_ulp_over_the_whole_range(function, dtype, rng):
    inputs = arguments(function, rng, dtype)
    with np.errstate(all="raise"):
        found = function(*inputs)
    assert found.dtype == dtype
    with mp.workdps(60), np.errstate(over="ignore"):
        for value, *row in zip(found.tolist(), *(a.tolist() for a in inputs), strict=True):
            exact = EXACT[function](*map(mp.mpf, row))
            if abs(exact) >= float(np.finfo(dtype).max):
                assert abs(value) >= np.finfo(dtype).max, row
            else:
                assert abs(value - exact) <= 4 * float(np.spacing(dtype(abs(exact)))), row


@pytest.mark.parametrize(
    ("function", "inputs", "expected"),
    [
        (cl.sigmoid, [[-INF, INF, NAN, 0]], [0, 1, NAN, 0.5]),
        (cl.log_sigmoid, [[-INF, INF, NAN]], [-INF, 0, NAN]),
        (cl.logit, [[0, -0.0, 1, 0.5, NAN]], [-INF, -INF, INF, 0, NAN]),
        (cl.odds, [[0, 1, NAN]], [0, INF, NAN]),
        (cl.probability_from_odds, [[0, INF, NAN]], [0, 1, NAN]),
        (cl.odds_ratio, [[0, 1, 0.5, 0.5, 1, 0], [0.5, 0.5, 0, 1, 0, 1]], [0, INF, INF, 0, INF, 0]),
        (cl.odds_ratio, [[NAN, 0.5], [0.5, NAN]], [NAN, NAN]),
    ],
)
def test_ends_and_nan_give_no_warning(function, inputs, expected):
    with np.errstate(all="raise"):
        assert_array_equal(function(*inputs), expected)


@pytest.mark.parametrize(
    ("function", "row"),
    [
        *[(f, [p]) for f in (cl.logit, cl.odds) for p in (-1e-300, 1 + 1e-15, INF, -INF)],
        (cl.probability_from_odds, [-1e-9]),
        (cl.probability_from_odds, [-INF]),
        *[(cl.odds_ratio, row) for row in ([0, 0], [1, 1], [2, 0.5], [0.5, -1])],
    ],
)
@pytest.mark.parametrize("place", [0, 300, 602])
def test_outside_the_domain_is_nan_with_a_warning(function, row, place):
    inputs = np.full((len(row), 603), 0.25)
    inputs[:, place] = row
    with pytest.warns(RuntimeWarning, match="invalid value"):
        found = function(*inputs)
    assert_array_equal(np.flatnonzero(np.isnan(found)), [place])


@pytest.mark.parametrize("n", [1, 2, 3, 7, 9, 255, 257, 1001])
def test_result_does_not_depend_on_position_or_strides(n, rng):
    z = rng.normal(0, 5, n)
    expected = [cl.sigmoid(value) for value in z]
    assert_array_equal(cl.sigmoid(z), expected)
    assert_array_equal(cl.sigmoid(z[::-1])[::-1], expected)
    assert_array_equal(cl.sigmoid(z, out=np.empty(2 * n)[::2]), expected)
    assert_array_equal(cl.sigmoid(z, out=z), expected)


def test_they_are_numpy_ufuncs():
    series = cl.odds(pd.Series([0.5, 0.75], index=["a", "b"]))
    assert series.to_dict() == {"a": 1, "b": 3}
    assert_array_equal(cl.odds_ratio([[0.5], [0.75]], [0.5, 0.75]), [[1, 1 / 3], [3, 1]])
    assert pickle.loads(pickle.dumps(cl.sigmoid)) is cl.sigmoid


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("n", [3, 12, 601])
@pytest.mark.parametrize("shift", [-9, -1, 0, 1, 9])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_output_may_overlap_an_input(step, shift, n, dtype, rng):
    for function in EXACT:
        p = rng.uniform(0.1, 0.9, 2 * n + 40).astype(dtype)[::step]
        inputs = [p[10 : 10 + n], p[11 : 11 + n]][: function.nin]
        expected = function(*(each.copy() for each in inputs))
        assert_array_equal(function(*inputs, out=p[10 + shift :][:n]), expected)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_reductions_chain_their_results(dtype, rng):
    p = rng.uniform(0.51, 0.53, (300, 3)).astype(dtype)
    p[0] = 0.01
    chained = np.array(list(accumulate(p, cl.odds_ratio)))
    for layout in (p, np.asfortranarray(p)):
        assert_array_equal(cl.odds_ratio.accumulate(layout), chained)
        assert_array_equal(cl.odds_ratio.reduce(layout), chained[-1])
    assert cl.odds_ratio.reduce(p[:, 0]) == chained[-1, 0]
    assert cl.odds_ratio.reduceat(p[:, 0], [0, 299])[0] == chained[-2, 0]
