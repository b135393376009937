"""How well a model's probabilities match observed outcomes."""

from __future__ import annotations

import math
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._core import LOG_ODDS, log_sigmoid, score, sigmoid
from cylogit.data import read_batch
from cylogit.data.columns import first_row
from cylogit.errors import InputError
from cylogit.inference.rows import counts, kept
from cylogit.inference.table import Table, format_number, paragraph
from cylogit.model import Model

if TYPE_CHECKING:
    from cylogit._core import Floats


class Evaluation(NamedTuple):
    """Means over individual trials, and a table of observed against predicted rates.

    `auc` counts ties as half, and is NaN if only one class occurs. `calibration` has a row for
    each group: `count`, `predicted` and `observed`.
    """

    log_loss: float
    brier: float
    auc: float
    calibration: Table

    def _headline(self) -> str:
        log_loss, brier, auc = map(format_number, self[:3])
        return f"Log loss {log_loss}   Brier score {brier}   AUC {auc}"

    def __repr__(self) -> str:
        return f"{self._headline()}\n\n{self.calibration}"

    def _repr_html_(self) -> str:
        return f"<div>{paragraph([self._headline()])}{self.calibration._repr_html_()}</div>"


def evaluate(
    model: Model,
    X: Any,
    y: Any,
    *,
    trials: Any = None,
    weights: Any = None,
    offset: Any = None,
    missing: str = "raise",
    bins: int = 10,
) -> Evaluation:
    """Score X and compare with y: log loss, Brier score, AUC and calibration.

    y holds the model's labels, or successes out of `trials`. It and the options may name columns
    of X. Calibration takes up to `bins` groups of about equal size, and never splits a tie.
    """
    if not isinstance(model, Model):
        raise InputError(f"evaluate takes a Model or a Fit first, not a {type(model).__name__}.")
    if offset is None and model.needs_offset:
        raise InputError("this model was fitted with an offset, so it needs offset= here too.")
    sample = read_batch(
        X,
        y,
        model.schema,
        model.labels,
        trials=trials,
        weights=weights,
        offset=offset,
        missing=missing,
    )
    design, outcome = sample.design, sample.outcome
    if not outcome.n_obs:
        raise InputError("there are no rows to evaluate: none are complete and of weight above 0.")
    log_odds = score(design.matrix, model.coef, model.intercept, LOG_ODDS, outcome.offset)
    if (row := first_row(~np.isfinite(log_odds), outcome.keep)) is not None:
        design.raise_nonfinite(outcome.keep)
        raise InputError(f"the log-odds of row {row} overflow. Correct or remove that row.")
    successes, sizes, weight = counts(outcome)
    log_odds, events, others = pool_ties(
        kept(outcome, log_odds), successes * weight, (sizes - successes) * weight
    )
    p, q = sigmoid(log_odds), sigmoid(-log_odds)
    n_events, n_others = float(events.sum()), float(others.sum())
    total = n_events + n_others
    log_loss = -np.sum(events * log_sigmoid(log_odds) + others * log_sigmoid(-log_odds)) / total
    brier = np.sum(events * q * q + others * p * p) / total
    auc = math.nan
    if n_events and n_others:
        others_below = (np.cumsum(others) - others / 2) / n_others
        auc = float(np.sum(events * others_below)) / n_events
    count, predicted, observed = group_rates(p, events, others, bins)
    calibration = Table(
        {
            "count": count.astype(np.int64) if weights is None and total < 2**53 else count,
            "predicted": predicted,
            "observed": observed,
        }
    )
    return Evaluation(float(log_loss), float(brier), auc, calibration)


def pool_ties(values: Floats, events: Floats, others: Floats) -> tuple[Floats, Floats, Floats]:
    """The distinct values in rising order, with the events and non-events summed at each."""
    order = np.argsort(values)
    values, events, others = values.take(order), events.take(order), others.take(order)
    differs = values[1:] != values[:-1]
    if differs.all():
        return values, events, others
    starts = np.flatnonzero(np.concatenate([[True], differs]))
    return values[starts], np.add.reduceat(events, starts), np.add.reduceat(others, starts)


def group_rates(
    values: Floats, events: Floats, others: Floats, bins: int
) -> tuple[Floats, Floats, Floats]:
    """Cut pooled values into groups of about equal size: their sizes, means and event rates."""
    if not isinstance(bins, Integral) or bins < 1:
        raise InputError(f"bins must be a positive whole number, not {bins!r}.")
    sizes = events + others
    if len(values) <= bins:
        return sizes, values, events / sizes
    reached = np.cumsum(sizes)
    # A value belongs to the group that holds its middle individual.
    starts = np.unique(np.searchsorted(reached - sizes / 2, np.arange(bins) * (reached[-1] / bins)))
    starts = starts[starts < len(values)]
    count = np.add.reduceat(sizes, starts)
    means, rates = (np.add.reduceat(sums, starts) / count for sums in (values * sizes, events))
    return count, means, rates
