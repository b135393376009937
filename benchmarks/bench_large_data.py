"""Fits in batches, and on a Dask cluster of two worker processes."""

import tracemalloc
from itertools import cycle

import numpy as np
import pytest

import cylogit as cl
import workloads
from harness import Row

BATCH_ROWS = 100_000


def slices(X, y):
    starts = range(0, len(y), BATCH_ROWS)
    return lambda: ((X[at : at + BATCH_ROWS], y[at : at + BATCH_ROWS]) for at in starts)


def test_fit_batches(race):
    X, y = workloads.raw(1_000_000, 20)
    assert np.allclose(cl.fit_batches(slices(X, y)).params, cl.fit(X, y).params, rtol=1e-6, atol=0)
    race.within(
        "fit_batches, 1,000,000 x 20",
        lambda: cl.fit_batches(slices(X, y)),
        "fit",
        lambda: cl.fit(X, y),
        limit=None,
    )


def test_fit_batches_memory(race):
    X, y = workloads.raw(1_000_000, 20)

    def peak(repeats):
        tracemalloc.start()
        cl.fit_batches(lambda: (batch for _ in range(repeats) for batch in slices(X, y)()))
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    label = "fit_batches, peak memory at 10,000,000 x 20"
    race.record(Row(label, peak(10), "1,000,000 rows", peak(1), limit=1.25, unit="B"))


@pytest.fixture(scope="module")
def client():
    from distributed import Client

    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as c:
        yield c


@pytest.mark.parametrize("columns", ["raw", "tidy"])
def test_dask(race, client, columns):
    import dask.array as da
    from dask_glm import algorithms
    from distributed import wait

    import cylogit.dask

    X, y = getattr(workloads, columns)(2_000_000, 20)
    answer = cl.fit(X, y)
    workers = list(client.nthreads())

    def deal(array):
        """Eight blocks, shared evenly, with the same rows of every array on the same worker."""
        blocks = []
        for block, worker in zip(np.split(array, 8), cycle(workers)):
            future = client.scatter(block, workers=[worker], hash=False)
            blocks.append(da.from_delayed(future, block.shape, block.dtype))
        return client.persist(da.concatenate(blocks))

    # dask-glm takes its intercept as a column, which it is given ready made.
    X, with_ones, y = arrays = [deal(array) for array in (X, np.insert(X, 0, 1, 1), y)]
    wait(arrays)

    def ladder(solve, tolerances):
        return [lambda tol=tol: np.asarray(solve(with_ones, y, tol=tol)) for tol in tolerances]

    race.against(
        f"cylogit.dask.fit, 2,000,000 x 20, {columns}",
        lambda: cylogit.dask.fit(X, y).params,
        {
            "dask-glm newton": ladder(algorithms.newton, [1e-2, 1e-4]),
            "dask-glm lbfgs": ladder(algorithms.lbfgs, [1e-1, 1e-4]),
        },
        reached=lambda params: (abs(params - answer.params) < 1e-3 * answer.std_errors).all(),
        target=5,
    )
