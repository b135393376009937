"""Tables of mean probabilities, and of the effects of variables on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit.arguments import check_choice
from cylogit.data.columns import UnusableTimeError, listing
from cylogit.data.expressions import variables_in
from cylogit.errors import InputError
from cylogit.inference import notes
from cylogit.inference.averages import Average, Population, Scenario
from cylogit.inference.distributions import critical_value
from cylogit.inference.groups import read_subgroups
from cylogit.inference.levels import two_valued
from cylogit.inference.ratios import columns_by_variable
from cylogit.inference.settings import Setting, read_grid, require_room, setting_columns
from cylogit.table import Table, beside, labels, repeated

if TYPE_CHECKING:
    from collections.abc import Iterator

    from numpy.typing import NDArray

    from cylogit.data import Schema
    from cylogit.inference.state import FitState

_SCALES = {
    "difference": "Mean change in probability, per unit of a number or from the reference.",
    "ratio": "Ratio of mean probabilities, for 1 more of a number or against the reference.",
    "odds_ratio": "Odds ratio of mean probabilities, for 1 more of a number or against the "
    "reference.",
}
_NO_DERIVATIVE = "the probability has no derivative in this variable"
_NOT_ROW_WISE = "its term may depend on other rows, so it cannot be computed at other values"
_SATURATED = "a mean probability is too near 0 or 1 for a ratio; rescale the variable"
_NO_STEP = "the variable cannot be raised by 1"


class _Effect(NamedTuple):
    """The effect of a level or a variable, or of several variables along a first axis.

    A ratio is held as its logarithm.
    """

    variables: list[str]
    level: str | None
    reference: str | None
    average: Average
    reason: str = notes.NOT_ESTIMABLE


class _Request:
    """What `margins` and `marginal_effects` share: the settings, the groups and the table."""

    def __init__(self, fit: FitState, what: str, at: Any, by: Any, level: float) -> None:
        fit._link.require_probability()
        self.fit, self.level, self.wald = fit, level, fit._wald()
        critical_value(level)
        self.grid, self.rows = read_grid(fit.schema, at), fit._rows(what)
        groups, self.keys = read_subgroups(by, self.rows)
        if both := self.keys.keys() & self.grid[0].keys():
            raise InputError(f"{listing(sorted(both))} cannot be in both at= and by=.", option="by")
        n_groups = max(map(len, self.keys.values()), default=1)
        self.population = Population(self.rows, groups, n_groups)

    def scenarios(self, n_averages: int = 1) -> Iterator[tuple[Setting, Scenario]]:
        """Each setting of `at`, if there is room for this many averages at each."""
        n_results = len(self.grid) * len(self.rows.response.classes) * self.population.n_groups
        require_room(n_results * n_averages, self.rows.layout.n_params)
        return ((setting, Scenario(self.fit, self.population, setting)) for setting in self.grid)

    def keys_of(self, settings: list[Setting]) -> dict[str, NDArray[Any]]:
        """The columns that tell the rows apart, for an Average at each of these settings."""
        classes, n_groups = self.rows.response.classes, self.population.n_groups
        fixed = setting_columns(self.fit.schema, settings) if settings and settings[0] else {}
        keys = {name: column.repeat(len(classes) * n_groups) for name, column in fixed.items()}
        keys |= {
            name: np.tile(own, len(settings) * len(classes)) for name, own in self.keys.items()
        }
        keys = beside(keys, _RESULT_COLUMNS)
        if len(classes) > 1:
            names = labels([self.fit.classes[c] for c in classes])
            keys["class"] = np.tile(names.repeat(n_groups), len(settings))
        return keys

    def results(self, averages: list[Average]) -> dict[str, NDArray[Any]]:
        """The estimates with their errors and intervals, a row for each class and group."""
        estimates, gradients = (
            np.concatenate([average[k] for average in averages] or [np.empty(0)], axis=None)
            for k in (0, 1)
        )
        gradients = gradients.reshape(-1, self.rows.layout.n_params)
        errors = self.wald.errors(gradients)
        lower, upper = self.wald.bounds(estimates, errors, self.level).T
        return {"estimate": estimates, "std_error": errors, "lower": lower, "upper": upper}

    def table(
        self,
        printed: dict[str, NDArray[Any]],
        unprinted: dict[str, NDArray[Any]],
        reasons: list[str | None],
        lines: list[str],
    ) -> Table:
        record = self.fit._record
        interval = notes.interval_name(record, "wald", self.level)
        unprinted = unprinted | {"interval": repeated(interval, len(reasons))}
        unprinted["note"] = labels(reasons)
        lines = [lines[0], notes.method_note(record, "wald", self.level), *lines[1:]]
        lines += notes.gap_notes(reasons) + notes.aliasing_notes(self.fit)
        return Table(printed | unprinted, lines, list(unprinted))


_RESULT_COLUMNS = (
    *("variable", "level", "class", "estimate", "std_error", "lower", "upper", "p_value"),
    *("reference", "scale", "interval", "note"),
)


def margins(fit: FitState, at: Any, by: Any, level: float) -> Table:
    """The table of Fit.margins."""
    request = _Request(fit, "margins", at, by, level)
    results = request.results([scenario.mean for _, scenario in request.scenarios()])
    reasons = notes.gap_reasons(results["estimate"], results["std_error"])
    heading = "Mean probability over the rows fitted"
    heading += f", with {' and '.join(request.grid[0])} set in each." if request.grid[0] else "."
    return request.table(request.keys_of(request.grid) | results, {}, reasons, [heading])


def marginal_effects(
    fit: FitState, at: Any, by: Any, scale: str, variables: Any, level: float
) -> Table:
    """The table of Fit.marginal_effects."""
    check_choice(scale, "scale", tuple(_SCALES))
    request = _Request(fit, "marginal_effects", at, by, level)
    columns = _read_variables(fit.schema, variables)
    binary = two_valued(request.rows.sample, list(columns))
    frozen = _frozen_variables(fit.schema)
    factors = fit.schema.factors
    discrete = binary | factors.keys()
    n_averages = len(columns) + sum(len(factors[name].levels) for name in columns.keys() & factors)
    effects: list[_Effect] = []
    settings: list[Setting] = []
    for setting, scenario in request.scenarios(n_averages):
        free = list(columns) if scale == "difference" else []
        free = [name for name in free if scenario.free_column(name) is not None]
        plain = [name for name in free if name not in discrete]
        found = [_Effect(plain, None, None, scenario.plain_slopes(plain))] if plain else []
        indicators = [name for name in free if name in binary]
        if indicators and (changes := scenario.plain_changes(indicators)) is not None:
            found.append(_Effect(indicators, "1", "0", changes))
            plain = plain + indicators
        for name in sorted(columns.keys() - plain):
            if name in frozen:
                found.append(_Effect([name], None, None, scenario.undefined(), _NOT_ROW_WISE))
            elif name not in discrete:
                found.append(_numeric_effect(scenario, name, columns[name], scale))
            elif name not in setting:  # It cannot both be fixed and change.
                found += _changes(scenario, name, scale)
        effects += found if len(found) < 2 else _in_order(found, list(columns))
        settings += [setting] * sum(len(effect.variables) for effect in found)

    size = len(request.rows.response.classes) * request.population.n_groups
    variable = labels([name for effect in effects for name in effect.variables]).repeat(size)
    fields = labels([(e.level, e.reference, e.reason) for e in effects]).reshape(-1, 3)
    levels, references, why = fields.repeat([size * len(e.variables) for e in effects], axis=0).T
    results = request.results([effect.average for effect in effects])
    estimates, errors = results["estimate"], results["std_error"]
    results["p_value"] = request.wald.p_values(estimates, errors)
    reasons = notes.gap_reasons(estimates, errors)
    for i in np.isnan(estimates).nonzero()[0]:
        reasons[i] = why[i]
    lines = [_SCALES[scale], *notes.reference_notes(fit.schema)]
    if binary:
        lines.append(f"From 0 to 1: {listing(name for name in columns if name in binary)}.")
    if scale != "difference":
        with np.errstate(over="ignore"):
            results |= {name: np.exp(results[name]) for name in ("estimate", "lower", "upper")}
        results["std_error"] = errors * results["estimate"]
        lines.append("Intervals and p-values are found on the log scale.")
    printed = {"variable": variable, "level": levels} | request.keys_of(settings) | results
    unprinted = {"reference": references, "scale": repeated(scale, len(reasons))}
    return request.table(printed, unprinted, reasons, lines)


def _in_order(effects: list[_Effect], names: list[str]) -> list[_Effect]:
    """The effects one variable at a time, in the order of these names."""
    singles = [effect for effect in effects if len(effect.variables) == 1]
    for effect in effects:
        if len(effect.variables) > 1:
            averages = zip(effect.variables, map(Average, *effect.average), strict=True)
            singles += [
                effect._replace(variables=[name], average=average) for name, average in averages
            ]
    places = {name: place for place, name in enumerate(names)}
    return sorted(singles, key=lambda effect: places[effect.variables[0]])


def _read_variables(schema: Schema, variables: Any) -> dict[str, list[int]]:
    """The columns of each variable that was asked for."""
    columns = columns_by_variable(schema)
    if variables is None:
        return columns
    names = (
        list(variables)
        if np.iterable(variables) and not isinstance(variables, str)
        else [variables]
    )
    for name in names:
        if not isinstance(name, str) or name not in columns:
            raise InputError(
                f"variables names {name!r}, but the model's are {listing(columns)}.",
                option="variables",
            )
    return {name: columns[name] for name in names}


def _compare(before: Average, after: Average, scale: str) -> tuple[Average, str]:
    """The difference of two means, of their logarithms or of their log-odds, and why any is NaN."""
    sides, reason = [], notes.NOT_ESTIMABLE
    for p, gradients in (before, after):
        if scale == "difference":
            sides.append(Average(p, gradients))
            continue
        q = 1 - p if scale == "odds_ratio" else np.ones_like(p)
        if (has_no_digits := (p < 1e-290) | (q < 1e-9)).any():
            p, reason = np.where(has_no_digits, np.nan, p), _SATURATED
        sides.append(Average(np.log(p / q), gradients / (p * q)[..., None]))
    return Average(*map(np.subtract, sides[1], sides[0])), reason


def _changes(scenario: Scenario, name: str, scale: str) -> list[_Effect]:
    """The effect of each level of a factor, or of 1 against 0."""
    factor = scenario.fit.schema.factors.get(name)
    if factor is None:
        scenario.rows.require_unchanged(name)
    reference = 0 if factor is None else factor.reference
    levels = [1] if factor is None else [level for level in factor.levels if level != reference]
    base, *means = scenario.means_with(name, [reference, *levels])
    return [
        _Effect([name], str(level), str(reference), *_compare(base, mean, scale))
        for level, mean in zip(levels, means, strict=True)
    ]


def _frozen_variables(schema: Schema) -> set[str]:
    """The variables of the terms that hold Python code which cannot be run on other values."""
    return {
        name
        for term in (() if schema.is_plain else schema.terms)
        if any(
            p.expression[0] == "python" and not p.expression[1].code.row_wise for p in term.parts
        )
        for name in term.variables
    }


def _makes_levels(schema: Schema, name: str) -> bool:
    """Whether levels are computed from this variable, so that it cannot be moved a little."""
    factors = () if schema.is_plain else (f for term in schema.terms for f in term.factors)
    return any(
        f.expression[0] in ("python", "hash") and name in variables_in(f.expression)
        for f in factors
    )


def _numeric_effect(scenario: Scenario, name: str, columns: list[int], scale: str) -> _Effect:
    """The mean derivative, or for a ratio the step from x to x + 1."""
    average = None
    try:
        if not _makes_levels(scenario.fit.schema, name):
            scenario.rows.require_unchanged(name)
            if scale == "difference":
                average = scenario.slope(name, columns)
            elif (x := scenario.values(name)).dtype != object:
                (raised,) = scenario.means_with(name, [x + 1])
                return _Effect([name], None, None, *_compare(scenario.mean, raised, scale))
    except UnusableTimeError:
        pass
    if average is None:
        reason = _NO_DERIVATIVE if scale == "difference" else _NO_STEP
        return _Effect([name], None, None, scenario.undefined(), reason)
    return _Effect([name], None, None, average)
