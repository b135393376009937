"""Odds ratios: of single coefficients, and between any two settings of the variables."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.arguments import real_or_nan
from cylogit.data import Factor, Numeric
from cylogit.data.columns import listing
from cylogit.data.design import encode
from cylogit.data.frames import Frame, read_column
from cylogit.data.schema import Schema
from cylogit.data.terms import lay_out
from cylogit.errors import InputError
from cylogit.inference.distributions import critical_value, normal_p_values
from cylogit.inference.summary import aliasing_notes, method_note, reference_notes
from cylogit.inference.table import Table, labels

if TYPE_CHECKING:
    from collections.abc import Sequence

    from cylogit._core import Floats
    from cylogit.data import Term
    from cylogit.data.terms import Part
    from cylogit.inference.fit import Fit


def _ratio_table(
    terms: Sequence[str], log_ratios: Floats, bounds: Floats, p_values: Floats, notes: list[str]
) -> Table:
    with np.errstate(over="ignore"):
        ratios, (lower, upper) = np.exp(log_ratios), np.exp(np.sort(bounds, axis=1)).T
    columns = {"odds_ratio": ratios, "lower": lower, "upper": upper, "p_value": p_values}
    return Table({"term": labels(terms), **columns}, notes)


def odds_ratios(fit: Fit, level: float, method: str, per: Mapping[str, float] | None) -> Table:
    """The table of Fit.odds_ratios."""
    schema, record = fit.schema, fit._record
    units = _read_units(schema, {} if per is None else per)
    shown = np.array([j for term in schema.terms if not term.is_basis for j in term.columns], int)
    at = shown + record.has_intercept
    bounds = fit.conf_int(level=level, method=method)[at] * units[shown, None]
    log_ratios = np.where(record.aliased, np.nan, fit.params)[at] * units[shown]
    notes = [
        method_note(record, method, level),
        *(f"{name} is per {size:g} units." for name, size in (per or {}).items()),
        *reference_notes(schema),
        *_reading_notes(schema),
        *aliasing_notes(fit),
    ]
    terms = [schema.names[j] for j in shown.tolist()]
    return _ratio_table(terms, log_ratios, bounds, fit._p_values(method)[at], notes)


def _read_units(schema: Schema, per: Mapping[str, float]) -> Floats:
    """The size of each column's step. A product of numbers takes the step of each."""
    if not isinstance(per, Mapping):
        raise InputError(f'per must map names to steps, as in {{"age": 10}}, not {per!r}.')
    units = np.ones(schema.n_columns)
    numeric: dict[str, list[int]] = {}
    for term in schema.terms if per else ():
        for part in term.parts:
            if isinstance(part, Numeric) and not term.is_basis:
                numeric.setdefault(part.name, []).extend(term.columns)
    for name, size in per.items():
        if name not in numeric:
            raise InputError(
                f"per names {name!r}, which is not one of the numeric terms "
                f"({listing(numeric) or 'there are none'}). Use contrast() for factors, splines "
                "and variables inside a transform."
            )
        if not 0 < abs(real_or_nan(size)) < math.inf:
            raise InputError(f"per[{name!r}] must be a finite number other than 0, not {size!r}.")
        units[numeric[name]] *= float(size)
    return units


def _baseline(part: Part) -> str:
    if not isinstance(part, Factor):
        return f"{part.name} = 0"
    return f"the mean over {part.name}" if part.contrasts else f"{part.name} = {part.reference}"


def _narrow_block_notes(term: Term) -> list[str]:
    """An interaction without its main effects brings one along, as a:b brings b's."""
    notes = []
    for block in term.blocks:
        own = [part.name for part in block]
        if own and (others := [part for part in term.parts if part.name not in own]):
            where = " and ".join(map(_baseline, others))
            notes.append(f"Because of an interaction, {':'.join(own)} holds only at {where}.")
    return list(dict.fromkeys(notes))


