"""A family's class probabilities at given linear predictors, with their derivatives."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import LOG_ODDS, score, sigmoid
from cylogit.families.layout import Layout

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from cylogit._core import Floats, Matrix


class Response(ABC):
    """All that effects, intervals and evaluation need to know of a family.

    `eta` has a row for each equation of the family's Layout, and a column for each row of data.
    Derivatives are with respect to `eta`, and broadcast to its shape. `c` numbers a class.
    """

    # Whether a row has one residual and one leverage, which diagnostics, HC2 and HC3 are made of.
    has_leverages = False

    def __init__(self, eta: Floats) -> None:
        self.eta = eta

    @staticmethod
    @abstractmethod
    def layout(n_classes: int, n_columns: int, intercept: bool) -> Layout:
        """Where the equations stand among the parameters of an unpenalised fit."""

    @staticmethod
    @abstractmethod
    def params(coef: Floats, constants: Any, intercept: bool) -> Floats:
        """A model's numbers as the parameters of `layout`."""

    @staticmethod
    @abstractmethod
    def describe(outcome: str, classes: Sequence[object], is_penalised: bool) -> str:
        """The line of a summary that says what is modelled."""

    @property
    def classes(self) -> Sequence[int]:
        """The classes that results are reported for."""
        return range(len(self.eta) + 1)

    def observed(self, events: NDArray[Any], c: int) -> NDArray[Any]:
        """How many of each row's trials fell in the class."""
        return np.asarray(events == c)

    @abstractmethod
    def probability(self, c: int) -> Floats:
        """The probability of the class."""

    @abstractmethod
    def log_odds(self, c: int) -> Floats:
        """The log-odds of the class against all the others, accurate in both tails."""

    @abstractmethod
    def log_odds_gradient(self, c: int) -> Floats:
        """The derivatives of `log_odds`."""

    @abstractmethod
    def jacobian(self, c: int) -> Floats:
        """The derivatives of `probability`."""

    @abstractmethod
    def jacobian_slope(self, c: int, direction: Floats) -> Floats:
        """The derivative of `jacobian` as `eta` moves in this direction."""

    @abstractmethod
    def residuals(self, events: NDArray[Any], trials: NDArray[Any] | None) -> Floats:
        """The derivatives of each row's log-likelihood, at weight 1."""

    @abstractmethod
    def information_times(self, direction: Floats, events: NDArray[Any]) -> Floats:
        """The second derivatives of one trial's loss, multiplied by this direction."""


class BinomialResponse(Response):
    """One equation, the log-odds of the event. Only the event is reported."""

    has_leverages = True

    @staticmethod
    def layout(n_classes: int, n_columns: int, intercept: bool) -> Layout:
        return Layout(n_columns + intercept, n_columns, (0,) * intercept, (int(intercept),), (1,))

    @staticmethod
    def params(coef: Floats, constants: Any, intercept: bool) -> Floats:
        return np.concatenate(((constants,), coef)) if intercept else coef

    @staticmethod
    def describe(outcome: str, classes: Sequence[object], is_penalised: bool) -> str:
        return f"Event: {outcome} = {classes[1]} (against {classes[0]})"

    @property
    def classes(self) -> Sequence[int]:
        return (1,)

    def observed(self, events: NDArray[Any], c: int) -> NDArray[Any]:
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
        return np.ones((1, 1))

    def jacobian(self, c: int) -> Floats:
        return self._variance

    def jacobian_slope(self, c: int, direction: Floats) -> Floats:
        slope = self._event * -2
        slope += 1
        slope *= self._variance
        slope *= direction
        return slope

    def residuals(self, events: NDArray[Any], trials: NDArray[Any] | None) -> Floats:
        if trials is None and events.dtype == bool:
            signs = events.view(np.int8) * np.int8(2) - np.int8(1)
            residuals: Floats = self.eta * -signs
            sigmoid(residuals, out=residuals)
            residuals *= signs
            return residuals
        failures = np.subtract(1 if trials is None else trials, events, dtype=np.float64)
        return events * sigmoid(-self.eta) - failures * self._event  # type: ignore[no-any-return]

    def information_times(self, direction: Floats, events: NDArray[Any]) -> Floats:
        return self._variance * direction


