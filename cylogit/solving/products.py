"""Products with a design matrix that inference needs, none of which copies it."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import LOG_ODDS, Matrix, Rows, score, sigmoid, sweep, variances
from cylogit.solving.problem import Problem, user_order

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.solving.solution import Solution


def link_variances(matrix: Matrix, intercept: bool, root: Floats, threads: int) -> Floats:
    """|root' x|^2 for each row x: the variance of its log-odds."""
    stored = root[user_order(matrix, intercept)]
    if stored.shape[1] < len(stored):
        stored = np.pad(stored, [(0, 0), (0, len(stored) - stored.shape[1])])
    if not matrix.n_scattered:
        is_triangular = ((stored != 0).argmax(axis=1) == np.arange(len(stored))).all()
        leading = stored.T if is_triangular else np.flip(np.linalg.qr(stored[::-1].T, mode="r"))
        return variances(matrix, intercept, leading.copy(), np.empty((0, 0)), threads)
    scattered, dense = stored[: matrix.n_scattered], stored[matrix.n_scattered :]
    # Rotate the root so that its dense rows are triangular, and vanish from its other columns.
    rotation, triangle = np.linalg.qr(dense[::-1].T)
    shared = scattered @ rotation
    rest = scattered - shared @ rotation.T
    leading = np.ascontiguousarray(np.hstack([shared.T, triangle[:, ::-1]])[::-1])
    return variances(matrix, intercept, leading, rest @ rest.T, threads)


def column_sums(matrix: Matrix, intercept: bool, row_weights: Floats, threads: int) -> Floats:
    """X' row_weights. Rows of weight 0 may hold anything."""
    sums = sweep(Rows(matrix, None, intercept, weights=row_weights), "gram", threads=threads)
    return sums.gradient[np.argsort(user_order(matrix, intercept))]


def _fitted(params: Floats, threads: int, rows: Rows) -> tuple[Floats, Floats, Floats, Floats]:
    """Each row's weighted successes and failures, which are 0 if it is deleted, p and 1 - p."""
    coef, constant = (params[1:], params[0]) if rows.intercept else (params, 0.0)
    log_odds = score(rows.matrix, coef, constant, LOG_ODDS, rows.offset, threads=threads)
    successes, failures, _ = rows.outcome(0, rows.matrix.n_rows)
    log_odds[successes + failures == 0] = 0
    return successes, failures, sigmoid(log_odds), sigmoid(-log_odds)


def _squared_scores(params: Floats, factor: float, threads: int, rows: Rows) -> Floats:
    successes, failures, p, q = _fitted(params, threads, rows)
    return np.square(factor * (successes * q - failures * p))


def _leverages(params: Floats, root: Floats, factor: float, threads: int, rows: Rows) -> Floats:
    successes, failures, p, q = _fitted(params, threads, rows)
    curvatures = factor * (successes + failures) * p * q
    spreads = link_variances(rows.matrix, rows.intercept, root, threads)
    return curvatures * np.where(curvatures > 0, spreads, 0)


def _weight_factor(problem: Problem) -> float:
    return problem.frame.weight_scale / problem.unit


def sampling_root(solution: Solution) -> Floats:
    """The root of the HC0 sandwich under sampling weights, in one pass over the parts."""
    factor, threads = _weight_factor(solution.problem), solution.problem.threads
    return solution.sandwich_root_by_part(
        partial(_squared_scores, solution.params, factor, threads)
    )


def leverage_bend(solution: Solution) -> float:
    """The most of the curvature X'WX that Firth's term can cancel, as a share, in any direction.

    It takes at most X' diag(h) X / 2, for leverages h. Ample data makes that small.
    """
    factor, threads = _weight_factor(solution.problem), solution.problem.threads
    assert solution.root is not None
    weigh = partial(_leverages, solution.params, solution.root, factor, threads)
    return float(np.linalg.eigvalsh(solution.whitened_gram(weigh)).max(initial=0)) / 2