def _reading_notes(schema: Schema) -> list[str]:
    """Say which rows are not the plain odds ratio that they look like."""
    if schema.is_plain:
        return []
    notes = []
    interactions = [term for term in schema.terms if term.is_interaction]
    for term in schema.terms:
        own = {part.name for part in term.parts}
        wider = [other for other in interactions if own < {part.name for part in other.parts}]
        others = [part for other in wider for part in other.parts if part.name not in own]
        if term.is_basis:
            notes.append(f"{term.label} is a basis, and is left out.")
        elif others:
            where = " and ".join(dict.fromkeys(map(_baseline, others)))
            notes.append(f"Because of an interaction, {term.label} holds only at {where}.")
        if not term.is_basis:
            notes += _narrow_block_notes(term)
    if any(all(factor.reduced for factor in term.factors) for term in interactions):
        notes.append("The row of an interaction is a ratio of odds ratios.")
    alone = [term for term in schema.terms if not term.is_interaction]
    for variable in schema.variables:
        terms = [term.label for term in alone if variable in term.variables]
        if len(terms) > 1:
            notes.append(f"{' and '.join(terms)} cannot change one at a time.")
    if notes:
        notes.append("contrast() gives the odds ratio between any two settings.")
    for term in alone:
        if any(not factor.reduced for factor in term.factors):
            notes.append(f"With no intercept, the rows of {term.label} are odds, not ratios.")
    return notes


def contrast(fit: Fit, values: Any, versus: Any, at: Any, level: float) -> Table:
    """The table of Fit.contrast."""
    z, root, schema = critical_value(level), fit._root(), fit.schema
    values, versus = (
        read_setting(schema, values, "values"),
        read_setting(schema, versus, "versus"),
    )
    at = read_setting(schema, {} if at is None else at, "at")
    if not values or values.keys() != versus.keys():
        raise InputError(
            'both sides of a contrast must set the same variables, as in {"age": 30} and '
            f'versus={{"age": 20}}, but they set [{listing(values)}] and [{listing(versus)}].'
        )
    if both := values.keys() & at.keys():
        raise InputError(f"{listing(sorted(both))} is compared, so it cannot also be fixed by at=.")
    terms = [term for term in schema.terms if not values.keys().isdisjoint(term.variables)]
    sides = {name: [values[name], versus[name]] for name in values}
    first, second = _columns_at(terms, sides | {name: [value] * 2 for name, value in at.items()})
    difference = np.zeros(len(root))
    difference[[j + fit._record.has_intercept for t in terms for j in t.columns]] = first - second
    if len(lost := np.flatnonzero(fit.aliased & (difference != 0))):
        raise InputError(
            f"this contrast needs the coefficient of {listing(fit.names[j] for j in lost)}, which "
            "is aliased: the data cannot tell it from the others. Simplify the model."
        )
    estimate = np.array([difference @ fit.params])
    error = np.linalg.norm(difference @ root)
    p_value = normal_p_values(estimate / error) if error else np.ones(1)
    label = f"{_describe(values)} vs {_describe(versus)}" + (f" at {_describe(at)}" if at else "")
    bounds = estimate[:, None] + np.array([-z, z]) * error
    return _ratio_table(
        [label], estimate, bounds, p_value, [method_note(fit._record, "wald", level)]
    )


def read_setting(schema: Schema, setting: Any, what: str) -> dict[str, Any]:
    """A checked mapping from some of a model's variables to one value each."""
    if not isinstance(setting, Mapping):
        raise InputError(f'{what} must map variables to values, as in {{"age": 30}}.')
    for name, value in setting.items():
        if name not in schema.variables:
            raise InputError(
                f"{what} names {name!r}, but the model's variables are {listing(schema.variables)}."
            )
        if not np.isscalar(value):
            raise InputError(f"{what} must give {name!r} one value, not {value!r}.")
        if name in schema.factors and value not in (levels := schema.factors[name].levels):
            raise InputError(f"{name!r} has no level {value!r}; it has {listing(levels)}.")
    return dict(setting)


def _columns_at(terms: list[Term], sides: dict[str, list[Any]]) -> Floats:
    """The columns of these terms on the two sides. All other terms cancel, and need no values."""
    part = Schema.from_terms(lay_out([(term.label, term.blocks) for term in terms]))
    if unset := [name for name in part.variables if name not in sides]:
        raise InputError(
            f"this odds ratio depends on {listing(unset)}, through an interaction or a shared "
            f"term. Fix each with at=, as in at={{{unset[0]!r}: ...}}."
        )
    frame = Frame(list(sides), 2, list(sides.values()).__getitem__, read_column)
    columns = encode(part, frame, "raise").matrix.take(np.arange(2, dtype=np.intp))
    if not np.isfinite(columns).all():
        name = part.names[np.flatnonzero(~np.isfinite(columns).all(axis=0))[0]]
        raise InputError(f"{name!r} is NaN or infinite at these values. Choose others.")
    return columns


def _describe(setting: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={value}" for name, value in setting.items())
