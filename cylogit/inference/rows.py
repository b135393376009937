"""The rows of a fit at its estimate: the vectors that inference is made of."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import LOG_ODDS, score, sigmoid
from cylogit.data.outcome import MOST_ROWS_COPIED
from cylogit.errors import InputError
from cylogit.inference.record import Totals

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats, Matrix
    from cylogit.data import Outcome, Sample
    from cylogit.solving import Estimate

    Vector = Floats | float


def data_changed() -> InputError:
    """The error for a fit whose rows are no longer those that it was fitted to."""
    return InputError(
        "the data has changed since the fit, which refers to it and keeps no copy. Restore the "
        "data or fit again; to be free to change it, fit a copy or keep fit.without_data()."
    )


def kept(outcome: Outcome, values: NDArray[Any]) -> NDArray[Any]:
    """The entries of the rows that count."""
    return values if outcome.keep is None else values[outcome.keep]


def is_binary(outcome: Outcome) -> bool:
    """Whether each row is one event or non-event."""
    return outcome.trials is None and outcome.events.dtype == bool


def times(values: Floats, factor: Vector) -> Floats:
    """values * factor, without a pass over the rows for a factor that is just 1."""
    return values if isinstance(factor, float) and factor == 1 else values * factor


def counts(outcome: Outcome) -> tuple[Floats, Vector, Vector]:
    """The successes, trials and effective weights of the rows that count. Those not given are 1."""

    def read(values: NDArray[Any]) -> Floats:
        return kept(outcome, values).astype(np.float64, copy=False)

    trials = 1.0 if outcome.trials is None else read(outcome.trials)
    return read(outcome.events), trials, effective_weights(outcome)


def effective_weights(outcome: Outcome) -> Vector:
    """The weights of the rows that count, as the likelihood has them."""
    if outcome.weights is None:
        return 1.0
    return kept(outcome, outcome.weights).astype(np.float64, copy=False) * outcome.weight_factor


def saturated_losses(successes: Floats, trials: Vector) -> Floats:
    """The least loss that each row can have: that at its own observed rate."""
    failures = trials - successes
    fewer, more = np.minimum(successes, failures), np.maximum(successes, failures)
    rate = fewer / trials
    losses: Floats = -fewer * np.log(np.where(rate > 0, rate, 1.0)) - more * np.log1p(-rate)
    return losses


def binomial_totals(outcome: Outcome) -> tuple[float, float]:
    """The `saturated_loss` and `log_binomial` of Totals. Both add over batches."""
    if is_binary(outcome):
        return 0.0, 0.0
    successes, trials, weights = counts(outcome)
    saturated_loss = float(np.sum(weights * saturated_losses(successes, trials)))
    if outcome.trials is None:
        return saturated_loss, 0.0
    from scipy.special import betaln

    ways = -np.log1p(trials) - betaln(successes + 1, trials - successes + 1)
    return saturated_loss, float(np.sum(weights * ways))


def read_totals(sample: Sample, solution: Estimate) -> Totals:
    """The totals of a fit's rows."""
    from cylogit.solving.null import base_rate_loss, null_loss

    outcome = sample.outcome
    if is_binary(outcome) and outcome.offset is None:  # The fit has already summed all it takes.
        loss = base_rate_loss(solution.problem.frame.totals, sample.intercept)
        return Totals(outcome.weight_factor * loss)
    if len(outcome.events) > MOST_ROWS_COPIED and not solution.is_current():
        raise data_changed()
    return Totals(float(null_loss(sample, 0)), *binomial_totals(outcome))


