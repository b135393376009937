"""The loss of the null model, which has only the intercept and the offset."""

from __future__ import annotations

from math import fsum, log, log1p
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import Matrix
from cylogit.solving.problem import Problem
from cylogit.solving.solve import minimise, start_from_sample
from cylogit.solving.source import FIRST_CLASS
from cylogit.spec import FitSpec

if TYPE_CHECKING:
    from cylogit._core import Floats, Rows
    from cylogit.solving.source import Source


def base_rate_loss(totals: Floats, intercept: bool) -> float:
    """The least loss of a model with no predictors and no offset, from a source's totals."""
    rare, common = sorted(map(float, totals[FIRST_CLASS:]))
    if not intercept:
        return (rare + common) * log(2)
    return fsum([rare * log1p(common / rare), common * log1p(rare / common)])


def without_predictors(rows: Rows) -> Rows:
    """The rows of the null model."""
    return rows.with_matrix(Matrix(rows.matrix.n_rows))


def null_loss(source: Source, threads: int) -> float:
    """The least loss with only the intercept, if there is one, and the offset."""
    if source.rows.offset is None:
        loss = base_rate_loss(source.totals(threads), source.intercept)
        return source.outcome.weight_factor * loss
    source, spec = source.viewed(without_predictors), FitSpec(threads=threads)
    if not source.intercept:  # Nothing is left to estimate.
        problem = Problem(source, spec)
        return problem.sweep(problem.frame, coef=np.zeros(0)).loss / problem.unit
    return minimise(Problem(source, spec), start_from_sample(source, spec)).loss
