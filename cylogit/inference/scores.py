"""Discrimination and calibration of one class against the rest, from its ranked log-odds."""

from __future__ import annotations

import math
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import log_sigmoid, sigmoid
from cylogit.data import read_sample
from cylogit.errors import InputError, UnfinishedFitError
from cylogit.inference.distributions import critical_value
from cylogit.solving import estimate
from cylogit.spec import FitSpec

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from cylogit._core import Floats


def pool_ties(values: Floats, tallies: Sequence[Floats]) -> tuple[Floats, list[Floats]]:
    """The distinct values in rising order, with each tally summed at each."""
    order = np.argsort(values)
    values, ordered = values.take(order), [tally.take(order) for tally in tallies]
    differs = values[1:] != values[:-1]
    if differs.all():
        return values, ordered
    starts = np.flatnonzero(np.concatenate([[True], differs]))
    return values[starts], [np.add.reduceat(tally, starts) for tally in ordered]


def bin_starts(sizes: Floats, bins: int) -> NDArray[np.intp]:
    """Where to cut pooled values of these sizes into at most `bins` groups of about equal size."""
    if not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a positive whole number, not {bins!r}.", option="bins")
    if len(sizes) <= bins:
        return np.arange(len(sizes))
    reached = np.cumsum(sizes)
    # A value belongs to the group that holds its middle individual.
    starts = np.unique(np.searchsorted(reached - sizes / 2, np.arange(bins) * (reached[-1] / bins)))
    return starts[starts < len(sizes)]


class Scores:
    """The distinct log-odds in rising order, with the weight of events and others at each.

    `tallies` holds those two weights for each row. Under sampling weights, it goes on with the
    events and the others times their squared weights, and then unweighted.
    """

    def __init__(self, log_odds: Floats, tallies: Sequence[Floats], has_errors: bool) -> None:
        self.log_odds, pooled = pool_ties(log_odds, tallies)
        self.has_errors = has_errors
        self.events, self.others = pooled[:2]
        self._squares = pooled[2:4] or pooled[:2]
        self.n_events, self.n_others = float(self.events.sum()), float(self.others.sum())
        self._sample_sizes = [float(own.sum()) for own in pooled[4:]] or [
            self.n_events,
            self.n_others,
        ]
        self._probabilities: Floats = sigmoid(self.log_odds)

    def log_loss(self, with_others: bool) -> float:
        """The mean loss from the events, and if asked from the others too."""
        losses = self.events * log_sigmoid(self.log_odds)
        if with_others:
            losses += self.others * log_sigmoid(-self.log_odds)
        return -float(losses.sum()) / (self.n_events + self.n_others)

    @property
    def brier(self) -> float:
        """The mean squared error of the probability."""
        p, q = self._probabilities, sigmoid(-self.log_odds)
        return float(np.sum(self.events * q * q + self.others * p * p)) / (
            self.n_events + self.n_others
        )

    def _others_below(self) -> Floats:
        return (np.cumsum(self.others) - self.others / 2) / self.n_others

    @cached_property
    def auc(self) -> float:
        """The chance that an event outranks a non-event."""
        if not (self.n_events and self.n_others):
            return math.nan
        return float(np.sum(self.events * self._others_below())) / self.n_events

    def auc_interval(self, level: float) -> tuple[float, float]:
        """The interval of DeLong, DeLong and Clarke-Pearson (1988), cut off at 0 and 1."""
        if not self.has_errors:
            raise InputError(
                "an interval depends on what the weights stand for. Evaluate with "
                'weight_type="frequency" or weight_type="sampling".',
                option="weight_type",
            )
        if min(self._sample_sizes) <= 1:
            return math.nan, math.nan
        events_above = 1 - (np.cumsum(self.events) - self.events / 2) / self.n_events
        placements = self._others_below(), events_above
        totals = self.n_events, self.n_others
        variance = sum(
            float(np.sum(squares * (placed - self.auc) ** 2)) / total / total * n / (n - 1)
            for placed, squares, total, n in zip(
                placements, self._squares, totals, self._sample_sizes, strict=True
            )
        )
        margin = critical_value(level) * math.sqrt(variance)
        return max(self.auc - margin, 0.0), min(self.auc + margin, 1.0)

    def roc(self) -> dict[str, Floats]:
        """The columns of the ROC curve, which starts where nothing is called an event."""
        with np.errstate(invalid="ignore"):
            hits, alarms = (
                reached / reached[-1]
                for reached in (
                    np.cumsum(np.r_[0, own[::-1]]) for own in (self.events, self.others)
                )
            )
        thresholds = np.r_[np.inf, self._probabilities[::-1]]
        return {"threshold": thresholds, "sensitivity": hits, "specificity": 1 - alarms}

    def calibration(self, bins: int, level: float) -> dict[str, Floats]:
        """The columns of the calibration table, with Wilson's (1927) interval of each rate."""
        sizes = self.events + self.others
        starts = bin_starts(sizes, bins)
        count = np.add.reduceat(sizes, starts)
        predicted = np.add.reduceat(self._probabilities * sizes, starts) / count
        rate = np.add.reduceat(self.events, starts) / count
        columns = {"count": count, "predicted": predicted, "observed": rate}
        if not self.has_errors:
            return columns
        # Sampling weights leave a group Kish's effective size, which otherwise is its count.
        n = count * (count / sum(np.add.reduceat(own, starts) for own in self._squares))
        pull = critical_value(level) ** 2 / n
        centre, margin = rate + pull / 2, np.sqrt(pull * (rate * (1 - rate) + pull / 4))
        lower, upper = (centre - margin) / (1 + pull), (centre + margin) / (1 + pull)
        return columns | {"lower": np.clip(lower, 0, rate), "upper": np.clip(upper, rate, 1)}

    def _recalibrate(self, X: Floats, **options: Any) -> list[float] | None:
        """The parameters of a logistic regression of the outcome, unless it has no optimum."""
        if not (self.n_events and self.n_others):
            return None
        trials = self.events + self.others
        # The estimates ignore the weights' scale, but a fit needs as many trials as parameters.
        weights = trials * max(1, len(trials) / trials.sum())
        sample = read_sample(X, self.events / trials, weights=weights, fractional=True, **options)
        try:
            return estimate(sample, FitSpec(progress=False)).params.tolist()  # type: ignore[no-any-return]
        except UnfinishedFitError:
            return None

    @cached_property
    def calibration_line(self) -> list[float]:
        """The intercept and slope of Cox's (1958) regression; NaN if the scores separate or tie."""
        low, high = self.log_odds[[0, -1]]
        varies = high - low > 1e-12 * max(abs(low), abs(high))
        return (self._recalibrate(self.log_odds[:, None]) if varies else None) or [math.nan] * 2

    @cached_property
    def calibration_in_the_large(self) -> float:
        """The intercept of that regression with the slope held at 1."""
        ones = np.ones((len(self.log_odds), 1))
        return (self._recalibrate(ones, intercept=False, offset=self.log_odds) or [math.nan])[0]