def _softmax(logits: Floats) -> tuple[Floats, Floats]:
    """The shares of exp(logits) down each column, and the logarithm of their sum."""
    top = logits.max(axis=0)
    shares = logits - top
    np.exp(shares, out=shares)
    total = shares.sum(axis=0)
    shares /= total
    return shares, top + np.log(total)


class MultinomialResponse(Response):
    """An equation for each class but the first: its log-odds against the first."""

    @staticmethod
    def layout(n_classes: int, n_columns: int, intercept: bool) -> Layout:
        width = n_columns + intercept
        size = (n_classes - 1) * width
        intercepts = range(0, size, width) if intercept else ()
        starts = [k * width + intercept for k in range(n_classes - 1)]
        return Layout(size, n_columns, intercepts, starts, range(1, n_classes), by_class=True)

    @staticmethod
    def params(coef: Floats, constants: Any, intercept: bool) -> Floats:
        by_class = np.column_stack([constants, coef]) if intercept else coef
        return np.ravel(by_class[1:] - by_class[0])

    @staticmethod
    def describe(outcome: str, classes: Sequence[object], is_penalised: bool) -> str:
        against = "" if is_penalised else f", each against {classes[0]}"
        return f"Outcome: {outcome}, of {len(classes):,} classes{against}"

    @cached_property
    def _logits(self) -> Floats:
        return np.concatenate([np.zeros((1, self.eta.shape[1])), self.eta])

    @cached_property
    def _probabilities(self) -> Floats:
        return _softmax(self._logits)[0]

    def probability(self, c: int) -> Floats:
        return self._probabilities[c]  # type: ignore[no-any-return]

    def log_odds(self, c: int) -> Floats:
        return self._logits[c] - _softmax(np.delete(self._logits, c, axis=0))[1]  # type: ignore[no-any-return]

    def log_odds_gradient(self, c: int) -> Floats:
        others, _ = _softmax(np.delete(self._logits, c, axis=0))
        return np.insert(-others, c, 1.0, axis=0)[1:]

    def jacobian(self, c: int) -> Floats:
        p = self._probabilities
        jacobian = p * -p[c]
        jacobian[c] = 0
        jacobian[c] = -jacobian.sum(axis=0)  # This is p (1 - p), without cancellation.
        return jacobian[1:]  # type: ignore[no-any-return]

    def _slopes(self, direction: Floats) -> Floats:
        """The derivative of every class's probability in this direction."""
        p = self._probabilities
        slopes = np.zeros_like(p)
        np.multiply(p[1:], direction, out=slopes[1:])
        slopes -= p * slopes.sum(axis=0)
        return slopes

    def jacobian_slope(self, c: int, direction: Floats) -> Floats:
        p, slopes = self._probabilities, self._slopes(direction)
        result = -slopes[c] * p[1:] - p[c] * slopes[1:]
        if c:
            result[c - 1] += slopes[c]
        return result  # type: ignore[no-any-return]

    def residuals(self, events: NDArray[Any], trials: NDArray[Any] | None) -> Floats:
        classes = np.arange(1, len(self._probabilities))[:, None]
        return (events == classes) - self._probabilities[1:]  # type: ignore[no-any-return]

    def information_times(self, direction: Floats, events: NDArray[Any]) -> Floats:
        return self._slopes(direction)[1:]


RESPONSES: dict[str, type[Response]] = {
    "binomial": BinomialResponse,
    "multinomial": MultinomialResponse,
}


def linear_predictors(
    matrix: Matrix, coefficients: Floats, offset: Any = None, threads: int = 0
) -> Floats:
    """`eta` for each equation's row of coefficients, which starts with its intercept, if any."""
    first = coefficients.shape[1] - matrix.n_columns
    eta = np.empty((len(coefficients), matrix.n_rows))
    for own, out in zip(coefficients, eta, strict=True):
        score(matrix, own[first:], own[0] if first else 0.0, LOG_ODDS, offset, out, threads)
    return eta
