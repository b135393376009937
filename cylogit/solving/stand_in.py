"""Finite coefficients for a problem with no optimum, for the front ends that must carry on."""

from __future__ import annotations

from copy import copy
from math import ceil, log10
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import TOTAL_WEIGHT, Matrix
from cylogit.data.columns import listing
from cylogit.errors import ConvergenceError, SeparationError
from cylogit.solving.problem import Problem, user_order
from cylogit.solving.solve import minimise
from cylogit.spec import FitSpec

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.errors import CylogitError

MOST_NAMED = 10
MOST_ATTEMPTS = 8
STRENGTHENING = 1e3
SMALL_EXTENT = 0.01
MOST_EXPONENT = 100  # A column shrunk to this power of two still feels no penalty.


def solve_with_faint_ridge(problem: Problem, strength: float) -> tuple[Floats, int]:
    """The optimum and iterations under a ridge that stops only the coefficients that diverge.

    The ridge starts at `strength`, less if the weights are small, and grows until the optimum can
    be resolved. The rows are in memory, and have no factors.
    """
    frame = problem.frame
    mean_weight = min(1.0, frame.totals[TOTAL_WEIGHT] / frame.n_rows)
    ridge = strength * 10.0 ** ceil(log10(mean_weight))
    eased, scales = _rescaled(problem)
    for attempt in range(MOST_ATTEMPTS):
        eased.l2 = problem.l2 + ridge
        try:
            solution = minimise(eased)
        except ConvergenceError:
            if attempt == MOST_ATTEMPTS - 1:
                raise
            ridge = STRENGTHENING * max(ridge, problem.l2)
        else:
            break
    return (solution.params.reshape(-1, problem.width) * scales).ravel(), solution.n_iter


def _rescaled(problem: Problem) -> tuple[Problem, Floats | float]:
    """A copy of the problem with some columns multiplied, and by how much.

    Columns whose squares overflow are shrunk. Without a penalty of the user's, small ones are
    magnified, lest the ridge silence them.
    """
    source = problem.source
    matrix, intercept = source.rows.matrix, source.intercept
    extents = problem.sweep(problem.frame, "presence", extents=True).extents
    extents = extents[np.argsort(user_order(matrix, intercept))]
    small = (extents > 1e-300) & (extents < SMALL_EXTENT) & (not (problem.l1 or problem.l2))
    exponents = np.frexp(extents)[1]
    scales = np.ldexp(1.0, np.where(small, -exponents, np.minimum(MOST_EXPONENT - exponents, 0)))
    if (scales == 1).all():
        return copy(problem), 1.0
    by_column = scales[int(intercept) :]
    if matrix.sparse is None:
        matrix = Matrix(matrix.n_rows, matrix.take(np.arange(matrix.n_rows)) * by_column)
    else:
        values, indices, indptr, width = matrix.sparse
        matrix = Matrix(matrix.n_rows, sparse=(values * by_column[indices], indices, indptr, width))
    spec = FitSpec(l1=problem.l1, l2=problem.l2, max_iter=problem.max_iter)
    return Problem(source.viewed(lambda rows: rows.with_matrix(matrix)), spec), scales


def describe_failure(error: CylogitError) -> str:
    """Why there is no estimate, without the advice that only `fit` could follow."""
    if isinstance(error, SeparationError):
        names = listing(error.columns, MOST_NAMED) or "the intercept"
        return f"Perfect separation of the outcome leaves no finite estimate for {names}."
    if isinstance(error, ConvergenceError):
        return "The fit did not converge."
    return "There are too many coefficients to determine without a penalty."
