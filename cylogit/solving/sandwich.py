"""Sandwich covariances, and the other products with a design matrix that inference needs.

A sandwich is V M V, for the model's covariance V and a meat M that sums outer products of scores.
The meat is summed in the solver's working coordinates, where it is well conditioned. Nothing here
copies the matrix.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import Matrix, Rows, group_sums, sweep, variances
from cylogit.families.response import linear_predictors
from cylogit.solving.problem import user_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.families.layout import Layout
    from cylogit.families.response import Response
    from cylogit.solving.result import Estimate

GROUP_VALUES = 1 << 22  # Sums by group are made this many values at a time.
# Measured against the information, a meat's pivots are about 1. Below these shares of the largest,
# a pivot calls for a closer look, and is mere rounding.
WEAK_PIVOT = 1e-9
NO_PIVOT = 1e-13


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


def column_sums_by_group(
    matrix: Matrix, intercept: bool, row_weights: Floats, groups: NDArray[Any], n_groups: int
) -> Floats:
    """`column_sums` within each group."""
    rows = Rows(matrix, None, intercept, weights=row_weights)
    sums = group_sums(rows, np.ascontiguousarray(groups, np.int64), 0, n_groups, None, None)
    return sums[:, np.argsort(user_order(matrix, intercept))]


def _weighted(rows: Rows, row_weights: Floats) -> Rows:
    return Rows(rows.matrix, None, rows.intercept, weights=row_weights, keep=rows.keep)


def _gram(
    rows: Rows, weights: Floats, centre: Floats, basis: Floats | None, threads: int
) -> Floats:
    """X' diag(weights) X in working coordinates."""
    rows = _weighted(rows, weights)
    return sweep(rows, "gram", centre=centre, basis=basis, hessian=True, threads=threads).hessian


def _row_meat(
    rows: Rows, scores: Floats, centre: Floats, basis: Floats | None, threads: int
) -> Floats:
    size = range(len(scores))
    grams = {
        (a, b): _gram(rows, scores[a] * scores[b], centre, basis, threads)
        for a in size
        for b in size[: a + 1]
    }
    if len(scores) == 1:
        return grams[0, 0]
    return np.block([[grams[max(a, b), min(a, b)] for b in size] for a in size])


def meat(
    estimate: Estimate, scores: Floats, groups: NDArray[Any] | None = None, n_groups: int = 0
) -> Floats:
    """The sum of s s' over the groups, or over the rows, where s sums scores times columns.

    `scores` has a row for each equation and a column for each row of data, deleted ones included.
    """
    frame, rows = estimate.solver.frame, estimate.problem.source.rows
    if groups is None:
        return _row_meat(rows, scores, frame.centre, frame.basis, estimate.problem.threads)
    groups, size = np.ascontiguousarray(groups, np.int64), len(estimate.working_root)
    step, total = max(1, GROUP_VALUES // size), np.zeros((size, size))
    for first in range(0, n_groups, step):
        count = min(step, n_groups - first)
        sums = np.hstack(
            [
                group_sums(_weighted(rows, own), groups, first, count, frame.centre, frame.basis)
                for own in scores
            ]
        )
        total += sums.T @ sums
    return total


def sandwich_factor(estimate: Estimate, meat: Floats) -> Floats:
    """F such that F F' is the sandwich of this meat, with as many columns as its rank."""
    working, root = estimate.working_root, estimate.root
    assert root is not None
    present = ~estimate.solver.fixed_at_zero
    if not present.all():
        working, meat = working[present], meat[np.ix_(present, present)]
    errors = np.sqrt(np.einsum("ij,ij->i", working, working))[:, None]
    scaled = meat * errors * errors.T
    largest = max(scaled.diagonal().max(), 1.0)
    try:
        lower = np.linalg.cholesky(scaled)
        if lower.diagonal().min() ** 2 > WEAK_PIVOT * largest:
            return np.asarray(root @ (working.T @ (lower / errors)))
    except np.linalg.LinAlgError:
        pass
    # Few clusters leave the meat singular. Cholesky's method with pivoting finds its rank.
    from scipy.linalg.lapack import dpstrf

    packed, pivots, rank, _ = dpstrf(scaled, NO_PIVOT * largest, lower=True)
    rank *= bool(scaled.diagonal().max() > NO_PIVOT * largest)  # LAPACK takes any first pivot.
    lower = np.tril(packed[:, :rank])[np.argsort(pivots)]
    return np.asarray(root @ (working.T @ (lower / errors)))


def _row_scores(
    response: type[Response], layout: Layout, params: Floats, threads: int, rows: Rows
) -> Floats:
    """The `scores` of `meat` at weight 1. A deleted row's may be anything."""
    parts: Any = rows  # An outcome's vectors are plain arrays.
    offset = layout.signed(parts.offset)
    eta = linear_predictors(rows.matrix, layout.by_equation(params), offset, threads)
    with np.errstate(invalid="ignore", over="ignore"):
        return response(eta).residuals(parts.events, parts.trials)


def _sampling_meat(
    find_scores: Callable[[Rows], Floats], factor: float, frame: tuple[Any, Any, int], rows: Rows
) -> Floats:
    weights: Any = rows.weights
    with np.errstate(invalid="ignore", over="ignore"):
        return _row_meat(rows, find_scores(rows) * (factor * weights), *frame)


def sampling_factor(estimate: Estimate) -> Floats:
    """The factor of the HC0 sandwich under sampling weights, in one pass over the parts."""
    source, threads = estimate.problem.source, estimate.problem.threads
    frame = estimate.solver.frame.centre, estimate.solver.frame.basis, threads
    family, n_columns = estimate.problem.family, source.rows.matrix.n_columns
    layout = family.layout(len(source.outcome.labels), n_columns, source.intercept)
    find_scores = partial(_row_scores, family.response, layout, estimate.params, threads)
    one_part = partial(_sampling_meat, find_scores, source.outcome.weight_factor, frame)
    return sandwich_factor(estimate, source.reduce(one_part, add))
