"""The optimum of a problem, and the further sums and solves that inference asks of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from operator import add
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._core import Rows, Sums, group_sums, sweep
from cylogit.errors import ConvergenceError
from cylogit.solving.columns import centre_full_columns
from cylogit.solving.failure import no_convergence

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats, Frame, Solver
    from cylogit.solving.problem import Mask, Problem

MOST_DRIFT = 1e-9  # Of a held coefficient, by the rounding of a long descent, in standard errors.
GROUP_VALUES = 1 << 22  # Sums by group are made this many values at a time.


class Held(NamedTuple):
    """The optimum with some coefficients held, and the objective's slope along the first."""

    objective: float
    slope: float
    params: Floats


def _weighted(rows: Rows, row_weights: Floats) -> Rows:
    return Rows(rows.matrix, None, rows.intercept, weights=row_weights, keep=rows.keep)


def _weighted_gram(
    weigh: Callable[[Rows], Floats], centre: Floats, basis: Floats | None, threads: int, rows: Rows
) -> Sums:
    rows = _weighted(rows, weigh(rows))
    return sweep(rows, "gram", centre=centre, basis=basis, hessian=True, threads=threads)


class Solution:
    """All vectors follow the source's names, in the user's units.

    Sums are taken in the solver's working coordinates, where they are well conditioned, and only
    their results are carried over to the user's.
    """

    def __init__(
        self, problem: Problem, solver: Solver, aliased: Mask | None = None, n_iter: int = 0
    ) -> None:
        self.problem = problem
        self.solver = solver
        self.params = solver.params
        self._aliased = aliased
        self.n_iter = n_iter or solver.n_iter

    @property
    def firth(self) -> bool:
        return self.problem.firth

    @property
    def l1(self) -> float:
        return self.problem.l1

    @property
    def l2(self) -> float:
        return self.problem.l2

    @property
    def aliased(self) -> Mask:
        """The columns that were left out."""
        return np.zeros(self.problem.width, bool) if self._aliased is None else self._aliased

    @property
    def has_aliased(self) -> bool:
        return self._aliased is not None and bool(self._aliased.any())

    @property
    def loss(self) -> float:
        """Minus the log-likelihood, without binomial coefficients."""
        return self.solver.loss / self.problem.unit

    @property
    def objective(self) -> float:
        """The loss and its penalty. Firth's is given up to a constant."""
        return self.solver.value / self.problem.unit

    @cached_property
    def working_root(self) -> Floats:
        """`root`, in the coordinates of the solver's frame."""
        root = self.solver.root
        assert root is not None  # Inference refuses penalised fits.
        return np.asarray(root[:, ~self.solver.absent] * np.sqrt(self.problem.unit))

    @cached_property
    def _root(self) -> Floats:
        return self.solver.frame.to_user(np.ascontiguousarray(self.working_root.T)).T

    @property
    def root(self) -> Floats | None:
        """A matrix whose product with its transpose is the covariance. None if penalised."""
        return None if self.l1 or self.l2 else self._root

    def last_sweep(self) -> tuple[Frame, Floats, float, Floats]:
        """The frame, coefficients, loss and its gradient of the last pass over every column."""
        return self.solver.frame, *self.solver.last_sweep[:3]

    def is_current(self) -> bool:
        """Whether the rows still give the loss and gradient that they gave the solver."""
        problem, origin = self.problem, self.problem.origin
        frame, coef, loss, gradient = self.last_sweep()
        try:
            (origin or problem).source.pilot.matrix.check_sparse()
            if origin is not None:
                problem = centre_full_columns(origin)
            sums = problem.sweep(frame, coef=coef, extents=True)
        except ValueError:  # Not even the structure is the same.
            return False
        # The two sweeps may add in different orders.
        rounding = 1e-13 * (1 + loss) * sums.extents + 1e-300
        return abs(sums.loss - loss) <= 1e-11 * loss and bool(
            (np.abs(sums.gradient - gradient) <= rounding).all()
        )

    def sandwich_root(self, row_weights: Floats) -> Floats:
        """The root of V X' diag(row_weights) X V, where V is the covariance."""
        return self.sandwich_root_by_part(lambda _: row_weights)

    def sandwich_root_by_part(self, weigh: Callable[[Rows], Floats]) -> Floats:
        """The same, given a function that finds the row weights of each part."""
        return self._wrap(self.whitened_gram(weigh))

    def whitened_gram(self, weigh: Callable[[Rows], Floats]) -> Floats:
        """root' X' diag(weights) X root, with the weights that `weigh` finds for each part."""
        frame, problem = self.solver.frame, self.problem
        one_part = partial(_weighted_gram, weigh, frame.centre, frame.basis, problem.threads)
        meat = problem.source.reduce(one_part, add).hessian
        return np.asarray(self.working_root.T @ meat @ self.working_root)

    def clustered_root(self, row_scores: Floats, codes: NDArray[Any], n_groups: int) -> Floats:
        """The root of V S'S V, where row g of S sums row_scores[i] x_i over group g."""
        frame, root = self.solver.frame, self.working_root
        rows, groups = (
            _weighted(self.problem.source.pilot, row_scores),
            np.ascontiguousarray(codes, np.int64),
        )
        step = max(1, GROUP_VALUES // len(root))
        meat = np.zeros((len(root), len(root)))
        for first in range(0, n_groups, step):
            count = min(step, n_groups - first)
            sums = group_sums(rows, groups, first, count, frame.centre, frame.basis)
            meat += sums.T @ sums
        return self._wrap(root.T @ meat @ root)

    def _wrap(self, meat: Floats) -> Floats:
        try:
            return np.asarray(self._root @ np.linalg.cholesky(meat))
        except np.linalg.LinAlgError:  # Singular, as with fewer clusters than coefficients.
            values, vectors = np.linalg.eigh(meat)
            return np.asarray(self._root @ (vectors * np.sqrt(np.maximum(values, 0))))

    @cached_property
    def _steering(self) -> dict[str, Any]:
        return {"absent": self.solver.absent, "hint": self.solver.hint}

    @cached_property
    def _jacobian(self) -> Floats:
        """Takes working coefficients to the user's."""
        return self.solver.frame.to_user(np.eye(len(self.working_root))).T

    def held(self, j: int, value: float, start: Floats | None = None) -> Held:
        """The optimum with coefficient j at this value, descending from `start`."""
        return self._hold(np.array([j]), np.array([value]), start)

    def without(self, mask: Mask) -> Held:
        """The optimum with these coefficients at 0. Firth's penalty stays the full model's."""
        columns = np.flatnonzero(mask & ~self.aliased)
        if len(columns) == 0:
            return Held(self.objective, 0.0, self.params)
        try:
            return self._hold(columns, np.zeros(len(columns)), None)
        except ConvergenceError:
            if self.firth:
                raise
        refit = self.refit_without(mask)
        return Held(refit.objective, np.nan, refit.params)

    def refit_without(self, mask: Mask) -> Solution:
        """A fit from scratch without these columns, for when holding them at 0 fails.

        In mixed coordinates a held coefficient is 0 only to rounding, which an outlier magnifies.
        """
        from cylogit.solving.solve import solve_with_care

        with np.errstate(all="ignore"):
            return solve_with_care(self.problem, mask | self.aliased)

    def _hold(self, columns: NDArray[np.intp], values: Floats, start: Floats | None) -> Held:
        problem, frame = self.problem, self.solver.frame
        # To the second order, moving by `pull` @ changes is the cheapest way to change them.
        lengths = np.linalg.norm(self._root[columns], axis=1)
        directions = self._root[columns] / lengths[:, None]
        inverse = directions.T if len(columns) == 1 else np.linalg.pinv(directions, 0.0)
        pull = self.working_root @ inverse / lengths
        constraints = np.ascontiguousarray(self._jacobian[columns])

        def starts() -> Iterator[Floats]:
            if start is not None:
                yield problem.to_working(start, frame, self._steering["absent"])
            yield self.solver.coef
            # Far from the estimate the second order misleads, so start again from no effects.
            params = np.zeros(len(self.params))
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
