"""A problem's like, on some of its columns or on others."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import Frame, Matrix, sparse_columns

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.solving.problem import Mask, Problem

MOST_COPIED = 1 << 23  # values of a dense array; a larger subset is read where it lies


def select_columns(matrix: Matrix, chosen: Mask) -> Matrix:
    """The chosen columns. The mask and the result are in stored order."""
    scattered, picked = chosen[: matrix.n_scattered], np.flatnonzero(chosen[matrix.n_scattered :])
    dense: Any = matrix.dense
    if not isinstance(dense, np.ndarray):
        dense = [dense[j] for j in picked]
    elif abs(dense.strides[0]) > abs(dense.strides[1]) and len(picked) * len(dense) <= MOST_COPIED:
        dense = dense.take(picked, axis=1) if dense.flags.c_contiguous else dense[:, picked]
    else:
        dense = [dense[:, j] for j in picked]
    if matrix.sparse is not None and scattered.any():
        sparse = sparse_columns(matrix, _places(scattered), int(scattered.sum()))
        return Matrix(matrix.n_rows, dense, sparse=sparse)
    factors, first = [], 0
    for codes, slots, width, multiplier in matrix.factors:
        own = scattered[first : first + width]
        renumbered = np.where(slots < 0, slots, _places(own)[np.maximum(slots, 0)])
        factors.append((codes, renumbered, int(own.sum()), multiplier))
        first += width
    return Matrix(matrix.n_rows, dense, factors)


def _places(chosen: Mask) -> Any:
    """Each chosen column's number among them, and -1 for the others."""
    places = np.full(len(chosen), -1, np.int32)
    places[chosen] = np.arange(np.count_nonzero(chosen))
    return places


def with_matrix(problem: Problem, matrix: Matrix, centre: Floats | None) -> Problem:
    """The same objective and outcome, in memory, with other predictors."""
    other = copy(problem)
    other.source = source = problem.source.viewed(lambda rows: rows.with_matrix(matrix))
    other.frame = Frame(source.rows, problem.frame.totals, centre)
    return other


def centre_full_columns(problem: Problem) -> Problem:
    """The same problem, with a sparse X's nearly full columns made dense so that they are centred.

    Uncentred, a timestamp loses its digits against the intercept. Such a column takes no more
    memory dense than sparse.
    """
    rows = problem.source.rows
    matrix = rows.matrix
    if matrix.sparse is None or not rows.intercept or not problem.source.in_memory:
        return problem
    full = np.bincount(matrix.sparse[1], minlength=matrix.n_columns) >= 0.9 * problem.frame.n_rows
    if not full.any():
        return problem
    values, indices, starts, width = sparse_columns(matrix, _places(full), int(full.sum()))
    dense = np.zeros((matrix.n_rows, width))
    dense[np.arange(matrix.n_rows).repeat(np.diff(starts)), indices] = values
    rest = None if full.all() else sparse_columns(matrix, _places(~full), int((~full).sum()))
    positions = np.argsort(full, kind="stable")
    other = with_matrix(problem, Matrix(matrix.n_rows, dense, (), rest, positions), None)
    other.origin = problem
    return other


def restrict(problem: Problem, chosen: Mask) -> Problem:
    """The problem whose working columns are the chosen ones, among which is the intercept."""
    matrix = problem.source.rows.matrix
    if problem.source.intercept:
        chosen = np.delete(chosen, matrix.n_scattered)
    centre = problem.frame.centre[chosen[matrix.n_scattered :]]
    return with_matrix(problem, select_columns(matrix, chosen), centre)


def penalised_columns(problem: Problem) -> Mask:
    """Of the working columns, all but the intercept."""
    mask = np.ones(problem.width, bool)
    if problem.source.intercept:
        mask[problem.source.rows.matrix.n_scattered] = False
    return mask
