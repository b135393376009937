"""A fit on one page, and the notes that say how to read its tables."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from cylogit.data.columns import listing
from cylogit.inference.distributions import chi_square_p_value
from cylogit.inference.table import Table, format_number, format_p_value, labels, paragraph, wrap

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cylogit.data import Schema
    from cylogit.inference.fit import Fit
    from cylogit.inference.record import Record

_MOST_ROWS_SHOWN = 1000


class Summary:
    """A `heading` of lines, then the `table` of coefficients with the fit's statistics under it."""

    __slots__ = ("heading", "table")

    def __init__(self, heading: Sequence[str], table: Table) -> None:
        self.heading = tuple(heading)
        self.table = table

    def __repr__(self) -> str:
        heading = [part for line in self.heading for part in wrap(line)]
        return "\n".join([*heading, "", self.table.to_text(_MOST_ROWS_SHOWN)])

    def _repr_html_(self) -> str:
        return f"<div>{paragraph(self.heading)}{self.table.to_html(_MOST_ROWS_SHOWN)}</div>"


def method_note(record: Record, method: str, level: float) -> str:
    """What kind of intervals and p-values a table holds."""
    note = f"lower, upper: {100 * level:.10g}% "
    if method == "profile":
        penalised = "penalised " if record.firth else ""
        return f"{note}{penalised}profile interval. p_value: likelihood ratio."
    note += "Wald interval"
    if record.covariance_type != "model":
        note += f", from robust errors ({record.covariance_type})"
    return note + (f" over {record.n_clusters:,} clusters." if record.n_clusters else ".")


def reference_notes(schema: Schema) -> list[str]:
    """Which level of each factor the others are compared with."""
    terms = () if schema.is_plain else schema.terms
    factors = (f for term in terms for f in term.factors if f.reduced and not f.contrasts)
    references = dict.fromkeys(f"{factor.name} = {factor.reference}" for factor in factors)
    return [f"Reference levels: {', '.join(references)}."] if references else []


def aliasing_notes(fit: Fit) -> list[str]:
    """Which columns were left out."""
    columns = np.flatnonzero(fit.aliased).tolist()
    if not columns:
        return []
    names = fit.names
    return [f"Aliased with earlier columns, and left out: {listing(names[j] for j in columns)}."]


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) and value < 1e15 else f"{value:,.6g}"


def _statistic(value: float) -> str:
    return f"{value:,.2f}" if 1 <= abs(value) < 1e12 else format_number(value)


def _heading(fit: Fit, record: Record) -> list[str]:
    penalties = [
        f"{name} = {size:g}" for name, size in (("l1", record.l1), ("l2", record.l2)) if size
    ]
    method = "Firth's method" if record.firth else "maximum likelihood"
    negative, positive = fit.labels
    event = f"Event: {record.outcome} = {positive} (against {negative})"
    size = f"Observations: {_count(record.n_obs)}"
    size += {
        "none": "",
        "frequency": ", counting the weights as frequencies",
        "sampling": ", with sampling weights",
        "undeclared": ", with weights",
    }[record.weighting]
    if record.n_dropped:
        size += f" (rows dropped for missing values: {record.n_dropped:,})"
    return [
        f"Logistic regression, penalised with {' and '.join(penalties)}"
        if penalties
        else f"Logistic regression by {method}",
        f"Event: the successes that {record.outcome} counts" if record.grouped else event,
        size,
        *(["The log-odds include an offset."] if fit.needs_offset else []),
        *reference_notes(fit.schema),
    ]


def _statistics(fit: Fit, record: Record) -> list[str]:
    likelihood = f"Log-likelihood {_statistic(fit.log_likelihood)}"
    deviance, null = _statistic(fit.deviance), _statistic(fit.null_deviance)
    if record.obstacle is not None or record.weighting == "sampling":
        return [f"{likelihood}   Deviance {deviance}   Null deviance {null}"]
    df_null = record.n_obs - record.has_intercept
    lines = [
        f"{likelihood}   AIC {_statistic(fit.aic)}   BIC {_statistic(fit.bic)}",
        f"Deviance {deviance} on {_count(fit.df_residual)} df   "
        f"Null deviance {null} on {_count(df_null)} df",
    ]
    df = record.rank - record.has_intercept
    if df and not record.firth and record.covariance_type == "model":
        statistic = max(fit.null_deviance - fit.deviance, 0.0)
        lines.append(
            f"Against the null model: chi-square {_statistic(statistic)} on {df:,} df, "
            f"p-value {format_p_value(chi_square_p_value(statistic, df))}"
        )
    return lines


def summarise(fit: Fit, method: str) -> Summary:
    """The summary of a fit, with intervals and p-values by this method."""
    record = fit._record
    columns = {"term": labels(fit.names), "estimate": fit.params}
    if record.obstacle is None:
        lower, upper = fit.conf_int(method=method).T
        columns["std_error"] = fit.std_errors
        if method == "wald":
            columns["z_value"] = fit.z_values
        columns |= {"p_value": fit._p_values(method), "lower": lower, "upper": upper}
        notes = [method_note(record, method, 0.95)]
    else:
        notes = [f"No standard errors: {record.obstacle}"]
    if record.l1:
        notes.append(f"Coefficients not 0: {np.count_nonzero(fit.coef):,} of {len(fit.coef):,}.")
    notes += aliasing_notes(fit) + _statistics(fit, record)
    return Summary(_heading(fit, record), Table(columns, notes))
