"""Ridge, lasso and elastic-net fits, whose optimum always exists.

Columns whose coefficients will be 0 need not be read. So a wide problem is solved on a working set
of columns, and one pass over all of them then shows whether any other should have been among them.
"""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import ConvergenceError, InputError
from cylogit.solving.columns import penalised_columns, restrict
from cylogit.solving.result import Estimate
from cylogit.solving.routes import (
    SMALL_SIZE,
    WIDEST_HESSIAN,
    Trail,
    hessian_cost,
    solve_directly,
    sweep_cost,
)

if TYPE_CHECKING:
    from cylogit._core import Floats, Frame, Solver, Sums
    from cylogit.solving.problem import Mask, Problem

FIRST_COLUMNS = 50
SCREENING_SWEEPS = 60  # Working sets pay where a fit on all columns costs more sweeps than this.
SHEDDING_ROUNDS = 12  # After these a working set only grows, so that the search must end.
PATIENT_ITERATIONS = 100  # A caller who allows fewer than the default wants no second attempt.
STRENGTHS = [4.0**power for power in range(12, 0, -1)]


class Screened(Estimate):
    """An optimum that `solver` found on some of the columns. The others' coefficients are 0."""

    def __init__(
        self, problem: Problem, solver: Solver, coef: Floats, sums: Sums, n_iter: int
    ) -> None:
        super().__init__(problem, solver, n_iter=n_iter)
        self.params = problem.frame.to_user(coef)
        self._last_sweep = problem.frame, coef, sums.loss, sums.gradient

    def last_sweep(self) -> tuple[Frame, Floats, float, Floats]:
        return self._last_sweep


def solve_penalised(problem: Problem, start: Floats | None, trail: Trail | None = None) -> Estimate:
    """The optimum of a problem with l1 or l2. The solves along a path share one `trail`."""
    trail = trail or Trail()
    try:
        trail.solution = _solve(problem, start, trail)
    except ConvergenceError as error:
        if problem.max_iter < PATIENT_ITERATIONS or not problem.source.in_memory:
            raise
        try:
            trail.solution = _weaken_gradually(problem)
        except ConvergenceError:
            raise error from None
    return trail.solution


def _weaken_gradually(problem: Problem) -> Estimate:
    """Come down from a far stronger penalty.

    Under a very weak one, long steps keep running into rows that had no curvature to warn of them.
    """
    start, trail = None, Trail()
    for factor in STRENGTHS:
        stronger = copy(problem)
        stronger.l1, stronger.l2 = factor * problem.l1, factor * problem.l2
        trail.solution = _solve(stronger, start, trail)
        start = trail.solution.params
    return _solve(problem, start, trail)


def _solve(problem: Problem, start: Floats | None, trail: Trail) -> Estimate:
    size = problem.width * problem.source.rows.n_classes
    working = None if start is None else problem.to_working(start, problem.frame)
    if not problem.source.in_memory:
        if size > WIDEST_HESSIAN:  # Conjugate gradients would take too many passes.
            raise InputError(
                f"{size:,} coefficients are too many for rows that are not in memory; the limit "
                f"is {WIDEST_HESSIAN:,}. Use fit on a sparse matrix, or fewer columns."
            )
    elif size > SMALL_SIZE:
        if working is not None and trail.solution is None and not _is_head_start(problem, working):
            working = None
        if problem.l1 and hessian_cost(problem) > SCREENING_SWEEPS * sweep_cost(problem):
            return _solve_by_working_sets(problem, working, trail)
        if (filled := _filled_columns(problem)) is not None:
            return _solve_on(problem, filled, working, trail)
    return Estimate(problem, solve_directly(problem, working, trail))


def _is_head_start(problem: Problem, start: Floats) -> bool:
    """Whether the objective is lower there than at 0. A wide fit is slow to leave a bad start."""
    coef = start.reshape(-1, problem.width)[:, penalised_columns(problem)]
    with np.errstate(all="ignore"):
        penalty = problem.l1 * np.abs(coef).sum() + problem.l2 / 2 * np.square(coef).sum()
    there, at_zero = (problem.sweep(problem.frame, coef=at).loss for at in (start, 0 * start))
    return bool(there + penalty * problem.unit < at_zero)


