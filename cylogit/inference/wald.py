"""Wald's errors, intervals and tests: all that follows from a covariance matrix alone."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cylogit._core import row_norms, sigmoid
from cylogit.inference.distributions import critical_value, two_sided_p_values
from cylogit.solving.sandwich import link_variances

if TYPE_CHECKING:
    from cylogit._core import Floats, Matrix
    from cylogit.families.layout import Layout
    from cylogit.families.response import Response

# Clusters can leave a combination of coefficients with no variance at all: the scores of a column
# that marks one cluster sum to zero. What is left of it then is rounding, below these shares.
_VANISHED_ERROR = 1e-12
_VANISHED_DIRECTION = 1e-9
_VANISHED_LOG_ODDS_ERROR = 1e-7  # No share, but an error that would take 1e14 rows.


class Wald(NamedTuple):
    """The covariance factor @ factor.T - overlap @ overlap.T, and the degrees of freedom of its t.

    Only clusters in several ways have an `overlap`. `df` is 0 for the normal distribution.
    """

    factor: Floats
    overlap: Floats | None
    df: int

    def covariance(self) -> Floats:
        """The covariance matrix."""
        covariance = self.factor @ self.factor.T
        return covariance if self.overlap is None else covariance - self.overlap @ self.overlap.T

    def errors(self, gradients: Floats | None = None) -> Floats:
        """The standard errors of the parameters, or by the delta method of functions of them.

        An error is NaN where the clusters give it no positive variance.
        """

        def norms(factor: Floats) -> Floats:
            return row_norms(factor if gradients is None else gradients @ factor)

        errors = norms(self.factor)
        if self.overlap is not None:
            excess = norms(self.overlap)
            errors = np.sqrt(np.maximum(errors - excess, 0)) * np.sqrt(errors + excess)
        if self.df and gradients is None:
            errors[errors == 0] = np.nan
        elif self.df and gradients is not None:
            rounding = _VANISHED_ERROR * (np.abs(gradients) @ row_norms(self.factor))
            errors[(errors <= rounding) & gradients.any(axis=1)] = np.nan
        return errors

    def bounds(self, estimates: Floats, errors: Floats, level: float) -> Floats:
        """The intervals, as an (n, 2) array."""
        reach = critical_value(level, self.df)
        return estimates[:, None] + errors[:, None] * (-reach, reach)

    def p_values(self, estimates: Floats, errors: Floats) -> Floats:
        """The two-sided tests against 0. What is 0 by construction has the p-value 1."""
        with np.errstate(divide="ignore", invalid="ignore"):
            statistics = estimates / errors
        if np.count_nonzero(errors) < len(errors):
            statistics[(estimates == 0) & (errors == 0)] = 0
        return two_sided_p_values(statistics, self.df)

    def joint_statistic(self, params: Floats, positions: list[int]) -> float:
        """b' inv(V) b for these parameters, or NaN if their covariance V is not positive."""
        from scipy.linalg import solve_triangular

        factor = self.factor[positions]
        scale = row_norms(factor)
        if 0 < self.df < len(positions) or factor.shape[1] < len(positions) or not scale.all():
            return math.nan
        upper = np.asarray(np.linalg.qr(factor.T / scale, mode="r"))
        if np.abs(upper.diagonal()).min() <= (_VANISHED_DIRECTION if self.df else 1e-15):
            return math.nan
        whitened = solve_triangular(upper, params[positions] / scale, trans="T")
        if self.overlap is None:
            return float(whitened @ whitened)
        overlap = solve_triangular(upper, self.overlap[positions] / scale[:, None], trans="T")
        variances, axes = np.linalg.eigh(np.eye(len(upper)) - overlap @ overlap.T)
        if variances[0] <= _VANISHED_DIRECTION:
            return math.nan
        return float(np.sum((whitened @ axes) ** 2 / variances))

    def probability_bounds(
        self, matrix: Matrix, layout: Layout, response: Response, level: float
    ) -> Floats:
        """Each class's interval, taken on its log-odds, with the shape (classes, 2, rows)."""
        reach = critical_value(level, self.df)
        covariances = _equation_covariances(matrix, layout, self.factor)
        if self.overlap is not None:
            for pair, excess in _equation_covariances(matrix, layout, self.overlap).items():
                covariances[pair] -= excess
        bounds = np.empty((len(response.classes), 2, matrix.n_rows))
        with np.errstate(invalid="ignore"):
            for c, (lower, upper) in zip(response.classes, bounds, strict=True):
                slopes, log_odds = response.log_odds_gradient(c), response.log_odds(c)
                margin = covariances[0, 0] * np.square(slopes[0])
                for (a, b), covariance in list(covariances.items())[1:]:
                    margin += covariance * (slopes[a] * slopes[b] * (1 + (a != b)))
                np.sqrt(margin, out=margin)
                if self.df and layout.intercepts:
                    margin[margin < _VANISHED_LOG_ODDS_ERROR] = np.nan
                margin *= reach
                np.subtract(log_odds, margin, out=lower)
                np.add(log_odds, margin, out=upper)
            sigmoid(bounds, out=bounds)
        return bounds


def _equation_covariances(
    matrix: Matrix, layout: Layout, factor: Floats
) -> dict[tuple[int, int], Floats]:
    """The covariance in each row of equations a and b, for a >= b, from variances alone."""
    factors, intercept = layout.by_equation(factor), bool(layout.intercepts)
    covariances = {(a, a): link_variances(matrix, intercept, f, 0) for a, f in enumerate(factors)}
    for a in range(len(factors)):
        for b in range(a):
            apart = link_variances(matrix, intercept, factors[a] - factors[b], 0)
            covariances[a, b] = (covariances[a, a] + covariances[b, b] - apart) / 2
    return covariances
