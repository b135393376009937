"""What to do when the loop stops short: one last remedy, and the error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cylogit.errors import ConvergenceError

if TYPE_CHECKING:
    from cylogit._core import Floats, Solver
    from cylogit.solving.problem import Problem


def steer_out_of_saturation(problem: Problem, failed: Solver, **options: Any) -> Floats:
    """A better start, for when rows are predicted so wrongly that they have lost their curvature.

    Large offsets do that. Lending such rows some curvature changes the steps but not the optimum.
    """
    solver = problem.solver(
        failed.frame,
        failed.coef,
        absent=failed.absent,
        floor=0.01,
        covariance=False,
        careful=True,
        suspicious=False,
        **options,
    )
    solver.run()
    return solver.params


def no_convergence(problem: Problem, solver: Solver, status: str) -> ConvergenceError:
    """The error for a run that ended with this status."""
    if status == "exhausted":
        reason = (
            f"within max_iter={problem.max_iter} iterations. Raise max_iter, or add or strengthen "
            "a penalty (l2=)."
        )
    elif status == "nonfinite":
        reason = "because its sums overflow. Rescale the largest columns, weights or offsets."
    else:
        reason = (
            "because float64 cannot resolve the likelihood's curvature. Look for extreme offsets, "
            "weights or outliers, or add or strengthen a penalty (l2=)."
        )
    error = ConvergenceError(f"the fit did not converge {reason}")
    error.last_params = solver.params
    return error
