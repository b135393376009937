"""Chooses how to solve a penalised problem on all of its columns, by what each way would cost.

Conjugate gradients are cheap on well-conditioned columns, and nothing tells beforehand whether
these are. So where a Hessian is dear they get as long as it would take, and then it takes over.
Vectors are in working coordinates, and costs in rough processor cycles.
"""

from __future__ import annotations

from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import factor_cost, row_costs
from cylogit.solving.failure import no_convergence, steer_out_of_saturation
from cylogit.solving.row_space import RowSpace

if TYPE_CHECKING:
    from cylogit._core import Floats, Solver
    from cylogit.solving.problem import Mask, Problem
    from cylogit.solving.result import Estimate

WIDEST_HESSIAN = 5000
USUAL_SWEEPS = 80  # that conjugate gradients take on well-conditioned columns
SMALL_SIZE = 100  # Up to this many coefficients, a Hessian is always the better way.


def sweep_cost(problem: Problem) -> float:
    """Of one conjugate gradient."""
    rows = problem.source.rows
    return rows.matrix.n_rows * row_costs(rows)[0] + 15 * problem.width * rows.n_classes


def hessian_cost(problem: Problem) -> float:
    """Of a whole fit by Hessians. Tall data makes fewer of them, from a share of its rows."""
    rows = problem.source.rows
    size, n_rows = problem.width * rows.n_classes, rows.matrix.n_rows
    if size > WIDEST_HESSIAN:
        return inf
    making = min(8 * n_rows, 60 * size) * row_costs(rows)[1]
    return making + 16 * factor_cost(size) * (4 if problem.l1 else 1)


def _row_space_cost(problem: Problem) -> float:
    rows = problem.source.rows
    n_rows = rows.matrix.n_rows
    if problem.l1 or 2 * n_rows > problem.width or 2 * n_rows > WIDEST_HESSIAN:
        return inf
    fit = min(24 * factor_cost(n_rows * rows.n_classes), 1000 * n_rows**2 * rows.n_classes)
    return problem.width * n_rows * (n_rows / 14 + 10) + fit


class Trail:
    """What solving a problem has shown, for the next on the same rows at a similar penalty."""

    def __init__(self) -> None:
        self.solution: Estimate | None = None
        self.columns: Mask | None = None  # to which `solver` and `space` belong; None for all
        self.solver: Solver | None = None
        self.space: RowSpace | None = None
        self.space_start: Floats | None = None
        self.is_ill_conditioned = False  # Conjugate gradients were not worth their cost.

    def move_to(self, columns: Mask) -> None:
        """Forget what holds only for other columns."""
        if self.columns is None or not np.array_equal(columns, self.columns):
            self.columns, self.solver, self.space, self.space_start = columns, None, None, None


def solve_directly(problem: Problem, start: Floats | None, trail: Trail) -> Solver:
    """A run that has converged."""
    rows = problem.source.rows
    hint = None if trail.solver is None else trail.solver.hessian
    solver = None
    is_small = problem.width * rows.n_classes <= SMALL_SIZE
    if hint is None and not is_small and problem.source.in_memory:
        solver, start = _avoid_hessian(problem, start, trail)
    trail.solver = solver or _persist(problem, start, hint=hint)
    return trail.solver


def _avoid_hessian(
    problem: Problem, start: Floats | None, trail: Trail
) -> tuple[Solver | None, Floats | None]:
    """A converged run by a cheaper way; or else None, and the best start that is known."""
    rows, by_hessian, by_rows = (
        problem.source.rows,
        hessian_cost(problem),
        _row_space_cost(problem),
    )
    usual = USUAL_SWEEPS * (2 if problem.l1 or problem.width > problem.frame.n_rows else 1)
    if problem.l1 and rows.n_classes > 1:  # Directions that only the L1 term decides slow them.
        usual *= 3
    if trail.solution is not None:  # From so near a start, one Hessian serves for most steps.
        by_hessian, by_rows = by_hessian / 3, by_rows / 3
    budget = min(by_hessian, by_rows) / sweep_cost(problem)
    if usual < budget < inf and not trail.is_ill_conditioned:
        solver = _solver(problem, start, matrix_free=True, max_sweeps=budget)
        if _run(problem, solver) == "converged":
            return solver, None
        trail.is_ill_conditioned = True
        start = solver.coef if np.isfinite(solver.objective_value) else None
    if by_rows < by_hessian:
        start = _start_from_row_space(problem, trail)
    if by_hessian == inf:
        return _persist(problem, start, matrix_free=True), None
    if by_rows < by_hessian:
        budget = by_hessian / sweep_cost(problem)
        solver = _solver(problem, start, matrix_free=True, max_sweeps=budget)
        if _run(problem, solver) == "converged":
            return solver, None
    return None, start


