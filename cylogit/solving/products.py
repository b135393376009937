"""Products with a design matrix that inference needs, none of which copies it."""

from __future__ import annotations

from math import fsum, log, log1p
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import Matrix, Rows, sweep, variances
from cylogit.solving.problem import Problem, user_order
from cylogit.solving.solve import solve_problem
from cylogit.solving.source import FIRST_CLASS, InMemory

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data.sample import Sample


def link_variances(matrix: Matrix, intercept: bool, root: Floats, threads: int) -> Floats:
    """|root' x|^2 for each row x: the variance of its log-odds."""
    stored = root[user_order(matrix, intercept)]
    stored = np.pad(stored, [(0, 0), (0, max(len(stored) - stored.shape[1], 0))])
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


def base_rate_loss(totals: Floats, intercept: bool) -> float:
    """The least loss of a model with no predictors and no offset, from a source's totals."""
    rare, common = sorted(map(float, totals[FIRST_CLASS:]))
    if not intercept:
        return (rare + common) * log(2)
    return fsum([rare * log1p(common / rare), common * log1p(rare / common)])


def null_loss(sample: Sample, threads: int) -> float:
    """The least loss with only the intercept, if there is one, and the offset."""
    rows, factor = sample.rows, sample.outcome.weight_factor
    source = InMemory(sample, threads, rows.with_matrix(Matrix(rows.matrix.n_rows)))
    if rows.offset is None:
        return factor * base_rate_loss(source.totals, rows.intercept)
    return solve_problem(Problem(source, factor, threads=threads)).loss
