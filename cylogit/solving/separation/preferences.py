"""Separation among several classes, reduced to the binary case (Albert and Anderson, 1984).

Each row prefers its own class to the others, by margins that are linear in the parameters. The
likelihood has no maximum exactly when some direction lowers none of these margins and raises one:
that is, when a binary outcome is separated that has an event for each preference, and nothing else.
"""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import compress
from typing import TypeVar

import numpy as np

from cylogit._core import Rows
from cylogit.data.columns import listing
from cylogit.data.sparse import read_sparse
from cylogit.errors import SeparationError
from cylogit.families import Family
from cylogit.solving.problem import Problem
from cylogit.solving.separation.coordinates import Floats, Mask
from cylogit.solving.separation.verdict import find_separation

T = TypeVar("T")

_PART_VALUES = 1 << 21  # Preferences are made this many values at a time.
_MAX_NAMED = 10


def _expand(family: Family, shift: Floats, rows: Rows) -> Iterator[Rows]:
    """The preferences of one part, in pieces that are each spread through it."""
    classes = family.responses(rows)
    places = np.flatnonzero(classes >= 0)
    size = (rows.matrix.n_columns + rows.intercept) * rows.n_equations
    n_pieces = min(len(places), 1 + 2 * len(places) * size // _PART_VALUES)
    for i in range(n_pieces):
        some = np.ascontiguousarray(places[i::n_pieces])
        values = rows.matrix.take(some) - shift
        if rows.intercept:
            values = np.column_stack([np.ones(len(values)), values])
        signed = family.preferences(values, classes[some].astype(np.intp), rows)
        yield Rows(read_sparse(signed), np.ones(signed.shape[0], bool), False)


def _reduce_part(
    expand: Callable[[Rows], Iterator[Rows]],
    function: Callable[[Rows], T],
    combine: Callable[[T, T], T],
    rows: Rows,
) -> T:
    return reduce(combine, map(function, expand(rows)))


class _Preferences:
    """The preferences of a problem's rows, as rows to prove separation on.

    Dense columns are centred here, since the proof cannot see the classes' intercepts.
    """

    intercept = False

    def __init__(self, problem: Problem) -> None:
        self._source = source = problem.source
        matrix = source.rows.matrix
        self.names = [*source.names] * source.rows.n_equations
        self.shift = np.r_[np.zeros(matrix.n_scattered), problem.frame.centre]
        if matrix.positions is not None:
            self.shift[matrix.positions] = self.shift.copy()
        self._expand = partial(_expand, problem.family, self.shift)
        self.rows = next(self._expand(source.rows))

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return self._source.reduce(partial(_reduce_part, self._expand, function, combine), combine)


def separation_of_classes(
    problem: Problem, absent: Mask, hint: Floats | None
) -> SeparationError | None:
    """The error that explains the separation, or None if there is none.

    `absent` marks one equation's columns that are left out. The error's `n_rows` counts a row once
    for each class that is ruled out for it.
    """
    source, preferences = problem.source, _Preferences(problem)
    n_equations = source.rows.n_equations
    if hint is not None and source.intercept:
        by_class = hint.reshape(n_equations, -1).copy()
        by_class[:, 0] += by_class[:, 1:] @ preferences.shift
        hint = by_class.ravel()
    separation = find_separation(preferences, np.tile(absent, n_equations), problem.threads, hint)
    if separation is None:
        return None
    diverging = np.asarray(separation.diverging.reshape(n_equations, -1).any(axis=0))
    columns = [*compress(source.names, diverging)][int(source.intercept and diverging[0]) :]
    kind = "complete" if separation.n_separated == separation.n_rows else "quasi-complete"
    return SeparationError(
        f"{kind} separation: some classes can be ruled out perfectly, so there are no finite "
        f"estimates for {listing(columns, _MAX_NAMED) or 'the intercepts'}. Add a penalty (l2=), "
        "or merge rare classes or levels.",
        columns,
        separation.n_separated,
    )
