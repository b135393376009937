"""An objective over a source of rows, and the two things done with it: a sweep, and a run."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import add
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import Frame, Solver, Sums, sweep

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats, Matrix
    from cylogit.solving.source import Source
    from cylogit.spec import FitSpec

    Mask = NDArray[np.bool_]


def user_order(matrix: Matrix, intercept: bool) -> NDArray[np.intp]:
    """For each centred working column, its place among the user's coefficients."""
    if matrix.positions is None and not matrix.n_scattered:
        return np.arange(matrix.n_columns + intercept)
    positions = np.arange(matrix.n_columns) if matrix.positions is None else matrix.positions
    return np.insert(positions + 1, matrix.n_scattered, 0) if intercept else positions


class Problem:
    """Minimise weight_factor * loss + l1 |coef|_1 + l2 / 2 |coef|^2, or Firth's objective.

    `frame` holds the centred coordinates. The compiled loop scales weights its own way, which makes
    its objective `unit` times this one.
    """

    __slots__ = (
        "firth",
        "frame",
        "l1",
        "l2",
        "max_iter",
        "origin",
        "source",
        "threads",
        "tick",
        "unit",
    )

    def __init__(
        self, source: Source, spec: FitSpec, tick: Callable[[], object] | None = None
    ) -> None:
        self.source = source
        self.frame = frame = Frame(source.rows, source.totals(spec.threads))
        self.unit = frame.weight_scale / source.outcome.weight_factor
        self.l1 = spec.l1
        self.l2 = spec.l2
        self.firth = spec.firth is True
        self.max_iter = spec.max_iter
        self.threads = spec.threads
        self.tick = tick
        self.origin: Problem | None = None  # whose rows this one holds a copy of

    @property
    def width(self) -> int:
        """The coefficients of one class, with the intercept."""
        rows = self.source.rows
        return rows.matrix.n_columns + rows.intercept

    def frame_with(self, basis: Floats | None) -> Frame:
        """The centred coordinates, mixed by this basis."""
        return Frame(self.source.rows, self.frame.totals, self.frame.centre, basis)

    def to_working(self, params: Floats, frame: Frame, absent: Mask | None = None) -> Floats:
        """The inverse of `frame.to_user`, with 0 for absent working coefficients."""
        matrix, intercept = self.source.rows.matrix, self.source.intercept
        order, scattered = user_order(matrix, intercept), matrix.n_scattered
        centred = params.reshape(-1, len(order))[:, order]
        if intercept:
            centred[:, scattered] += (centred[:, scattered + 1 :] * frame.centre).sum(axis=1)
        if frame.basis is not None:
            # Each row of a basis leads with a column of its own: its last in the user's order.
            leads = np.argmax((frame.basis != 0) * (order + 1), axis=1)
            mixed = np.linalg.solve(frame.basis[:, leads].T, centred[:, leads].T).T
            centred = np.hstack([(centred - mixed @ frame.basis)[:, :scattered], mixed])
        working = centred.ravel()
        if absent is not None:
            working[absent] = 0
        return working

    def sweep(self, frame: Frame, task: str = "likelihood", **request: Any) -> Sums:
        """One pass over all of the rows."""
        one_part = partial(
            sweep,
            task=task,
            centre=frame.centre,
            basis=frame.basis,
            weight_scale=frame.weight_scale,
            threads=self.threads,
            **request,
        )
        sums: Sums = self.source.reduce(one_part, add)
        return sums

    def solver(self, frame: Frame, start: Floats | None = None, **options: Any) -> Solver:
        """The compiled loop, ready to run from a start in the frame's coordinates."""
        source, unit = self.source, self.unit
        if not source.in_memory:
            options["callback"] = partial(self.sweep, frame)
        return Solver(
            source.rows,
            frame,
            start,
            self.l1 * unit,
            self.l2 * unit,
            self.firth * unit,
            self.max_iter,
            self.threads,
            self.tick,
            **options,
        )