def _start_from_row_space(problem: Problem, trail: Trail) -> Floats:
    with np.errstate(all="ignore"):
        space = trail.space = trail.space or RowSpace(problem)
        space.problem.l2 = problem.l2
        trail.space_start = solve_directly(space.problem, trail.space_start, Trail()).coef
        return space.expand(trail.space_start)


def _run(problem: Problem, solver: Solver) -> str:
    status = solver.run()
    if status == "nonfinite":
        problem.source.raise_nonfinite()
    return status


def _persist(
    problem: Problem, start: Floats | None, matrix_free: bool = False, hint: Floats | None = None
) -> Solver:
    """Run, and after a failure drop the caller's start, and then find a better one."""
    given = start is not None
    # With few rows, a lasso's steps cost more than its Hessians, and the curvature changes fast.
    exact = bool(problem.l1) and problem.frame.n_rows < 2 * problem.width and hint is None
    for attempt in range(4):
        solver = _solver(problem, start, matrix_free, hint, exact_newton=exact or attempt > 0)
        status = _run(problem, solver)
        if status == "converged":
            return solver
        if given and attempt == 0:
            start = None
        elif status == "nonfinite" or (
            status == "exhausted" and problem.source.rows.offset is None
        ):
            break
        else:
            params = steer_out_of_saturation(problem, solver, matrix_free=matrix_free)
            start = problem.to_working(params, problem.frame)
    raise no_convergence(problem, solver, status)


def _solver(
    problem: Problem,
    start: Floats | None,
    matrix_free: bool,
    hint: Floats | None = None,
    **options: Any,
) -> Solver:
    rows = problem.source.rows
    absent: Mask | None = None
    if matrix_free:
        hint = None
    if rows.n_classes > 1:
        by_class = None if start is None else start.reshape(rows.n_classes, -1).copy()
        if by_class is not None and not problem.l1:
            by_class -= by_class.mean(axis=0)
        if matrix_free and not problem.l1:
            hint = _correlations(problem)
        elif rows.intercept:  # The intercepts matter only by their differences.
            place = rows.matrix.n_scattered
            absent = np.zeros((rows.n_classes, problem.width), bool)
            absent[-1, place] = True
            if by_class is not None:
                by_class[:, place] -= by_class[-1, place]
        start = None if by_class is None else by_class.ravel()
    return problem.solver(
        problem.frame, start, fixed_at_zero=absent, matrix_free=matrix_free, hessian=hint, **options
    )


def _correlations(problem: Problem) -> Floats | None:
    """Of the columns, which every class of a multinomial shares. None if they cost too much."""
    rows, width = problem.source.rows, problem.width
    if width > problem.frame.n_rows or 2 * width * width * rows.n_classes > sweep_cost(problem):
        return None
    if 2 * factor_cost(width) > USUAL_SWEEPS * sweep_cost(problem) or width > WIDEST_HESSIAN:
        return None
    gram = problem.sweep(problem.frame, "gram", hessian=True).hessian
    with np.errstate(all="ignore"):
        # A row's curvature in one class is about its weight over twice their number.
        lengths = np.sqrt(gram.diagonal() + 2 * rows.n_classes * problem.l2 * problem.unit)
        return np.ascontiguousarray(gram / lengths / lengths[:, None])
