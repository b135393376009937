"""Ridge, lasso and elastic-net fits, whose optimum always exists."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import InputError
from cylogit.solving.failure import no_convergence, steer_out_of_saturation
from cylogit.solving.solution import Solution

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.solving.problem import Problem

WIDEST_HESSIAN = 1200  # Beyond this many coefficients, conjugate gradients do without one.
WIDEST_STREAMED = 5000  # They take too many passes for rows that are not in memory.


def solve_penalised(problem: Problem, start: Floats | None) -> Solution:
    """The optimum of a problem with l1 or l2."""
    rows, frame = problem.source.pilot, problem.frame
    size = problem.width * rows.n_classes
    if size > WIDEST_STREAMED and not problem.source.in_memory:
        raise InputError(
            f"{size:,} coefficients are too many for rows that are not in memory; the limit is "
            f"{WIDEST_STREAMED:,}. Use fit on a sparse matrix, or fewer columns."
        )
    matrix_free = size > WIDEST_HESSIAN and problem.source.in_memory
    absent = None
    if rows.n_classes > 1 and rows.intercept:  # The intercepts matter only by their differences.
        absent = np.arange(size) == size - problem.width + rows.matrix.n_scattered
    for attempt in range(3):
        working = None if start is None else problem.to_working(start, frame, absent)
        solver = problem.solver(
            frame, working, absent=absent, matrix_free=matrix_free, careful=attempt > 0
        )
        status = solver.run()
        if status == "converged":
            return Solution(problem, solver)
        if status == "nonfinite":
            problem.source.raise_nonfinite()
        if start is not None and attempt == 0:
            start = None
        elif status in ("exhausted", "nonfinite"):
            break
        else:
            start = steer_out_of_saturation(problem, solver, matrix_free=matrix_free)
    raise no_convergence(problem, solver, status)
