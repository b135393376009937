"""Odds ratios, as a forest plot or as a curve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from matplotlib import ticker

from cylogit.errors import InputError
from cylogit.inference import Fit, Table
from cylogit.plot.drawing import GUIDE, add_footnote, add_legend, new_axes, wrap_notes

if TYPE_CHECKING:
    from collections.abc import Mapping

    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_FEWEST_CURVE_POINTS = 3


def odds_ratios(
    fit: Fit | Table,
    *,
    level: float | None = None,
    method: Literal["wald", "profile"] | None = None,
    per: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw odds ratios and their intervals on a log axis, with the table's units and notes.

    Parameters
    ----------
    fit : Fit or Table
        A fit, or a table from `odds_ratios` or `contrast`. A contrast over three or more values
        of a number is drawn as a curve, and all else as a forest plot.
    level, method, per
        As in `Fit.odds_ratios`. A table has its own already.
    ax : matplotlib.axes.Axes, optional

    Returns
    -------
    matplotlib.axes.Axes

    Raises
    ------
    InputError
        If there are no odds ratios, or an interval is too long to draw.

    Examples
    --------
    >>> from cylogit import plot
    >>> fit = cl.fit({"age": [20, 30, 40]}, [2, 5, 9], trials=[10] * 3)
    >>> plot.odds_ratios(fit.contrast({"age": range(20, 41)}, versus={"age": 30})).get_xlabel()
    'age'
    """
    table = fit
    if isinstance(fit, Fit):
        table = fit.odds_ratios(level=0.95 if level is None else level, method=method, per=per)
    if not isinstance(table, Table) or "odds_ratio" not in table.columns:
        raise InputError(
            "odds_ratios draws a Fit, or a Table from its odds_ratios() or contrast()."
        )
    if not len(table):
        raise InputError("this fit has no odds ratios to draw. Draw a spline with s_curve.")
    bounds = np.clip([table["lower"], table["upper"]], 1e-300, 1e300)
    if (beyond := (np.abs(np.log10(bounds)) > 100).any(axis=0)).any():
        raise InputError(
            f"the interval of {table['term'][beyond][0]!r} passes 1e100 or 1e-100, too far to "
            "draw. Choose a smaller step for it with per=."
        )
    # A contrast's last columns are the variables that change from row to row.
    varying = table.columns[table.columns.index("note") + 1 :] if "note" in table.columns else ()
    for name in varying:
        if table[name].dtype != object and len(np.unique(table[name])) >= _FEWEST_CURVE_POINTS:
            return _draw_curves(ax, table, name, [other for other in varying if other != name])
    return _draw_forest(ax, table)


def _column(table: Table, name: str, default: Any = None) -> list[Any]:
    """A column that a table made by hand may lack."""
    return table[name].tolist() if name in table.columns else [default] * len(table)


def _interval_note(table: Table, mark: str) -> list[str]:
    interval = _column(table, "interval")[0]
    return [f"{mark}: {interval}."] if interval else []


def _draw_forest(ax: Axes | None, table: Table) -> Axes:
    notes = [note for note in dict.fromkeys(_column(table, "note")) if note]
    marks = {note: f"[{k}]" for k, note in enumerate(notes, 1)}
    names = []
    fields = (_column(table, name) for name in ("term", "class", "reference", "note"))
    for term, outcome, reference, note, step in zip(*fields, _column(table, "per", 1), strict=True):
        name = f"{term}" if outcome is None else f"{outcome} ~ {term}"
        name += f" (per {step:g})" if step != 1 else ""
        name += f" vs {reference}" if reference else ""
        names.append(f"{name} {marks[note]}" if note else name)
    against = [note for note in table.notes if note.startswith(("Each class", "Odds are of"))]
    lines = wrap_notes(
        [*_interval_note(table, "Bars"), *against, *(f"{marks[note]} {note}" for note in notes)]
    )
    places = np.arange(len(table))

    width = 4.6 + min(0.075 * max(map(len, names)), 5)
    ax = new_axes(ax, width, 1.1 + 0.32 * len(table) + 0.15 * len(lines))
    ax.set_xscale("log")
    (dots,) = ax.plot(table["odds_ratio"], places, "o", zorder=3)
    ax.hlines(places, table["lower"], table["upper"], color=dots.get_color(), linewidth=2)
    ax.axvline(1, **GUIDE)
    ax.set_yticks(places, names, parse_math=False)
    ax.set_ylim(len(table) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    _tick_ratios(ax.xaxis)
    ax.set_xlabel("Odds ratio")
    add_footnote(ax, lines)
    return ax


def _draw_curves(ax: Axes | None, table: Table, along: str, others: list[str]) -> Axes:
    others += ["class"] if "class" in table.columns else []
    names = np.array([", ".join(f"{n} = {table[n][i]}" for n in others) for i in range(len(table))])
    ax = new_axes(ax, 6, 4.2)
    ax.set_yscale("log")
    for name in dict.fromkeys(names.tolist()):
        rows = np.flatnonzero(names == name)
        rows = rows[np.argsort(table[along][rows])]
        x, ratios, lower, upper = (table[c][rows] for c in (along, "odds_ratio", "lower", "upper"))
        (line,) = ax.plot(x, ratios, linewidth=2, label=name)
        ax.fill_between(x, lower, upper, color=line.get_color(), alpha=0.2, linewidth=0)
    ax.axhline(1, **GUIDE)
    _tick_ratios(ax.yaxis)
    ax.set_xlabel(along, parse_math=False)
    ax.set_ylabel("Odds ratio")
    if others:
        add_legend(ax)
    shared = [note for note in table.notes if not note.startswith("lower, upper")]
    add_footnote(ax, wrap_notes([*_interval_note(table, "Band"), *shared]))
    return ax


def _tick_ratios(axis: Axis) -> None:
    """A handful of round ratios, however many decades the axis spans."""
    low, high = axis.get_view_interval()
    decades = np.log10(high / low)
    multiples = (1, 1.5, 2, 3, 5, 7) if decades < 1.2 else (1, 2, 5) if decades < 3 else (1,)
    axis.set_major_locator(
        ticker.MaxNLocator(6, steps=(1, 2, 5, 10))
        if decades < 0.5
        else ticker.LogLocator(subs=multiples, numticks=9)
    )
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(ticker.NullLocator())
