"""Optima with some coefficients held fixed, for profile intervals and likelihood-ratio tests."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit.errors import ConvergenceError
from cylogit.solving.failure import no_convergence
from cylogit.solving.solve import solve_with_care

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats, Solver
    from cylogit.solving.problem import Mask
    from cylogit.solving.result import Estimate

MOST_DRIFT = 1e-9  # Of a held coefficient, by the rounding of a long descent, in standard errors.


class Held(NamedTuple):
    """The optimum with some coefficients held, and the objective's slope along the first."""

    objective: float
    slope: float
    params: Floats


class Constrained:
    """Solves an unpenalised estimate's problem again under constraints, starting from it."""

    def __init__(self, estimate: Estimate) -> None:
        assert estimate.root is not None
        self.estimate, self._root = estimate, estimate.root

    @cached_property
    def _steering(self) -> dict[str, Any]:
        return {"absent": self.estimate.solver.absent, "hint": self.estimate.solver.hint}

    @cached_property
    def _jacobian(self) -> Floats:
        """Takes working coefficients to the user's."""
        return self.estimate.solver.frame.to_user(np.eye(len(self.estimate.working_root))).T

    def held(self, j: int, value: float, start: Floats | None = None) -> Held:
        """The optimum with coefficient j at this value, descending from `start`."""
        return self._hold(np.array([j]), np.array([value]), start)

    def without(self, mask: Mask) -> Held:
        """The optimum with these coefficients at 0. Firth's penalty stays the full model's."""
        columns = np.flatnonzero(mask & ~self.estimate.aliased)
        if len(columns) == 0:
            return Held(self.estimate.objective, 0.0, self.estimate.params)
        try:
            return self._hold(columns, np.zeros(len(columns)), None)
        except ConvergenceError:
            if self.estimate.firth:
                raise
        refit = self.refit_without(mask)
        return Held(refit.objective, np.nan, refit.params)

    def refit_without(self, mask: Mask) -> Estimate:
        """A fit from scratch without these columns, for when holding them at 0 fails.

        In mixed coordinates a held coefficient is 0 only to rounding, which an outlier magnifies.
        """
        with np.errstate(all="ignore"):
            return solve_with_care(self.estimate.problem, mask | self.estimate.aliased)

    def _hold(self, columns: NDArray[np.intp], values: Floats, start: Floats | None) -> Held:
        problem, frame = self.estimate.problem, self.estimate.solver.frame
        # To the second order, moving by `pull` @ changes is the cheapest way to change them.
        lengths = np.linalg.norm(self._root[columns], axis=1)
        directions = self._root[columns] / lengths[:, None]
        inverse = directions.T if len(columns) == 1 else np.linalg.pinv(directions, 0.0)
        pull = self.estimate.working_root @ inverse / lengths
        constraints = np.ascontiguousarray(self._jacobian[columns])

        def starts() -> Iterator[Floats]:
            if start is not None:
                yield problem.to_working(start, frame, self._steering["absent"])
            yield self.estimate.solver.coef
            # Far from the estimate the second order misleads, so start again from no effects.
            params = np.zeros(len(self.estimate.params))
            params[columns] = values
            yield problem.to_working(params, frame, self._steering["absent"])

        def descend(working: Floats, careful: bool) -> tuple[Solver, str]:
            solver = problem.solver(
                frame,
                working + pull @ (values - constraints @ working),
                constraints=constraints,
                covariance=False,
                suspicious=False,
                careful=careful,
                **self._steering,
            )
            return solver, solver.run()

        for attempt, working in enumerate(starts()):
            solver, status = descend(working, attempt > 0)
            if (np.abs(constraints @ solver.coef - values) > MOST_DRIFT * lengths).any():
                solver, status = descend(solver.coef, attempt > 0)
            if status == "converged":
                params = solver.params
                params[columns] = values
                slope = float(solver.last_sweep[3] @ pull[:, 0])
                return Held(solver.value / problem.unit, slope / problem.unit, params)
        raise no_convergence(problem, solver, status)