class FittedRows:
    """A fit's rows, checked to be unchanged, for the length of one calculation.

    Every vector has an entry for each row that counts, so that what a dropped row holds can reach
    no result. Residuals and variances are those of a row at weight 1.
    """

    def __init__(self, sample: Sample, solution: Estimate) -> None:
        if not solution.is_current():
            raise data_changed()
        self.sample = sample
        self.solution = solution
        self.outcome = sample.outcome

    @cached_property
    def counts(self) -> tuple[Floats, Vector, Vector]:
        """Successes, trials and effective weights."""
        return counts(self.outcome)

    @cached_property
    def weights(self) -> Vector:
        """The effective weights."""
        return effective_weights(self.outcome)

    @property
    def own_weights(self) -> Vector:
        """The weight of one observation: a frequency counts observations, and is not part of it."""
        return self.weights if self.outcome.weight_type == "sampling" else 1.0

    @cached_property
    def log_odds(self) -> Floats:
        """The fitted linear predictor."""
        return self.linear(self.solution.params, offset=True)

    @cached_property
    def probabilities(self) -> tuple[Floats, Floats]:
        """The fitted p and 1 - p, each accurate when it is small."""
        q = -self.log_odds
        return sigmoid(self.log_odds), sigmoid(q, out=q)

    @cached_property
    def signs(self) -> NDArray[np.int8]:
        """For a binary outcome, 1 for an event and -1 for a non-event."""
        return kept(self.outcome, self.outcome.events).view(np.int8) * np.int8(2) - np.int8(1)

    @cached_property
    def residuals(self) -> Floats:
        """Successes observed less expected."""
        if is_binary(self.outcome):
            residuals: Floats = self.log_odds * -self.signs
            sigmoid(residuals, out=residuals)
            residuals *= self.signs
            return residuals
        (successes, trials, _), (p, q) = self.counts, self.probabilities
        return successes * q - (trials - successes) * p

    @cached_property
    def variances(self) -> Floats:
        """The binomial variance of the successes."""
        p, q = self.probabilities
        return p * q if self.outcome.trials is None else p * q * self.counts[1]

    @cached_property
    def link_variances(self) -> Floats:
        """The variance of the fitted log-odds under the model."""
        from cylogit.solving.products import link_variances

        sample = self.sample
        variances = link_variances(sample.design.matrix, sample.intercept, self.root, 0)
        return kept(self.outcome, variances)

    @property
    def root(self) -> Floats:
        """The root of the inverse information."""
        assert self.solution.root is not None  # Penalised fits are refused before rows are read.
        return self.solution.root

    @cached_property
    def leverages(self) -> Floats:
        """The hat value of one observation in each row."""
        return times(self.link_variances * self.variances, self.own_weights)

    def require_unchanged(self, name: str) -> None:
        """Refuse if a number has changed under a transform, whose column is our own copy."""
        design, params = self.sample.design, self.solution.params
        if not design.schema.is_plain:
            afresh = design.with_variable(name, design.variable(name)).matrix
            own = np.zeros(len(params))
            for term in design.schema.terms:
                if name in term.variables:
                    columns = np.array(term.columns, np.intp) + self.sample.intercept
                    own[columns] = params[columns]
            if not np.allclose(self.linear(own, afresh), self.linear(own), rtol=1e-6):
                raise data_changed()

    def linear(self, params: Floats, matrix: Matrix | None = None, offset: bool = False) -> Floats:
        """X @ params, for the fit's own matrix or another with the same rows and columns."""
        sample = self.sample
        values = score(
            sample.design.matrix if matrix is None else matrix,
            np.ascontiguousarray(params[int(sample.intercept) :]),
            float(params[0]) if sample.intercept else 0.0,
            LOG_ODDS,
            self.outcome.offset if offset else None,
        )
        return kept(self.outcome, values)

    def column_sums(self, row_weights: Floats, matrix: Matrix | None = None) -> Floats:
        """X' row_weights, for the same matrices."""
        from cylogit.solving.products import column_sums

        matrix = self.sample.design.matrix if matrix is None else matrix
        return column_sums(matrix, self.sample.intercept, self.spread(row_weights), 0)

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """A vector over all the rows, with 0 for those that do not count."""
        keep = self.outcome.keep
        if keep is None:
            return values
        full = np.zeros(len(keep), values.dtype)
        full[keep] = values
        return full

    def positions(self) -> NDArray[np.intp]:
        """Where each row stands in the data, counting from 0."""
        return kept(self.outcome, np.arange(self.sample.design.n_rows))
