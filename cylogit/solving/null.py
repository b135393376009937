"""The loss of the null model, which has only the intercept and the offset."""

from __future__ import annotations

from math import fsum, log, log1p
from typing import TYPE_CHECKING

from cylogit._core import Matrix
from cylogit.solving.problem import Problem
from cylogit.solving.solve import solve_problem
from cylogit.solving.source import FIRST_CLASS, InMemory

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data.sample import Sample


def base_rate_loss(totals: Floats, intercept: bool) -> float:
    """The least loss of a model with no predictors and no offset, from a source's totals."""
    rare, common = sorted(map(float, totals[FIRST_CLASS:]))
    if not intercept:
        return (rare + common) * log(2)
    return fsum([rare * log1p(common / rare), common * log1p(rare / common)])


def null_loss(sample: Sample, threads: int) -> float:
    """The least loss with only the intercept, if there is one, and the offset."""
    rows, factor = sample.rows, sample.outcome.weight_factor
    source = InMemory(sample, threads, rows.with_matrix(Matrix(rows.matrix.n_rows)))
    if rows.offset is None:
        return factor * base_rate_loss(source.totals, rows.intercept)
    return solve_problem(Problem(source, factor, threads=threads)).loss