def _filled_columns(problem: Problem) -> Mask | None:
    """The working columns that hold an entry, if so many hold none that dropping those pays."""
    sparse = problem.source.rows.matrix.sparse
    if sparse is None or len(sparse[1]) > 20 * sparse[3]:
        return None
    filled = np.arange(problem.width) >= sparse[3]
    filled[0] = True  # A problem needs a column.
    filled[sparse[1]] = True
    return filled if np.count_nonzero(filled) < 0.7 * problem.width else None


def _solve_on(
    problem: Problem, chosen: Mask, start: Floats | None, trail: Trail, n_iter: int = 0
) -> Screened:
    """The optimum with every coefficient outside the chosen working columns at 0."""
    places = np.flatnonzero(np.tile(chosen, problem.source.rows.n_classes))
    part = problem if chosen.all() else restrict(problem, chosen)
    trail.move_to(chosen)
    solver = solve_directly(part, None if start is None else start[places], trail)
    coef = np.zeros(problem.width * problem.source.rows.n_classes)
    coef[places] = solver.coef
    return Screened(problem, solver, coef, _sweep_all(problem, coef), max(n_iter, solver.n_iter))


def _sweep_all(problem: Problem, coef: Floats) -> Sums:
    sums = problem.sweep(problem.frame, coef=coef)
    if not np.isfinite(sums.gradient).all():
        problem.source.raise_nonfinite()
        raise InputError("the sums of X overflow. Rescale its largest columns, or the weights.")
    return sums


def solve_without_columns(problem: Problem) -> Screened:
    """The optimum under an infinite penalty, with only the intercept and the offset."""
    return _solve_on(problem, ~penalised_columns(problem), None, Trail())


def _by_column(problem: Problem, vector: Floats) -> Floats:
    """The largest magnitude that any class gives each working column."""
    return np.asarray(np.abs(vector).reshape(-1, problem.width).max(axis=0))


def _solve_by_working_sets(problem: Problem, start: Floats | None, trail: Trail) -> Estimate:
    """A coefficient is rightly 0 if the loss pulls at it with no more force than l1."""
    l1, unpenalised = problem.l1 * problem.unit, ~penalised_columns(problem)
    nearby = trail.solution
    if nearby is None and start is None:
        nearby = solve_without_columns(problem)
    if nearby is not None:
        _, coef, _, gradient = nearby.last_sweep()
        start = coef if start is None else start
    assert start is not None
    if nearby is None:
        gradient = _sweep_all(problem, start).gradient
    pull = _by_column(problem, gradient)
    chosen, n_iter, rounds = unpenalised, 0, 0
    while True:
        kept = chosen if rounds > SHEDDING_ROUNDS else unpenalised
        chosen = _widen(kept | (_by_column(problem, start) > 0), pull, l1, problem.frame.n_rows)
        if np.count_nonzero(chosen) > 0.8 * problem.width:
            chosen = np.ones(problem.width, bool)
        solution = _solve_on(problem, chosen, start, trail, n_iter)
        _, start, _, gradient = solution.last_sweep()
        pull = _by_column(problem, gradient)
        if not (pull[~chosen] > l1).any():
            return solution
        n_iter, rounds = solution.n_iter, rounds + 1


def _widen(active: Mask, pull: Floats, l1: float, n_rows: float) -> Mask:
    """Add some of the columns that are pulled hardest, and so are the likeliest to enter."""
    candidates = np.flatnonzero(~active & (pull > 0.9 * l1))
    likely = int(min(len(candidates), n_rows)) // 2
    room = max(int(np.count_nonzero(active)), FIRST_COLUMNS, likely)
    if len(candidates) > room:
        candidates = candidates[np.argpartition(pull[candidates], -room)[-room:]]
    active[candidates] = True
    return active
