"""Tests of several coefficients at once."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from cylogit.arguments import check_choice
from cylogit.errors import InputError
from cylogit.inference.distributions import chi_square_p_value, row_norms
from cylogit.inference.profile import Profiler
from cylogit.inference.table import Table, format_number, format_p_value, labels

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data import Schema
    from cylogit.inference.fit import Fit
    from cylogit.inference.rows import FittedRows


class LikelihoodRatioTest(NamedTuple):
    """Twice the gain in log-likelihood, its degrees of freedom, and its chi-square p-value."""

    statistic: float
    df: int
    p_value: float

    def __repr__(self) -> str:
        return (
            f"Likelihood-ratio test: chi-square {format_number(self.statistic)} on {self.df} df, "
            f"p-value {format_p_value(self.p_value)}"
        )


def likelihood_ratio_test(reduced: Fit, full: Fit) -> LikelihoodRatioTest:
    """Test whether `full` fits better than `reduced`, which must be a special case of it.

    Both must be plain maximum-likelihood fits to the same rows, and still hold their data.
    """
    from cylogit.inference.fit import Fit

    what = "likelihood-ratio test"
    for fit in (reduced, full):
        if not isinstance(fit, Fit):
            raise InputError(f"a {what} compares two Fits, but one is a {type(fit).__name__}.")
        fit._record.require_likelihood(what)
        if fit.firth:
            raise InputError(
                f"a Firth fit has no {what} against another fit, since each model has a penalty "
                "of its own. Use term_tests() of the full model."
            )
    small, large = (fit._rows("checking that the fits share their rows") for fit in (reduced, full))
    _require_same_outcome(small, large)
    df = full._record.rank - reduced._record.rank
    if df < 1:
        raise InputError(
            f"the reduced model must have fewer coefficients than the full one, but has "
            f"{reduced._record.rank} against {full._record.rank}. Pass the smaller model first; "
            "compare models that are not nested by their aic."
        )
    _require_nested(small, large)
    statistic = max(2 * (reduced._record.loss - full._record.loss), 0.0)
    return LikelihoodRatioTest(statistic, df, chi_square_p_value(statistic, df))


def _require_same_outcome(small: FittedRows, large: FittedRows) -> None:
    sizes = len(small.counts[0]), len(large.counts[0])
    if sizes[0] != sizes[1]:
        raise InputError(
            f"the fits are on different rows: {sizes[0]:,} in the reduced model and {sizes[1]:,} "
            "in the full one. Drop the incomplete rows first, and fit both to what is left."
        )
    whats = ("rows or outcomes", "trials", "weights")
    for what, first, second in zip(whats, small.counts, large.counts, strict=True):
        if not np.all(first == second):
            raise InputError(
                f"the fits have different {what}. Fit both to the same data in the same order."
            )


def _require_nested(small: FittedRows, large: FittedRows) -> None:
    """The full model must be able to reproduce the reduced model's log-odds."""
    weights = large.weights * large.variances
    gap = small.log_odds - large.log_odds
    size = np.sum(weights * gap * gap)
    gap -= large.linear(large.root @ (large.column_sums(weights * gap) @ large.root))
    # The allowance is for data in single precision, and for fits that all but coincide.
    if np.sum(weights * gap * gap) > 1e-8 * size + 1e-11 * np.sum(weights):
        raise InputError(
            "the reduced model is not nested in the full one: it has a term or an offset that the "
            "full one lacks, or they are on different rows. Compare such models by their aic."
        )


def _hypotheses(schema: Schema) -> dict[str, list[int]]:
    """The columns that go with each variable, and with each interaction."""
    if schema.is_plain:
        return {name: [j] for j, name in enumerate(schema.variables)}
    columns: dict[str, list[int]] = {variable: [] for variable in schema.variables}
    for term in schema.terms:
        for variable in term.variables:
            columns[variable].extend(term.columns)
    interactions = {t: {part.name for part in t.parts} for t in schema.terms if t.is_interaction}
    for term, parts in interactions.items():
        wider = (other for other, its_parts in interactions.items() if parts <= its_parts)
        columns[term.label] = [j for other in wider for j in other.columns]
    return columns


def _wald_statistic(params: Floats, root: Floats) -> float:
    """params' inv(root root') params, or NaN if too few clusters leave that singular."""
    scale = row_norms(root)
    if not scale.all():
        return math.nan
    whitened, _, rank, _ = np.linalg.lstsq(root / scale[:, None], params / scale, rcond=None)
    return float(whitened @ whitened) if rank == len(params) else math.nan


def term_tests(fit: Fit, method: str) -> Table:
    """The table of Fit.term_tests."""
    check_choice(method, "method", ("lr", "wald"))
    record = fit._record
    if method == "lr":
        record.require_likelihood("likelihood-ratio tests")
        profiler = Profiler(fit._rows('term_tests(method="lr")').solution)
        notes = [f"{'Penalised l' if record.firth else 'L'}ikelihood-ratio tests."]
    else:
        root, squares = fit._root(), np.square(fit.z_values).tolist()
        notes = ["Wald tests."]
    hypotheses = _hypotheses(fit.schema)
    dfs, statistics = [], []
    for own in hypotheses.values():
        shifted = (j + record.has_intercept for j in own)
        columns = [j for j in shifted if not record.aliased[j]]
        dfs.append(len(columns))
        if not columns:
            statistics.append(math.nan)
        elif method == "lr":
            statistics.append(profiler.statistic(columns))
        elif 0 < record.n_clusters <= len(columns):
            statistics.append(math.nan)
        elif len(columns) == 1:
            statistics.append(squares[columns[0]])
        else:
            statistics.append(_wald_statistic(fit.params[columns], root[columns]))
    if not fit.schema.is_plain and len(fit.schema.terms) > len(fit.schema.variables):
        notes.append("Each line drops every term that holds that variable or interaction.")
    if any(df and math.isnan(value) for df, value in zip(dfs, statistics, strict=True)):
        notes.append("A test needs more clusters or residuals than it has df; others are nan.")
    table = {
        "term": labels(list(hypotheses)),
        "df": np.array(dfs, np.int64),
        "statistic": np.array(statistics, np.float64),
        "p_value": np.array(list(map(chi_square_p_value, statistics, dfs)), np.float64),
    }
    return Table(table, notes)
