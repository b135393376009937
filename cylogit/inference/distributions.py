"""Standard errors, and the normal and chi-square tails that intervals and tests need."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from cylogit.arguments import real_or_nan
from cylogit.errors import InputError

if TYPE_CHECKING:
    from cylogit._core import Floats


def critical_value(level: float) -> float:
    """The z for which a standard normal lies within [-z, z] with probability `level`."""
    if not 0 < real_or_nan(level) < 1:
        raise InputError(f"level must be between 0 and 1, such as 0.95, but it is {level!r}.")
    return _upper_quantile((1 - float(level)) / 2)


@lru_cache(maxsize=16)
def _upper_quantile(tail: float) -> float:
    from statistics import NormalDist

    return -NormalDist().inv_cdf(tail)


def row_norms(root: Floats) -> Floats:
    """The standard errors that a covariance root implies, even where their squares overflow."""
    return np.asarray(np.hypot.reduce(root, axis=1, initial=0.0))


def normal_p_values(z: Floats) -> Floats:
    """Two-sided tail probabilities of the standard normal."""
    return np.array([math.erfc(abs(value) / math.sqrt(2)) for value in z.tolist()])


def chi_square_p_value(statistic: float, df: int) -> float:
    """The upper tail of chi-square, or NaN if there is nothing to test.

    For whole `df` the tail is a finite sum of Poisson terms, which spares a summary the import
    of SciPy: Q(a + 1, x) = Q(a, x) + x^a e^-x / a!, with a = df / 2 and x = statistic / 2.
    """
    if df < 1 or math.isnan(statistic):
        return math.nan
    if statistic <= 0 or statistic == math.inf:
        return float(statistic <= 0)
    x = statistic / 2
    first = math.erfc(math.sqrt(x)) if df % 2 else 0.0
    powers = (twice / 2 for twice in range(df % 2, df, 2))
    rest = math.fsum(math.exp(a * math.log(x) - x - math.lgamma(a + 1)) for a in powers)
    return min(1.0, first + rest)
