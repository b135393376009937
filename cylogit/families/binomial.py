"""Events and non-events, one a row or counted in trials."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.families.base import Family

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats, Rows


class Binomial(Family):
    """One equation, for the log-odds of the event."""

    name = "binomial"
    takes_firth = True
    is_binary = True

    def responses(self, rows: Rows) -> Floats:
        successes, failures, _ = rows.outcome(0, rows.matrix.n_rows)
        with np.errstate(invalid="ignore"):
            return successes / (successes + failures)

    def parameters(
        self, coef: Floats, constants: Any, classes: NDArray[np.intp], rows: Rows
    ) -> Floats:
        params = np.r_[constants, coef] if rows.intercept else coef
        return -params if classes.tolist() == [1, 0] else params
