"""Separation among several classes, reduced to the binary case.

A row of class c prefers c to each other class k, by the margin x . (b_c - b_k). The likelihood has
no maximum exactly when some direction lowers none of these margins and raises one: that is, when a
binary outcome is separated that has an event for each such preference, and nothing else.
"""

from collections.abc import Callable
from functools import reduce
from itertools import compress
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from cylogit._core import Rows
from cylogit.data.columns import listing
from cylogit.data.sparse import read_sparse
from cylogit.errors import SeparationError
from cylogit.solving.separation.coordinates import Floats, Mask
from cylogit.solving.separation.verdict import find_separation
from cylogit.solving.source import Source

T = TypeVar("T")

_PART_VALUES = 1 << 21  # Preferences are made this many values at a time.
_MAX_NAMED = 10


class _Preferences:
    """A Source of the preferences, over the coefficients of all classes but the last.

    Dense columns are centred here, since the proof cannot see the classes' intercepts.
    """

    intercept = False

    def __init__(self, source: Source, centre: Floats) -> None:
        self._rows = rows = source.rows
        matrix = rows.matrix
        self.names = [*source.names] * (rows.n_classes - 1)
        self.shift = np.r_[np.zeros(matrix.n_scattered), centre]
        if matrix.positions is not None:
            self.shift[matrix.positions] = self.shift.copy()
        counted = np.ones(matrix.n_rows, bool) if rows.keep is None else rows.keep
        if rows.weights is not None:
            counted = counted & (np.asarray(rows.weights) > 0)
        places = np.flatnonzero(counted)
        n_parts = min(len(places), 1 + 2 * len(places) * len(self.names) // _PART_VALUES)
        self._parts = [np.ascontiguousarray(places[i::n_parts]) for i in range(n_parts)]
        self.rows = self._expand(self._parts[0])

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        others = (function(self._expand(part)) for part in self._parts[1:])
        return reduce(combine, others, function(self.rows))

    def _expand(self, places: NDArray[np.intp]) -> Rows:
        rows, n_classes = self._rows, self._rows.n_classes
        values = rows.matrix.take(places) - self.shift
        if rows.intercept:
            values = np.column_stack([np.ones(len(values)), values])
        own = np.asarray(rows.events)[places].astype(np.intp)
        row, other = np.nonzero(own[:, None] != np.arange(n_classes))
        # Each preference is two blocks, the row under its own class and minus it under the other.
        classes = np.sort(np.column_stack([own[row], other]), axis=1)
        signs = np.where(classes == other[:, None], -1.0, 1.0)
        blocks = csr_array(values)[np.repeat(row, 2)]
        lengths, width = np.diff(blocks.indptr), values.shape[1]
        entries = blocks.data * np.repeat(signs.ravel(), lengths)
        columns = blocks.indices + np.repeat(width * classes.ravel(), lengths)
        signed = csr_array((entries, columns, blocks.indptr[::2]), (len(row), width * n_classes))
        return Rows(read_sparse(signed[:, :-width]), np.ones(len(row), bool), False)


def multinomial_separation(
    source: Source, absent: Mask, threads: int, hint: Floats | None, centre: Floats
) -> SeparationError | None:
    """The error that explains the separation of rows in memory, or None if there is none.

    `absent` marks one class's columns that are left out, and `centre` is a Frame's. The error's
    `n_rows` counts a row once for each class that is ruled out for it.
    """
    preferences, n_free = _Preferences(source, centre), source.rows.n_classes - 1
    if hint is not None:
        by_class = hint.reshape(n_free + 1, -1)
        by_class = by_class[:-1] - by_class[-1]
        if source.intercept:
            by_class[:, 0] += by_class[:, 1:] @ preferences.shift
        hint = by_class.ravel()
    separation = find_separation(preferences, np.tile(absent, n_free), threads, hint)
    if separation is None:
        return None
    diverging = np.asarray(separation.diverging.reshape(n_free, -1).any(axis=0))
    columns = [*compress(source.names, diverging)][int(source.intercept and diverging[0]) :]
    kind = "complete" if separation.n_separated == separation.n_rows else "quasi-complete"
    return SeparationError(
        f"{kind} separation: some classes can be ruled out perfectly, so there are no finite "
        f"estimates for {listing(columns, _MAX_NAMED) or 'the intercepts'}. Add a penalty, or "
        "merge rare classes or levels.",
        columns,
        separation.n_separated,
    )
