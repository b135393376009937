"""Figures of a fit. Each function draws on `ax`, or on new axes, and returns the axes."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.data.columns import as_coded, from_array, listing
from cylogit.errors import InputError
from cylogit.extras import needs_extra
from cylogit.inference import Evaluation, Fit, Table, evaluate
from cylogit.inference.evaluation import group_rates, pool_ties
from cylogit.inference.ratios import read_setting
from cylogit.inference.rows import FittedRows, kept
from cylogit.inference.table import format_number
from cylogit.path import PenaltyPath

with needs_extra("plot"):
    from matplotlib import ticker

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.lines import Line2D

    from cylogit._core import Floats
    from cylogit.model import Model

__all__ = ["calibration", "odds_ratios", "path", "s_curve"]

_CURVE_POINTS = 200
_MOST_SETTINGS_NAMED = 4
_MOST_CURVES = 200
_MOST_CURVES_NAMED = 8
_GUIDE: dict[str, Any] = {"color": "0.5", "linestyle": "--", "linewidth": 1, "zorder": 1}


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _draw_rates(ax: Axes, x: Floats, rates: Floats, counts: Floats) -> None:
    """Observed rates, as dots whose area grows with their count."""
    sizes = 8 + 32 * counts / counts.max()
    ax.scatter(x, rates, sizes, color="0.15", linewidths=0, zorder=3, label="Observed")


def s_curve(
    fit: Fit,
    variable: str | None = None,
    *,
    at: Mapping[str, Any] | None = None,
    level: float = 0.95,
    bins: int = 12,
    ax: Axes | None = None,
) -> Axes:
    """The fitted probability along a numeric variable, with its band, over the observed rates.

    `variable` may be left out if there is only one. For the curve, the others are held where `at`
    says, or else at their median or commonest level. The dots are the rates of all the rows, in
    up to `bins` groups. A fit without standard errors has no band.
    """
    if not isinstance(fit, Fit):
        raise InputError(f"s_curve draws a Fit over its data, not a {type(fit).__name__}.")
    schema = fit.schema
    numeric = [name for name in schema.variables if name not in schema.factors]
    if variable is None and len(numeric) == 1:
        variable = numeric[0]
    if variable is None or variable not in numeric:
        raise InputError(
            f"s_curve needs one of the numeric variables ({listing(numeric) or 'there are none'}), "
            f"but was given {variable!r}."
        )
    given = read_setting(schema, {} if at is None else at, "at")
    if variable in given:
        raise InputError(f"{variable!r} runs along the curve, so it cannot also be fixed by at=.")
    rows = fit._rows("s_curve")
    successes, trials, weights = rows.counts
    events, others = successes * weights, (trials - successes) * weights
    x = kept(rows.outcome, rows.sample.design.variable(variable))
    if x.dtype == object:
        raise InputError(f"s_curve needs a numeric variable, but {variable!r} holds categories.")
    rows.require_unchanged(variable)
    counts, centres, rates = group_rates(*pool_ties(x, events, others), bins)

    held = {
        name: given[name] if name in given else _typical(rows, name, events + others)
        for name in schema.variables
        if name != variable
    }
    grid = np.linspace(x.min(), x.max(), _CURVE_POINTS)
    settings = {name: [value] * len(grid) for name, value in held.items()} | {variable: grid}
    offset = None
    if rows.outcome.offset is not None:
        offset = _median(kept(rows.outcome, rows.outcome.offset), events + others)
    has_band = fit._record.obstacle is None
    band = fit.probability_interval(settings, level=level, offset=offset) if has_band else None

    ax = _axes(ax, 6, 4)
    (line,) = ax.plot(grid, fit.probability(settings, offset=offset), linewidth=2, label="Fitted")
    if band is not None:
        label = f"{100 * level:.10g}% interval"
        ax.fill_between(grid, *band.T, color=line.get_color(), alpha=0.2, linewidth=0, label=label)
    _draw_rates(ax, centres, rates, counts)
    record = fit._record
    event = record.outcome if record.grouped else f"{record.outcome} = {fit.labels[1]}"
    ax.set_xlabel(variable, parse_math=False)
    ax.set_ylabel(f"Probability of {event}", parse_math=False)
    ax.set_title(_held_note(held, given), fontsize="medium", parse_math=False)
    ax.legend(frameon=False)
    return ax


def _median(values: Floats, sizes: Floats) -> float:
    order = np.argsort(values)
    reached = np.cumsum(sizes[order])
    return float(values[order[np.searchsorted(reached, reached[-1] / 2)]])


def _typical(rows: FittedRows, name: str, sizes: Floats) -> Any:
    """A number's median, or a factor's commonest level."""
    design = rows.sample.design
    values = kept(rows.outcome, design.variable(name))
    if values.dtype != object and name not in design.schema.factors:
        rows.require_unchanged(name)
        return _median(values, sizes)
    column = as_coded(from_array(values, name), name)
    return column.levels[int(np.bincount(column.codes, sizes).argmax())]


def _held_note(held: dict[str, Any], given: dict[str, Any]) -> str:
    named = held if len(held) <= _MOST_SETTINGS_NAMED else given
    parts = [
        f"{name} = {value:.6g}" if isinstance(value, float) else f"{name} = {value}"
        for name, value in named.items()
    ]
    if len(named) < len(held):
        parts.append("typical values of the other variables")
    return textwrap.fill(f"Curve at {', '.join(parts)}", 50) if parts else ""


def odds_ratios(
    fit: Fit | Table,
    *,
    level: float = 0.95,
    method: str | None = None,
    per: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A forest plot, on a log axis, of Fit.odds_ratios or of a Table that it or contrast made."""
    table = fit.odds_ratios(level=level, method=method, per=per) if isinstance(fit, Fit) else fit
    if not isinstance(table, Table) or "odds_ratio" not in table.columns:
        raise InputError(
            "odds_ratios draws a Fit, or a Table from its odds_ratios() or contrast()."
        )
    if not len(table):
        raise InputError("this fit has no odds ratios to draw. Draw a spline with s_curve.")
    ratios, lower, upper = table["odds_ratio"], table["lower"], table["upper"]
    beyond = (np.abs(np.log10(np.clip([lower, upper], 1e-300, 1e300))) > 100).any(axis=0)
    if beyond.any():
        raise InputError(
            f"the interval of {table['term'][beyond][0]!r} passes 1e100 or 1e-100, too far to "
            "draw. Choose a smaller step for it with per=."
        )
    steps = {name: f"{name} (per {size:g})" for name, size in (per or {}).items()}
    names = [steps.get(term, term) for term in map(str, table["term"])]
    places = np.arange(len(table))

    ax = _axes(ax, 6, 1.1 + 0.32 * len(table))
    ax.set_xscale("log")
    (dots,) = ax.plot(ratios, places, "o", zorder=3)
    ax.hlines(places, lower, upper, color=dots.get_color(), linewidth=2)
    ax.axvline(1, **_GUIDE)
    ax.set_yticks(places, names, parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.xaxis.set_major_locator(_ratio_ticks(*ax.get_xlim()))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_locator(ticker.NullLocator())
    ax.set_xlabel(
        f"Odds ratio ({100 * level:.10g}% interval)" if table is not fit else "Odds ratio"
    )
    return ax


def _ratio_ticks(low: float, high: float) -> ticker.Locator:
    """A handful of round ratios, however many decades the axis spans."""
    decades = np.log10(high / low)
    if decades < 0.5:
        return ticker.MaxNLocator(6, steps=(1, 2, 5, 10))
    multiples = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 3 else (1,)
    return ticker.LogLocator(subs=multiples, numticks=9)


def calibration(
    model: Model | Evaluation,
    X: Any = None,
    y: Any = None,
    *,
    ax: Axes | None = None,
    **options: Any,
) -> Axes:
    """Observed against predicted rates, from the arguments of `evaluate` or from its result."""
    if isinstance(model, Evaluation):
        result = model
    elif X is None:
        raise InputError("calibration needs the rows to judge by: calibration(model, X, y).")
    else:
        result = evaluate(model, X, y, **options)
    predicted, observed = result.calibration["predicted"], result.calibration["observed"]
    top = min(1.0, 1.1 * max(predicted.max(), observed.max(), 1e-12))

    ax = _axes(ax, 4.4, 4.4)
    ax.plot([0, top], [0, top], label="Perfect calibration", **_GUIDE)
    ax.plot(predicted, observed, linewidth=1.5)
    _draw_rates(ax, predicted, observed, result.calibration["count"])
    ax.set_aspect("equal")
    ax.set_xlabel("Predicted probability")
    ax.set_ylabel("Observed rate")
    scores = f"Brier score {format_number(result.brier)}, AUC {format_number(result.auc)}"
    ax.set_title(scores, fontsize="medium")
    ax.legend(frameon=False, loc="upper left")
    return ax


def path(result: PenaltyPath, show: str = "coefficients", *, ax: Axes | None = None) -> Axes:
    """The result of `fit_path` against the penalty: its "coefficients", or its mean "loss".

    Up to 200 coefficients are drawn, those that grow largest, and the first eight are named.
    """
    if not isinstance(result, PenaltyPath):
        raise InputError(f"path draws the result of fit_path, not a {type(result).__name__}.")
    if show not in ("coefficients", "loss"):
        raise InputError(f'show must be "coefficients" or "loss", not {show!r}.')
    ax = _axes(ax, 7, 4)
    lines = _draw_losses(ax, result) if show == "loss" else _draw_coefficients(ax, result)
    if result.cv_loss is not None:
        lines.append(ax.axvline(result.best_penalty, label="Best penalty", **_GUIDE))
    ax.set_xscale("log")
    ax.xaxis.set_inverted(True)
    ax.set_xlabel("Penalty")
    if lines:
        legend = ax.legend(handles=lines, frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
        for text in legend.get_texts():
            text.set_parse_math(False)
    return ax


def _draw_coefficients(ax: Axes, result: PenaltyPath) -> list[Line2D]:
    columns = result.largest(_MOST_CURVES)
    curves, names = result.coef_of(columns), result.feature_names
    named = ax.plot(result.penalties, curves[:, :_MOST_CURVES_NAMED], linewidth=1.8, zorder=3)
    ax.plot(result.penalties, curves[:, _MOST_CURVES_NAMED:], color="0.8", linewidth=0.8)
    for line, column in zip(named, columns, strict=False):
        line.set_label(names[column])
    ax.set_ylabel("Coefficient")
    return named


def _draw_losses(ax: Axes, result: PenaltyPath) -> list[Line2D]:
    lines = ax.plot(result.penalties, result.loss, color="0.15", label="Fitted rows")
    if result.cv_loss is not None and result.cv_std_error is not None:
        lines += ax.plot(result.penalties, result.cv_loss, linewidth=2, label="Held-out rows")
        band = result.cv_loss - result.cv_std_error, result.cv_loss + result.cv_std_error
        ax.fill_between(result.penalties, *band, color=lines[1].get_color(), alpha=0.2, linewidth=0)
    ax.set_ylabel("Mean log loss")
    return lines
