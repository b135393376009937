"""Unordered classes: the baseline-category logit (Agresti, Categorical Data Analysis, ch. 8)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import Rows
from cylogit.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.data import Outcome


class Multinomial(Family):
    """Each class has a linear predictor, and the probabilities are their softmax.

    Adding one vector to every class's coefficients changes no probability. Without a penalty, the
    first class is therefore the reference, and has no equation. A penalty chooses among those
    shifts itself, so every class has an equation, and what it leaves free is made to sum to 0.
    """

    name = "multinomial"

    def check(self, outcome: Outcome) -> None:
        if outcome.offset is not None:
            raise self.refusal("offset", "Adding it to every class would change nothing.")

    def view(self, rows: Rows, n_classes: int, penalised: bool) -> Rows:
        return Rows(
            rows.matrix,
            rows.events,
            rows.intercept,
            weights=rows.weights,
            keep=rows.keep,
            n_classes=n_classes,
            family=self.name,
            reference=not penalised,
        )

    def responses(self, rows: Rows) -> Floats:
        classes = np.array(rows.events, np.float64)
        if rows.keep is not None:
            classes[~rows.keep] = np.nan
        if rows.weights is not None:
            classes[np.asarray(rows.weights) == 0] = np.nan
        return classes

    def coefficients(self, params: Floats, rows: Rows) -> tuple[Floats, Any]:
        by_class = np.zeros((rows.n_classes, 1 + rows.matrix.n_columns))
        equations = params.reshape(rows.n_equations, -1)
        by_class[int(rows.reference) :, int(not rows.intercept) :] = equations
        return by_class[:, 1:].copy(), by_class[:, 0].copy()

    def parameters(
        self, coef: Floats, constants: Any, classes: NDArray[np.intp], rows: Rows
    ) -> Floats:
        known = np.column_stack([constants, coef])[:, int(not rows.intercept) :]
        by_class = np.vstack([known, known.mean(axis=0)])[classes]  # A new class starts average.
        return np.ravel(by_class[1:] - by_class[0] if rows.reference else by_class)

    def redundant(self, free: NDArray[np.bool_], rows: Rows) -> NDArray[np.bool_]:
        fixed = np.zeros_like(free)
        fixed[-1] = free[-1] & (not rows.reference)
        return fixed

    def identify(self, params: Floats, free: NDArray[np.bool_], rows: Rows) -> Floats:
        if rows.reference:
            return params
        by_class = params.reshape(rows.n_classes, -1).copy()
        by_class[:, free] -= by_class[:, free].mean(axis=0)
        return by_class.ravel()

    def preferences(self, values: Floats, classes: NDArray[np.intp], rows: Rows) -> Any:
        """A row of class c prefers c to each other class k, by the margin x . (b_c - b_k)."""
        from scipy.sparse import csr_array

        row, other = np.nonzero(classes[:, None] != np.arange(rows.n_classes))
        # Each preference is two blocks, the row under its own class and minus it under the other.
        pairs = np.sort(np.column_stack([classes[row], other]), axis=1)
        signs = np.where(pairs == other[:, None], -1.0, 1.0)
        blocks = csr_array(values)[np.repeat(row, 2)]
        lengths, width = np.diff(blocks.indptr), values.shape[1]
        entries = blocks.data * np.repeat(signs.ravel(), lengths)
        columns = blocks.indices + np.repeat(width * pairs.ravel(), lengths)
        shape = len(row), width * rows.n_classes
        return csr_array((entries, columns, blocks.indptr[::2]), shape)[:, width:]
