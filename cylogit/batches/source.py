"""Parts as a Source for the solver, checked on every pass to hold the rows of the first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

from cylogit._core import Matrix, Rows, Sums, sweep
from cylogit.batches.digest import MODULUS
from cylogit.batches.reading import Encoder, Part, Reader, changed

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.batches.census import Census
    from cylogit.progress import Progress

T = TypeVar("T")

SETTLED_STEP = 1e-5  # A Newton step this short predicts the least loss to about its cube.


class Parts(Protocol):
    """A way to visit the parts of the data. Nothing else differs between a stream and Dask."""

    def census(self, reader: Reader, bar: Progress) -> Census:
        """The first pass. Each pass advances the bar by the same amount."""

    def reduce(
        self,
        encoder: Encoder,
        function: Callable[[Part], T],
        combine: Callable[[T, T], T],
        bar: Progress,
    ) -> T | None:
        """A later pass, combining in order. None if no part has a row."""


def without_predictors(rows: Rows) -> Rows:
    """The rows of the null model."""
    return rows.with_matrix(Matrix(rows.matrix.n_rows))


class _Visit(NamedTuple):
    result: Any
    digests: tuple[int, int]
    null_sums: Sums | None


def _visit(function: Callable[[Rows], Any], null: dict[str, Any] | None, part: Part) -> _Visit:
    sums = None if null is None else sweep(without_predictors(part.rows), "likelihood", **null)
    return _Visit(function(part.rows), part.digests, sums)


def _combine(combine: Callable[[Any, Any], Any], first: _Visit, second: _Visit) -> _Visit:
    (a, b), (c, d) = first.digests, second.digests
    sums = first.null_sums and second.null_sums and first.null_sums + second.null_sums
    return _Visit(
        combine(first.result, second.result), ((a + c) % MODULUS, (b + d) % MODULUS), sums
    )


class PartedSource:
    """The solver's view of the parts.

    With an offset the null model has no closed form. Given `null_params` near its optimum, each
    pass also takes one step of it, until `null_loss` is known, so that it costs no pass of its own.
    """

    in_memory = False

    def __init__(
        self,
        parts: Parts,
        encoder: Encoder,
        pilot: Rows,
        names: Sequence[str],
        totals: Floats,
        digests: tuple[int, ...],
        bar: Progress,
        threads: int,
    ) -> None:
        self.pilot, self.names, self.totals = pilot, names, totals
        self.intercept = pilot.intercept
        self.null_params: Floats | None = None
        self.null_loss: float | None = None
        self.bar = bar
        self._parts, self._encoder, self._digests, self._threads = parts, encoder, digests, threads
        self._n_passes = 1

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        self._n_passes += 1
        bar = self.bar
        bar.label, bar.total, bar.done = f"pass {self._n_passes}", bar.done, 0
        null = None
        if self.null_params is not None and self.null_loss is None:
            null = {"coef": self.null_params, "hessian": self.intercept, "threads": self._threads}
        visit = self._parts.reduce(
            self._encoder, partial(_visit, function, null), partial(_combine, combine), bar
        )
        if visit is None:
            raise changed(f"pass {self._n_passes} found no rows")
        if visit.digests != self._digests:
            raise changed(f"the rows of pass {self._n_passes} differ from those of the first")
        if visit.null_sums is not None:
            self._step_null(visit.null_sums)
        result: T = visit.result
        return result

    def _step_null(self, sums: Sums) -> None:
        if not self.intercept:
            self.null_loss = sums.loss
            return
        slope, curvature = sums.gradient.item(), sums.hessian.item()
        if self.null_params is None or not abs(slope) < curvature:
            self.null_params = None  # It needs the solver's care.
        elif abs(slope) < SETTLED_STEP * curvature:
            self.null_loss = sums.loss - slope / curvature * slope / 2
        else:
            self.null_params = self.null_params - slope / curvature

    def raise_nonfinite(self) -> None:
        """Nothing is left to find, since parts are searched as they are read."""


def _on_null_rows(function: Callable[[Rows], T], rows: Rows) -> T:
    return function(without_predictors(rows))


class NullSource:
    """The same rows without their predictors."""

    in_memory = False

    def __init__(self, source: PartedSource) -> None:
        self.pilot, self.totals = without_predictors(source.pilot), source.totals
        self.intercept, self.names = source.intercept, source.names[: source.intercept]
        self.raise_nonfinite = source.raise_nonfinite
        self._source = source

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return self._source.reduce(partial(_on_null_rows, function), combine)
