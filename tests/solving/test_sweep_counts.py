"""Caps on the passes over the data that seeded problems take. Counts are exact where times are not.

A pass over every eighth row counts as an eighth. Each cap leaves about a tenth to spare, since
rounding differs between kernel sets.
"""

from functools import partial

import numpy as np
import pytest
from scipy import sparse

import cylogit as cl
from cylogit._core import Matrix, Parametrisation, Rows, Solver, tally
from cylogit.solving.strategy import Strategy
from support.generate import draw_outcome


def correlated(rng, n_rows, n_columns):
    """Columns that share three factors, of which some are binary and some skewed."""
    X = rng.standard_normal((n_rows, n_columns))
    X += rng.standard_normal((n_rows, 3)) @ rng.normal(0, 0.6, (3, n_columns))
    X[:, 1::4] = X[:, 1::4] > 0.5
    X[:, 2::4] = np.exp(X[:, 2::4] / 2)
    return X


def independent(rng, n_rows, n_columns):
    return rng.standard_normal((n_rows, n_columns))


def words(rng, n_rows, n_columns):
    """Rows of unit length, each with 30 draws from columns whose frequencies follow Zipf's law."""
    columns = (n_columns ** rng.random(30 * n_rows)).astype(int) - 1
    places = np.arange(n_rows).repeat(30), columns
    X = sparse.csr_array((np.ones(len(columns)), places), shape=(n_rows, n_columns))
    return sparse.csr_array(X / np.sqrt(X.power(2).sum(axis=1))[:, None])


def one_hot(rng, n_rows, n_columns):
    codes = rng.integers(n_columns // 5, size=(n_rows, 5)) + n_columns // 5 * np.arange(5)
    return sparse.csr_array((np.ones(codes.size), codes.ravel(), 5 * np.arange(n_rows + 1)))


def run(columns, shape, n_classes=1, strength=1.2, base=-1.0, **options):
    """The solver after its run, and its status. `strength` is the log-odds' standard deviation."""
    rng = np.random.default_rng(shape)
    X = columns(rng, *shape)
    signal = X @ rng.standard_normal((shape[1], n_classes))
    signal = strength * (signal - signal.mean(axis=0)) / signal.std(axis=0)
    if n_classes == 1:
        y = draw_outcome(rng, signal[:, 0] + base)
    else:
        y = (signal + rng.gumbel(size=signal.shape)).argmax(axis=1)
    if sparse.issparse(X):
        parts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.int64), shape[1]
        matrix = Matrix(shape[0], sparse=parts)
    else:
        matrix = Matrix(shape[0], X)
    rows = Rows(matrix, y, n_classes=n_classes)
    solver = Solver(rows, Parametrisation(rows, tally(rows)), **options)
    return solver, solver.run()


MATRIX_FREE = {"matrix_free": True}

# Each has its columns, its shape, its options, and the most sweeps that it may take.
PROBLEMS = {
    "tiny": (correlated, (200, 5), {}, 7),
    "small": (correlated, (5000, 20), {}, 7.5),
    "tall": (correlated, (150_000, 10), {}, 5),
    "many columns": (correlated, (6000, 150), {}, 10),
    "rare events": (correlated, (60_000, 8), {"base": -7.0}, 10),
    "nearly separated": (independent, (2000, 10), {"strength": 60.0}, 24),
    "Firth": (correlated, (3000, 15), {"firth": 1.0}, 20),
    "ridge": (independent, (30_000, 60), {"l2": 1.0}, 8.6),
    "lasso": (correlated, (8000, 80), {"l1": 30.0}, 10.2),
    "multinomial ridge": (correlated, (20_000, 12), {"n_classes": 4, "l2": 1.0}, 11),
    "matrix-free ridge": (independent, (4000, 300), {"l2": 1.0, **MATRIX_FREE}, 19),
    "one-hot ridge": (one_hot, (20_000, 1000), {"l2": 1.0, **MATRIX_FREE}, 20),
    "text ridge": (words, (3000, 8000), {"l2": 0.1, **MATRIX_FREE}, 33),
    "text lasso": (words, (3000, 2000), {"l1": 0.3, **MATRIX_FREE}, 95),
    "text classes": (words, (2000, 3000), {"n_classes": 5, "l2": 0.1, **MATRIX_FREE}, 40),
    "dense classes": (
        correlated,
        (3000, 40),
        {"n_classes": 20, "strength": 4.0, "l2": 1.0, **MATRIX_FREE},
        35,
    ),
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_optimum_is_reached_within_a_cap_on_sweeps(name):
    columns, shape, options, cap = PROBLEMS[name]
    solver, status = run(columns, shape, **options)
    assert status == "converged"
    assert solver.sweeps <= cap


@pytest.mark.parametrize(("n_rows", "cap"), [(500, 22), (100_000, 42)])
def test_separation_is_suspected_within_a_cap_on_sweeps(n_rows, cap):
    solver, status = run(independent, (n_rows, 4), strength=1e9)
    assert status in ("diverging", "ill-conditioned")
    assert solver.sweeps <= cap


def rare_dummy(rng, n_rows, n_columns):
    X = correlated(rng, n_rows, n_columns)
    X[:, 0] = np.arange(n_rows) % 5000 == 7
    return X


@pytest.mark.parametrize(("n_rows", "cap"), [(20_000, 25), (100_000, 9)])
def test_a_level_with_no_events_is_suspected_within_a_cap_on_sweeps(n_rows, cap):
    solver, status = run(rare_dummy, (n_rows, 6), base=-4.0)
    assert status == "diverging"
    assert solver.sweeps <= cap


def clustered_words(rng, n_rows, n_columns):
    """Words, of which every other one nearly always occurs with its neighbour."""
    X = words(rng, n_rows, n_columns // 2)
    twins = X.copy()
    twins.data *= rng.uniform(0.8, 1.2, twins.nnz)
    return sparse.hstack([X, twins], "csr")


def path(X, y):
    cl.fit_path(X, y, penalties=60)


# Whole fits, through every stage and working set. They are given as PROBLEMS are.
FITS = {
    "path": (correlated, (200, 2000), path, 335),
    "clustered lasso": (clustered_words, (3000, 6000), partial(cl.fit, l1=0.1), 820),
    "separable ridge": (correlated, (300, 500), partial(cl.fit, l2=1e-4), 195),
    "row space": (correlated, (60, 4000), partial(cl.fit, l2=1e-3), 65),
    "correlated ridge": (correlated, (6000, 300), partial(cl.fit, l2=1.0), 18),
}


@pytest.mark.parametrize("name", FITS)
def test_a_wide_fit_keeps_within_a_cap_on_sweeps(monkeypatch, name):
    columns, shape, fit, cap = FITS[name]
    sweeps, converges = [], Strategy._converges

    def counted(strategy, solver, gap):
        has_converged = converges(strategy, solver, gap)
        sweeps.append(solver.sweeps)
        return has_converged

    monkeypatch.setattr(Strategy, "_converges", counted)
    rng = np.random.default_rng(shape)
    X = columns(rng, *shape)
    signal = X[:, :200] @ rng.standard_normal(200)
    fit(X, draw_outcome(rng, 2 * (signal - signal.mean()) / signal.std()))
    assert 0 < sum(sweeps) <= cap
