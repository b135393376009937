"""Firth's objective is not convex: on sparse tables it can have several local optima."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cylogit.solving.products import leverage_bend
from cylogit.solving.result import Estimate

if TYPE_CHECKING:
    from cylogit._core import Floats

# Of `leverage_bend`. On random sparse tables, second peaks began to show at 1.6. A level with one
# outcome gives 1, and a profile strays far enough from the estimate to need a wide margin.
SAFE_BEND_AT_ESTIMATE = 1.2
SAFE_BEND_IN_PROFILE = 0.25
LEAST_GAIN = 1e-6  # in the objective, for a peak to count as another
_SPREADS = 0.3 * np.arange(1, 30)  # of the extra starts, in standard errors


def scattered_moves(n_coefficients: int) -> Floats:
    """Rows of moves, ever further, in units that the covariance's root whitens. Always the same."""
    draws = np.random.default_rng(0).standard_normal((len(_SPREADS), n_coefficients))
    return np.asarray(_SPREADS[:, None] * draws)


def bends_beyond(solution: Estimate, limit: float) -> bool:
    """Whether `leverage_bend` passes the limit. The solver's own bound often saves that pass."""
    return solution.solver.most_bend > limit and leverage_bend(solution) > limit


def highest_peak(solution: Estimate) -> Estimate:
    """The best Firth optimum that scattered starts reach, where there could be more than one."""
    if not bends_beyond(solution, SAFE_BEND_AT_ESTIMATE):
        return solution
    problem, first, best = solution.problem, solution.solver, solution
    root = solution.working_root
    moves = scattered_moves(root.shape[1]) @ root.T
    for start in first.coef + np.r_[moves, -moves]:
        solver = problem.solver(first.frame, start, absent=first.absent, vetted=True)
        if solver.run() == "converged":
            found = Estimate(problem, solver, solution.aliased, solution.n_iter + solver.n_iter)
            if found.objective < best.objective - LEAST_GAIN:
                best = found
    return best
