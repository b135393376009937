"""The tails and quantiles that intervals and tests need. SciPy is imported on first use."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.arguments import real_or_nan
from cylogit.errors import InputError

if TYPE_CHECKING:
    from cylogit._core import Floats


def critical_value(level: float, df: int = 0) -> float:
    """The c for which Student's t lies in [-c, c] with probability `level`; df=0 is the normal."""
    if not 0 < real_or_nan(level) < 1:
        raise InputError(
            f"level must be between 0 and 1, such as 0.95, but it is {level!r}.", option="level"
        )
    return _upper_quantile((1 - float(level)) / 2, df)


@lru_cache(maxsize=16)
def _upper_quantile(tail: float, df: int) -> float:
    from scipy.special import ndtri, stdtrit

    return -float(stdtrit(df, tail) if df else ndtri(tail))


def two_sided_p_values(statistics: Floats, df: int = 0) -> Floats:
    """The two tails of Student's t, or with df=0 of the standard normal."""
    from scipy.special import ndtr, stdtr

    lower = -np.abs(statistics)
    return np.asarray(2 * (stdtr(df, lower) if df else ndtr(lower)))


def chi_square_p_value(statistic: float, df: int) -> float:
    """The upper tail of chi-square, or NaN if there is nothing to test."""
    return float(joint_p_values(np.float64(max(statistic, 0.0)), df)) if df >= 1 else math.nan


def joint_p_values(statistics: Any, dfs: Any, df_covariance: int = 0) -> Floats:
    """The upper tails of chi-square, or with `df_covariance` of Hotelling's T^2.

    The latter is the distribution of a Wald statistic whose covariance is itself estimated: the
    adjusted Wald test of Korn and Graubard (1990). For one coefficient it is the t test.
    """
    from scipy.special import chdtrc, fdtrc

    if not df_covariance:
        return np.asarray(chdtrc(dfs, statistics))
    left = df_covariance - dfs + 1
    return np.asarray(fdtrc(dfs, left, statistics * left / (df_covariance * np.maximum(dfs, 1))))
