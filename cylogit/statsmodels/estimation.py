"""Rank, estimates and derivatives for a design matrix that holds its own constant, if any."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._core import Matrix, Rows, Sums, is_readable, sweep
from cylogit.data import Design, Outcome, Sample, Schema
from cylogit.errors import ConvergenceError, InputError, SeparationError
from cylogit.solving import Problem, estimate
from cylogit.solving.basis import Basis
from cylogit.solving.stand_in import solve_with_faint_ridge
from cylogit.spec import FitSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.errors import CylogitError
    from cylogit.solving.problem import Mask

MAX_ITER = 1000
FAINT_RIDGE = 1e-8
PROBED_ROWS = 64


class Estimate(NamedTuple):
    """Vectors follow the columns of exog. `failure` is why this is not the maximum."""

    params: Floats
    covariance: Floats
    n_iter: int
    failure: CylogitError | None = None
    aliased: Mask | None = None


def readable(array: Any) -> NDArray[Any]:
    """The array itself if the kernels can read it, and otherwise a float64 copy."""
    array = np.asarray(array)
    return array if is_readable(array) else array.astype(np.float64)  # type: ignore[no-any-return]


def find_constant(exog: NDArray[Any]) -> int | None:
    """The first column of ones, or else the first that holds any one value but 0."""
    first, probes = exog[0], exog[:: len(exog) // PROBED_ROWS + 1]
    candidates = np.flatnonzero((probes == first).all(axis=0) & (first != 0)).tolist()
    candidates.sort(key=lambda j: first[j] != 1)
    return next((j for j in candidates if (exog[:, j] == first[j]).all()), None)


def _design(exog: NDArray[Any], without: int | None) -> Design:
    """A view of exog less one column."""
    width = exog.shape[1]
    kept = [j for j in range(width) if j != without]
    dense: Any
    if without is None:
        dense = exog
    elif without in (0, width - 1) and kept:
        dense = exog[:, kept[0] : kept[-1] + 1]
    else:
        dense = [exog[:, j] for j in kept]
    return Design(Matrix(len(exog), dense), Schema(len(kept)), exog)


def find_rank(exog: NDArray[Any], constant: int | None, add_constant: bool = False) -> int:
    """The number of columns that a fit would keep. `constant` is the place of one."""
    n_rows, width = exog.shape
    if width > n_rows:
        return int(np.linalg.matrix_rank(np.c_[exog, np.ones((n_rows, int(add_constant)))]))
    outcome = Outcome(np.broadcast_to(False, n_rows), (0, 1), "y", n_rows)
    sample = Sample(_design(exog, constant), outcome, add_constant or constant is not None)
    basis = Basis(Problem(sample, FitSpec()))
    with np.errstate(all="ignore"):
        basis.drop_aliased()
    return int(np.count_nonzero(~basis.dropped))


def spans_constant(exog: NDArray[Any]) -> bool:
    """Whether some combination of the columns is constant, as a full set of dummies is."""
    rank = find_rank(exog, None, add_constant=True)
    return rank <= exog.shape[1] and rank == find_rank(exog, None)


class _Source(Sample):
    """Asks for the names only when a warning needs them: making them up takes passes over exog."""

    def __init__(self, sample: Sample, model: Any, order: NDArray[np.intp]) -> None:
        super().__init__(sample.design, sample.outcome, sample.intercept)
        self._model, self._order = model, order

    @property
    def names(self) -> tuple[str, ...]:
        names = self._model.exog_names
        return tuple(str(names[j]) for j in self._order.tolist())


class Likelihood:
    """A model's rows. The solver sees the constant column as an intercept, and centres the rest."""

    def __init__(self, model: Any) -> None:
        self._model, self._exog = model, readable(model.exog)
        n_rows, offset = len(self._exog), getattr(model, "offset", None)
        self._outcome = outcome = Outcome(readable(model.endog), (0, 1), "y", n_rows)
        if offset is not None:
            outcome.offset = np.broadcast_to(readable(offset), n_rows)

    def sums(self, params: Floats) -> Sums:
        """Minus the log-likelihood, with its gradient and Hessian."""
        matrix, outcome = Matrix(len(self._exog), self._exog), self._outcome
        rows = Rows(matrix, outcome.events, False, offset=outcome.offset)
        return sweep(rows, "likelihood", coef=np.ascontiguousarray(params), hessian=True)

    def maximise(self, start: Floats | None, max_iter: int | None) -> Estimate:
        """The maximum, or a finite stand-in, or wherever `max_iter` iterations end."""
        events, offset = self._outcome.events, self._outcome.offset
        if offset is not None and not np.isfinite(offset).all():
            raise InputError("offset holds NaN or infinity. Correct it, or pass missing='drop'.")
        if max_iter is not None and max_iter < 1:
            params = np.zeros(self._exog.shape[1]) if start is None else start
            return self._unfinished(params, 0, ConvergenceError())
        # With one outcome the constant diverges too, so it must not escape a stand-in's penalty.
        one_outcome = events[0] in (0, 1) and (events == events[0]).all()
        constant = None if one_outcome else find_constant(self._exog)
        order, units = np.arange(self._exog.shape[1]), np.ones(self._exog.shape[1])
        if constant is not None:
            order = np.concatenate([[constant], order[:constant], order[constant + 1 :]])
            units[constant] = self._exog[0, constant]
        places = np.argsort(order)
        sample = Sample(_design(self._exog, constant), self._outcome, constant is not None)
        source = _Source(sample, self._model, order)
        start = None if start is None else (start * units)[order]
        try:
            solution = estimate(source, FitSpec(start=start, max_iter=max_iter or MAX_ITER))
        except (SeparationError, ConvergenceError, InputError) as error:
            source.raise_nonfinite()
            if max_iter and isinstance(error, ConvergenceError) and error.last_params is not None:
                return self._unfinished(error.last_params[places] / units, max_iter, error)
            problem = Problem(source, FitSpec(max_iter=MAX_ITER))
            params, n_iter = solve_with_faint_ridge(problem, FAINT_RIDGE)
            return self._unfinished(params[places] / units, n_iter, error)
        assert solution.root is not None
        root = solution.root[places] / units[:, None]
        aliased = solution.aliased[places] if solution.has_aliased else None
        params = solution.params[places] / units
        return Estimate(params, root @ root.T, solution.n_iter, None, aliased)

    def _unfinished(self, params: Floats, n_iter: int, failure: CylogitError) -> Estimate:
        """With the covariance from the curvature there: vast where nothing pins an estimate."""
        hessian = self.sums(params).hessian
        lengths = np.sqrt(np.maximum(hessian.diagonal(), 1e-200))
        values, vectors = np.linalg.eigh(hessian / np.outer(lengths, lengths))
        root = vectors / np.sqrt(np.maximum(values, 1e-15)) / lengths[:, None]
        return Estimate(params, root @ root.T, n_iter, failure)
