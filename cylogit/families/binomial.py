"""Events and non-events, one a row or counted in trials."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import sigmoid
from cylogit.families.base import Family
from cylogit.families.response import Response

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from cylogit._core import Floats, Rows


_ONE = np.broadcast_to(1.0, (1, 1))


class BinomialResponse(Response):
    """One equation, the log-odds of the event. Only the event is reported."""

    has_leverages = True

    @property
    def classes(self) -> Sequence[int]:
        return (1,)

    @staticmethod
    def observed(events: NDArray[Any], c: int) -> NDArray[Any]:
        return events

    @cached_property
    def _event(self) -> Floats:
        return sigmoid(self.eta)  # type: ignore[no-any-return]

    @cached_property
    def _variance(self) -> Floats:
        """p (1 - p), without forming 1 - p, which rounds to zero in the upper tail."""
        variance = -self.eta
        sigmoid(variance, out=variance)
        variance *= self._event
        return variance

    def probability(self, c: int) -> Floats:
        return self._event[0]  # type: ignore[no-any-return]

    def log_odds(self, c: int) -> Floats:
        return self.eta[0]  # type: ignore[no-any-return]

    def log_odds_gradient(self, c: int) -> Floats:
        return _ONE

    def jacobian(self, c: int) -> Floats:
        return self._variance

    def jacobian_slope(self, c: int, direction: Floats) -> Floats:
        slope = self._event * -2
        slope += 1
        slope *= self._variance
        slope *= direction
        return slope

    def information_times(self, direction: Floats, events: NDArray[Any]) -> Floats:
        return self._variance * direction


class Binomial(Family):
    """One equation, for the log-odds of the event."""

    name = "binomial"
    response = BinomialResponse
    takes_firth = True
    is_binary = True

    def responses(self, rows: Rows) -> Floats:
        successes, failures, _ = rows.outcome(0, rows.matrix.n_rows)
        with np.errstate(invalid="ignore"):
            return successes / (successes + failures)

    def parameters(
        self, coef: Floats, constants: Any, classes: NDArray[np.intp], rows: Rows
    ) -> Floats:
        params = self.join(coef, constants, rows.intercept)
        return -params if classes.tolist() == [1, 0] else params
