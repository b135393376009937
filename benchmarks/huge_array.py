"""Fit and score more than 2^31 elements, and compare with the same rows pooled by weights.

    python benchmarks/huge_array.py [C|F] [DTYPE] [COLUMNS]

The default, row-major int8 with 20 columns, needs 4 GB of memory. `make bench` leaves it out.
"""

import sys

import numpy as np
from numpy.testing import assert_allclose
from scipy.special import expit

import cylogit as cl

POOL_ROWS = 100_003  # A prime, so that an index that wraps around lands on another row.


def main(order="C", dtype="int8", width="20"):
    rng, width = np.random.default_rng(0), int(width)
    # The second pool fills the rows past element 2^31. Its slopes are opposite, so it counts.
    pools = rng.integers(-5, 6, (2, POOL_ROWS, width)).astype(dtype)
    slopes = np.linspace(0.1, -0.1, width)
    events = rng.random((2, POOL_ROWS)) < expit(pools @ slopes * [[1], [-1]] - 0.5)
    n_first = 2**31 // (POOL_ROWS * width)
    repeats = [n_first, n_first // 10]
    which = np.repeat([0, 1], repeats)
    X, y = np.empty((len(which) * POOL_ROWS, width), dtype, order), events[which].ravel()
    sources = [np.asarray(pool, order=order) for pool in pools]
    for block, pool in zip(np.split(X, len(which)), which, strict=True):
        block[:] = sources[pool]

    fit = cl.fit(X, y)
    pooled = cl.fit(np.vstack(pools), events.ravel(), weights=np.repeat(repeats, POOL_ROWS))
    worst = np.max(abs(fit.params - pooled.params) / pooled.std_errors)
    print(f"{len(X):,} x {width} {dtype}, order {order}: {X.size / 2**31:.2f} x 2^31 elements")
    print(f"the estimates are within {worst:.1e} standard errors of the pooled fit's")
    assert worst < 1e-5 and fit.n_obs == len(X)
    assert_allclose(fit.std_errors, pooled.std_errors, rtol=2e-6)
    assert_allclose(fit.log_likelihood, pooled.log_likelihood, rtol=1e-11)

    expected = expit(pools @ fit.coef + fit.intercept)
    scores = fit.probability(X).reshape(-1, POOL_ROWS)
    worst = max(
        abs(block - expected[pool]).max() for block, pool in zip(scores, which, strict=True)
    )
    print(f"every score is within {worst:.1e} of SciPy's")
    assert worst < 10 * np.finfo(scores.dtype).eps


if __name__ == "__main__":
    main(*sys.argv[1:])
