"""Solves a problem: at once where all is well, and otherwise by finding out what is not."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import InputError, SeparationError
from cylogit.solving.basis import Basis
from cylogit.solving.columns import centre_full_columns
from cylogit.solving.failure import check_resolution, no_convergence, steer_out_of_saturation
from cylogit.solving.peaks import highest_peak
from cylogit.solving.penalised import solve_penalised
from cylogit.solving.problem import Problem
from cylogit.solving.solution import Solution
from cylogit.solving.source import FIRST_CLASS, TOTAL_OFFSET, TOTAL_WEIGHT, InMemory

if TYPE_CHECKING:
    from cylogit._core import Floats, Solver
    from cylogit.data.sample import Sample
    from cylogit.solving.problem import Mask

MOST_COEFFICIENTS = 10_000  # The Hessians of more would take several gigabytes.
MOST_ATTEMPTS = 8
HOPEFUL_PASSES = 7  # Over rows that are not in memory, before a closer look at them.
# Mixed columns have unit length. A variance beyond this could be the work of their rounding.
COLLAPSED_VARIANCE = 1e6
HARMLESS_NOISE = 1e-8  # in a mixed column, as at condition numbers up to about 1e7


def solve(
    sample: Sample,
    l1: float = 0.0,
    l2: float = 0.0,
    firth: bool | str = False,
    start: Floats | None = None,
    max_iter: int = 100,
    threads: int = 0,
    tick: Callable[[], object] | None = None,
) -> Solution:
    """Solve for a sample in memory. `firth` may be "if_separated"."""
    source, factor = InMemory(sample, threads), sample.outcome.weight_factor
    problem = Problem(source, factor, l1, l2, firth is True, max_iter, threads, tick)
    return solve_problem(problem, start, firth == "if_separated")


def solve_problem(
    problem: Problem, start: Floats | None = None, firth_if_separated: bool = False
) -> Solution:
    """The optimum. Raises SeparationError, ConvergenceError or InputError if there is none.

    A multinomial's coefficients go class after class. Unpenalised, the last class's are 0.
    """
    if problem.l1 or problem.l2:
        return solve_penalised(problem, start)
    _check_width(problem)
    try:
        solution = _maximise_likelihood(problem, start)
    except SeparationError:
        if not firth_if_separated:
            raise
        problem = copy(problem)
        problem.firth = True
        solution = _maximise_likelihood(problem, None if problem.source.in_memory else start)
    if problem.firth:
        return highest_peak(solution) if problem.source.in_memory else solution
    if problem.source.pilot.offset is not None:
        check_resolution(problem, solution.solver)
    return solution


def _check_width(problem: Problem) -> None:
    width, frame = problem.width, problem.frame
    # A row with a frequency weight or several trials counts as that many.
    if width > frame.n_rows and width > (
        frame.totals[TOTAL_WEIGHT] * frame.weight_scale / problem.unit
    ):
        raise InputError(
            f"there are more columns than rows ({width:,} coefficients, {frame.n_rows:,.0f} "
            "rows), so the estimates are not determined. Add a penalty (l2= or l1=), or use "
            "fewer columns."
        )
    if (size := width * problem.source.pilot.n_classes) > MOST_COEFFICIENTS:
        raise InputError(
            f"{size:,} coefficients are too many for a fit without a penalty, whose covariance "
            f"matrix alone would take {8e-9 * size**2:,.1f} GB; the limit is "
            f"{MOST_COEFFICIENTS:,}. Add a penalty (l2= or l1=), or use fewer columns."
        )


def _for_each_class(problem: Problem, absent: Mask) -> Mask:
    """The same absent columns in every class, and all of them in a multinomial's last."""
    n_classes = problem.source.pilot.n_classes
    if n_classes == 1:
        return absent
    return np.concatenate([np.tile(absent, n_classes - 1), np.ones(len(absent), bool)])


def _maximise_likelihood(problem: Problem, start: Floats | None) -> Solution:
    frame, in_memory = problem.frame, problem.source.in_memory
    if problem.source.pilot.n_classes == 1:
        working = None if start is None else problem.to_working(start, frame)
        if in_memory or problem.firth:
            solver = problem.solver(frame, working)
        else:
            solver = problem.solver(frame, working, most_sweeps=HOPEFUL_PASSES)
    else:
        absent = _for_each_class(problem, np.zeros(problem.width, bool))
        working = None if start is None else problem.to_working(start, frame, absent)
        solver = problem.solver(frame, working, absent=absent)
    status = solver.run()
    if status == "converged":
        return Solution(problem, solver)
    if status == "nonfinite":
        problem.source.raise_nonfinite()
    with np.errstate(all="ignore"):
        if not in_memory:
            is_near = status == "exhausted" or solver.n_iter == 0
            return solve_with_care(problem, near=solver.params if is_near else None)
        centred = centre_full_columns(problem)
        is_same_run = start is None and centred is problem
        return solve_with_care(centred, tried=(solver, status) if is_same_run else None)


