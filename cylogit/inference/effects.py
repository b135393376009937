"""Average marginal effects on the probability, with errors by the delta method.

Each effect comes with its gradient in the coefficients, g, and its variance is |root' g|^2.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._core import sigmoid
from cylogit.data import Numeric
from cylogit.data.columns import UnusableTimeError
from cylogit.data.expressions import variables_in
from cylogit.inference.distributions import critical_value, normal_p_values, row_norms
from cylogit.inference.rows import FittedRows, kept
from cylogit.inference.summary import method_note, reference_notes
from cylogit.inference.table import Table, labels

if TYPE_CHECKING:
    from collections.abc import Iterator

    from cylogit._core import Floats, Matrix
    from cylogit.data import Factor, Term
    from cylogit.inference.fit import Fit

# A five-point derivative at a step of 2^-8 standard deviations errs by about 1e-10. Where its two
# central differences disagree, as near the pole of a logarithm, that row's step shrinks.
_FIRST_STEP = -8
_AGREEMENT = 1e-4
_SHRINK = 32
_MOST_SHRINKS = 6


def _step_for(scale: Floats | float) -> Floats:
    """A power of two, so that adding it rounds little, well below this scale."""
    return np.asarray(np.ldexp(0.5, np.frexp(scale)[1] + _FIRST_STEP))


def _is_factor_of(name: str, factor: Factor) -> bool:
    """Whether Python code makes levels of this variable, so that it cannot be moved a little."""
    return factor.expression[0] == "python" and name in variables_in(factor.expression)


class _Effect(NamedTuple):
    variable: str
    level: str | None
    estimate: float
    gradient: Floats


class _Averages:
    """Means over the individuals of a fit: a row counts for its weight times its trials."""

    def __init__(self, rows: FittedRows) -> None:
        self.rows = rows
        self.design = rows.sample.design
        self.params = rows.solution.params
        sizes = rows.weights if rows.outcome.trials is None else rows.weights * rows.counts[1]
        self.shares = 1 / len(rows.log_odds) if isinstance(sizes, float) else sizes / sizes.sum()

    @cached_property
    def densities(self) -> Floats:
        """Each row's share of the mean of dp / d(log-odds)."""
        p, q = self.rows.probabilities
        return self.shares * p * q

    @cached_property
    def bends(self) -> Floats:
        """Likewise for the second derivative."""
        p, q = self.rows.probabilities
        return self.densities * (q - p)

    def effects(self) -> Iterator[_Effect]:
        """The effects of every variable."""
        schema, first = self.design.schema, int(self.rows.sample.intercept)
        if schema.is_plain:
            yield from map(self._plain_slope, schema.variables, range(first, len(self.params)))
            return
        entered: dict[str, list[Term]] = {name: [] for name in schema.variables}
        for term in schema.terms:
            for name in term.variables:
                entered[name].append(term)
        for name, terms in entered.items():
            columns = [first + j for term in terms for j in term.columns]
            if name in schema.factors:
                yield from self._changes(name, schema.factors[name], columns)
            elif [term.blocks for term in terms] == [((Numeric(name, ("column", name)),),)]:
                yield self._plain_slope(name, columns[0])
            elif any(_is_factor_of(name, factor) for term in terms for factor in term.factors):
                yield self._undefined(name)
            else:
                yield self._slope(name, columns)

    def _undefined(self, name: str) -> _Effect:
        return _Effect(name, None, math.nan, np.full(len(self.params), np.nan))

    @cached_property
    def _plain_slopes(self) -> tuple[list[float], Floats]:
        """The effect of each column if it were a variable by itself, and their gradients."""
        density = self.densities.sum()
        gradients = self.params[:, None] * self.rows.column_sums(self.bends)
        gradients.flat[:: len(self.params) + 1] += density
        estimates = self.params * density
        estimates[self.rows.solution.aliased] = gradients[self.rows.solution.aliased] = np.nan
        return estimates.tolist(), gradients

    def _plain_slope(self, name: str, j: int) -> _Effect:
        estimates, gradients = self._plain_slopes
        return _Effect(name, None, estimates[j], gradients[j])

    def _changes(self, name: str, factor: Factor, columns: list[int]) -> Iterator[_Effect]:
        aliased = np.zeros(len(self.params))  # Irregular sizes, so that no columns cancel.
        aliased[columns] = self.rows.solution.aliased[columns] * np.log(np.add(columns, np.pi))

        def mean_at(level: Any) -> tuple[float, Floats]:
            matrix = self.design.with_variable(name, level).matrix
            log_odds = self.rows.linear(self.params, matrix, offset=True)
            # The gradient cannot tell: a coefficient left at 0 may saturate every probability.
            if aliased.any() and self.rows.linear(aliased, matrix).any():
                return math.nan, np.full(len(self.params), np.nan)
            shares = self.shares * sigmoid(log_odds)
            return float(shares.sum()), self.rows.column_sums(shares * sigmoid(-log_odds), matrix)

        base, base_gradient = mean_at(factor.reference)
        for level in factor.levels:
            if level != factor.reference:
                mean, gradient = mean_at(level)
                yield _Effect(name, str(level), mean - base, gradient - base_gradient)

    def _slope(self, name: str, columns: list[int]) -> _Effect:
        """The mean derivative through any terms, by differences in the variable."""
        try:
            rows, x = self.rows, kept(self.rows.outcome, self.design.variable(name))
        except UnusableTimeError:
            return self._undefined(name)
        own = np.zeros(len(self.params))
        own[columns] = self.params[columns]

        def matrix_at(values: Floats) -> Matrix:
            return self.design.with_variable(name, rows.spread(values)).matrix

        rows.require_unchanged(name)
        if x.dtype != np.float64 or not (spread := float(x.std())):
            return self._undefined(name)
        # Raw powers of a year, say, are huge and nearly cancel, so their sum is rounded coarsely.
        some = self.design.matrix.take(rows.positions()[:: len(x) // 16 + 1].copy())
        rounding = 1e-14 * np.max(np.abs(some) @ np.abs(own[int(rows.sample.intercept) :]))
        step = np.full(len(x), _step_for(spread))
        for _ in range(_MOST_SHRINKS):
            slopes, gradients = [], []
            for size in (step, 2 * step):
                above, below = matrix_at(x + size), matrix_at(x - size)
                with np.errstate(invalid="ignore", over="ignore"):
                    slopes.append((rows.linear(own, above) - rows.linear(own, below)) / (2 * size))
                    weights = self.densities / (2 * size)
                    sums = rows.column_sums(weights, above) - rows.column_sums(weights, below)
                gradients.append(sums[columns])
            with np.errstate(invalid="ignore"):
                allowed = _AGREEMENT * (np.abs(slopes[0]) + 0.1 / spread) + rounding / step
                rough = ~(np.abs(slopes[0] - slopes[1]) < allowed)
            if not rough.any():
                slope = (4 * slopes[0] - slopes[1]) / 3
                gradient = rows.column_sums(self.bends * slope)
                gradient[columns] += (4 * gradients[0] - gradients[1]) / 3
                if not slope.any():  # A step function, or only aliased columns.
                    break
                return _Effect(name, None, float(np.sum(self.densities * slope)), gradient)
            step[rough] /= _SHRINK
            past_pole = ~np.isfinite(slopes[1]) & (x != 0)
            step[past_pole] = np.minimum(step[past_pole], _step_for(x[past_pole]))
        return self._undefined(name)


def marginal_effects(fit: Fit, level: float) -> Table:
    """The table of Fit.marginal_effects."""
    z, root, schema = critical_value(level), fit._root(), fit.schema
    averages = _Averages(fit._rows("marginal_effects"))
    effects = list(averages.effects())
    estimates = np.array([effect.estimate for effect in effects], np.float64)
    gradients = np.array([effect.gradient for effect in effects]).reshape(-1, len(root))
    errors = row_norms(gradients @ root)
    with np.errstate(invalid="ignore", divide="ignore"):
        p_values = normal_p_values(estimates / errors)
    notes = [
        "Mean change in probability, per unit of a number or from a factor's reference.",
        method_note(fit._record, "wald", level),
        *reference_notes(schema),
    ]
    if np.isnan(estimates).any():
        notes.append("nan: it needs an aliased coefficient, or some row has no derivative.")
    columns = {
        "variable": labels([effect.variable for effect in effects]),
        "level": labels([effect.level for effect in effects]),
        "estimate": estimates,
        "std_error": errors,
        "lower": estimates - z * errors,
        "upper": estimates + z * errors,
        "p_value": p_values,
    }
    return Table(columns, notes)
