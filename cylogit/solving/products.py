"""Products with a design matrix that inference needs, none of which copies it."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import LOG_ODDS, Matrix, Rows, Sums, group_sums, score, sigmoid, sweep, variances
from cylogit.solving.problem import user_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.solving.result import Estimate

GROUP_VALUES = 1 << 22  # Sums by group are made this many values at a time.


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


def _weighted(rows: Rows, row_weights: Floats) -> Rows:
    return Rows(rows.matrix, None, rows.intercept, weights=row_weights, keep=rows.keep)


def _weighted_gram(
    weigh: Callable[[Rows], Floats], centre: Floats, basis: Floats | None, threads: int, rows: Rows
) -> Sums:
    rows = _weighted(rows, weigh(rows))
    return sweep(rows, "gram", centre=centre, basis=basis, hessian=True, threads=threads)


def sandwich_root(solution: Estimate, row_weights: Floats) -> Floats:
    """The root of V X' diag(row_weights) X V, where V is the covariance."""
    return sandwich_root_by_part(solution, lambda _: row_weights)


def sandwich_root_by_part(solution: Estimate, weigh: Callable[[Rows], Floats]) -> Floats:
    """The same, given a function that finds the row weights of each part."""
    return _wrap(solution, whitened_gram(solution, weigh))


def whitened_gram(solution: Estimate, weigh: Callable[[Rows], Floats]) -> Floats:
    """root' X' diag(weights) X root, with the weights that `weigh` finds for each part."""
    frame, problem = solution.solver.frame, solution.problem
    one_part = partial(_weighted_gram, weigh, frame.centre, frame.basis, problem.threads)
    meat = problem.source.reduce(one_part, add).hessian
    return np.asarray(solution.working_root.T @ meat @ solution.working_root)


def clustered_root(
    solution: Estimate, row_scores: Floats, codes: NDArray[Any], n_groups: int
) -> Floats:
    """The root of V S'S V, where row g of S sums row_scores[i] x_i over group g."""
    frame, root = solution.solver.frame, solution.working_root
    rows, groups = (
        _weighted(solution.problem.source.rows, row_scores),
        np.ascontiguousarray(codes, np.int64),
    )
    step = max(1, GROUP_VALUES // len(root))
    meat = np.zeros((len(root), len(root)))
    for first in range(0, n_groups, step):
        count = min(step, n_groups - first)
        sums = group_sums(rows, groups, first, count, frame.centre, frame.basis)
        meat += sums.T @ sums
    return _wrap(solution, root.T @ meat @ root)


def _wrap(solution: Estimate, meat: Floats) -> Floats:
    assert solution.root is not None
    try:
        return np.asarray(solution.root @ np.linalg.cholesky(meat))
    except np.linalg.LinAlgError:  # Singular, as with fewer clusters than coefficients.
        values, vectors = np.linalg.eigh(meat)
        return np.asarray(solution.root @ (vectors * np.sqrt(np.maximum(values, 0))))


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


def sampling_root(solution: Estimate) -> Floats:
    """The root of the HC0 sandwich under sampling weights, in one pass over the parts."""
    factor, threads = solution.problem.source.outcome.weight_factor, solution.problem.threads
    return sandwich_root_by_part(
        solution, partial(_squared_scores, solution.params, factor, threads)
    )