def solve_with_care(
    problem: Problem,
    dropped: Mask | None = None,
    tried: tuple[Solver, str] | None = None,
    near: Floats | None = None,
) -> Solution:
    """Leave out the dropped and the aliased columns, then alternate runs with their remedies.

    `tried` is a failed run from the usual start, which need not be repeated. `near` is a better
    start, for rows that are not in memory.
    """
    basis = Basis(problem, dropped)
    basis.drop_aliased()
    frame, absent = basis.coordinates()
    if absent.any() or frame.basis is not None or (tried and tried[1] == "unvetted"):
        tried = None
    params = near
    exists = problem.firth  # Whether a finite optimum is known to.
    if not exists and not problem.source.in_memory:
        # The proof takes a few passes at most, where a run would take dozens to raise the doubt.
        _raise_if_separated(
            problem, basis.dropped, np.zeros(problem.width) if near is None else near
        )
        exists = True
    n_iter = 0
    for _ in range(MOST_ATTEMPTS):
        frame, absent = basis.coordinates()
        absent = _for_each_class(problem, absent)
        if tried is None:
            start = _start_against_offset(problem) if params is None else params
            solver = problem.solver(
                frame,
                None if start is None else problem.to_working(start, frame, absent),
                absent=absent,
                vetted=True,
                suspicious=not exists,
                careful=params is not None,
            )
            tried = solver, solver.run()
        (solver, status), tried = tried, None
        n_iter += solver.n_iter
        in_doubt = _has_collapsed(solver) if status == "converged" else solver.n_iter > 0
        if in_doubt and not exists:
            _raise_if_separated(problem, basis.dropped, solver.params)
            exists = True
        if status == "converged":
            solution = Solution(problem, solver, basis.dropped, n_iter)
            if _is_swamped(solution, basis.noise(solution.params)):
                raise no_convergence(problem, solver, "swamped")
            return solution
        if status in ("exhausted", "nonfinite"):
            break
        params = solver.params
        if problem.source.pilot.n_classes > 1 or status == "diverging":
            continue
        # Firth's objective is infinite where the information is singular, so it sticks there.
        if (status == "stuck" and not problem.firth) or not basis.condition_at(params):
            params = steer_out_of_saturation(problem, solver)
    raise no_convergence(problem, solver, status)


def _start_against_offset(problem: Problem) -> Floats | None:
    """The start that cancels the mean offset, which the loop finds only in unmixed coordinates."""
    rows, totals = problem.source.pilot, problem.source.totals
    if rows.offset is None or not rows.intercept or rows.n_classes > 1:
        return None
    start = np.zeros(problem.width)
    failures, successes = np.log(totals[FIRST_CLASS:])
    start[0] = successes - failures - totals[TOTAL_OFFSET] / totals[TOTAL_WEIGHT]
    return start if np.isfinite(start[0]) else None


def _is_swamped(solution: Solution, noise: float) -> bool:
    """Whether the rounding of nearly collinear columns could move an estimate materially.

    In standard errors, it is magnified by the estimates' own size and by heavy weights.
    """
    if noise < HARMLESS_NOISE:
        return False
    size = np.abs(solution.solver.coef) / np.linalg.norm(solution.working_root, axis=1)
    largest = size[~solution.solver.absent].max(initial=0)
    return bool(noise * (largest + solution.problem.unit**-0.5) > 0.1)


def _has_collapsed(solver: Solver) -> bool:
    """Whether a mixed column's information is so small that its rounding could fake the proof."""
    basis, root = solver.frame.basis, solver.root
    if basis is None or root is None:
        return False
    return bool((root**2).sum(axis=1).max() > COLLAPSED_VARIANCE)


def _raise_if_separated(problem: Problem, dropped: Mask, params: Floats) -> None:
    from cylogit.solving.separation import find_separation, multinomial_separation

    source, threads = problem.source, problem.threads
    hint = params if np.isfinite(params).all() else None
    if source.pilot.n_classes > 1:
        error = multinomial_separation(source, dropped, threads, hint, problem.frame.centre)
    else:
        separation = find_separation(source, dropped, threads, hint)
        error = None if separation is None else separation.error()
    if error is not None:
        error.last_params = params
        raise error
