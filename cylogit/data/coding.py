"""Choosing the columns of factors: their levels, their reference, and when to leave it out."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cylogit.data.columns import Level, Mask, as_level, listing
from cylogit.data.expressions import Expression, evaluate_coded
from cylogit.data.frames import Frame
from cylogit.data.levels import as_written, sort_levels
from cylogit.data.schema import Schema
from cylogit.data.terms import MAX_COLUMNS, Basis, Block, Cells, Factor, Numeric, Part, lay_out
from cylogit.errors import InputError


class Levels(NamedTuple):
    """A factor before it is coded: the levels seen, and their declared order if there is one.

    `contrasts` is a formulaic Contrasts other than treatment coding.
    """

    name: str
    expression: Expression
    seen: frozenset[Level]
    order: tuple[Level, ...] = ()
    reference: Level | None = None
    contrasts: Any = None


class FullBasis(NamedTuple):
    """A basis whose columns sum to 1, so that beside an intercept it loses its first."""

    name: str
    basis: Basis


class Several(NamedTuple):
    """The columns of Python code that gives more than one."""

    name: str
    columns: tuple[Numeric, ...]


Draft: TypeAlias = Numeric | Basis | Levels | FullBasis | Several
# The terms of a model before coding: each label with the parts that it multiplies.
Outline: TypeAlias = dict[str, tuple[Draft, ...]]
# Which parts of a term a block holds, in order, and whether each is reduced.
_Scope: TypeAlias = dict[str, bool]


def find_levels(name: str, expression: Expression, frame: Frame, keep: Mask | None) -> Levels:
    """The levels of a factor in the kept rows."""
    column = evaluate_coded(expression, frame)
    seen = frozenset(map(as_written, column.observed(keep)))
    return Levels(name, expression, seen, tuple(map(as_written, column.order())))


def _sort(factor: Levels) -> tuple[Level, ...]:
    declared = [level for level in factor.order if level in factor.seen]
    others = factor.seen.difference(declared)
    return (*declared, *sort_levels(others))


def _code_factor(factor: Levels, reduced: bool) -> Factor:
    levels = _sort(factor)
    if not levels:
        raise InputError(f"{factor.name!r} has only missing values. Leave it out of the model.")
    if factor.reference is not None and factor.reference not in factor.seen:
        raise InputError(
            f"the reference {factor.reference!r} is not among the levels of {factor.name!r} in the "
            f"rows fitted: {listing(levels)}."
        )
    reference = levels[0 if factor.reference is None else levels.index(factor.reference)]
    coded = Factor(factor.name, factor.expression, levels, reference, reduced)
    if factor.contrasts is None or not reduced or len(levels) == 1:
        return coded
    try:
        matrix = factor.contrasts.get_coding_matrix(list(levels), reduced_rank=True)
        pattern = factor.contrasts.get_factor_format(list(levels), reduced_rank=True)
    except ValueError as error:
        raise InputError(f"the contrasts of {factor.name!r} do not fit it: {error}") from error
    labels = tuple(pattern.format(name="", field=field)[1:-1] for field in matrix.columns)
    contrasts = tuple(map(tuple, np.asarray(matrix, np.float64).T.tolist()))
    return coded._replace(labels=labels, contrasts=contrasts)


def _code(draft: Draft, reduced: bool) -> tuple[Part, ...]:
    """The parts that a draft stands for, each in a block of its own."""
    if isinstance(draft, Levels):
        return (_code_factor(draft, reduced),)
    if isinstance(draft, FullBasis):
        labels, coefficients = draft.basis.labels[reduced:], draft.basis.coefficients[reduced:]
        return (draft.basis._replace(labels=labels, coefficients=coefficients),)
    return draft.columns if isinstance(draft, Several) else (draft,)


def expressions_in(outline: Outline) -> list[Expression]:
    """The distinct expressions that the terms are made of."""
    drafts = [draft for parts in outline.values() for draft in parts]
    parts = [p for d in drafts for p in ((d,) if isinstance(d, Levels) else _code(d, False))]
    return list(dict.fromkeys(p.expression for p in parts if not isinstance(p, Cells)))


def _absorb(scopes: list[_Scope]) -> list[_Scope]:
    """Merge blocks by the rule that A and A x (reduced f) together span A x (full f)."""
    merged: list[_Scope] = []
    for scope in sorted(scopes, key=len):
        for other in merged:
            extra = [name for name in scope if name not in other]
            if other.items() <= scope.items() and len(extra) == 1 and scope[extra[0]]:
                merged.remove(other)
                merged = _absorb([*merged, {**scope, extra[0]: False}])
                break
        else:
            merged.append(scope)
    return merged


def _scopes(parts: Sequence[Draft], spanned: set[frozenset[str]]) -> list[_Scope]:
    """The blocks that span what a term adds to the earlier ones, in formulaic's order.

    A factor spans the constant and its reduced columns, so a term spans one subspace for each
    subset of its factors. `spanned` holds the subspaces that earlier terms cover.
    """
    choices = [
        [(part.name, True), None] if isinstance(part, Levels | FullBasis) else [(part.name, False)]
        for part in parts
    ]
    subspaces = [dict(filter(None, choice)) for choice in product(*choices)]
    fresh = [scope for scope in subspaces if frozenset(scope) not in spanned]
    spanned.update(map(frozenset, fresh))
    return _absorb(fresh)


def _set_references(outline: Outline, reference: Any, named: bool) -> Outline:
    if not isinstance(reference, Mapping):
        raise InputError('reference must map factors to levels, as in {"race": "white"}.')
    wanted = {
        f"x{key}" if not named and not isinstance(key, str) else str(key): level
        for key, level in reference.items()
    }
    unused = set(wanted)

    def with_reference(part: Draft) -> Draft:
        if isinstance(part, Levels):
            variable = part.expression[1] if part.expression[0] == "column" else part.name
            for key in wanted.keys() & {variable, part.name}:
                unused.discard(key)
                return part._replace(reference=as_level(wanted[key], "reference"))
        return part

    outline = {label: tuple(map(with_reference, parts)) for label, parts in outline.items()}
    if unused:
        raise InputError(
            f"reference names {listing(sorted(unused))}, which is not a factor of the model. "
            "Check the name, or list a numeric column in categorical=."
        )
    return outline


def code_terms(
    outline: Outline, named: bool, intercept: bool, penalised: bool, reference: Any
) -> Schema:
    """The schema of an outline. Unless penalised, it has no structurally redundant column."""
    if reference is not None:
        outline = _set_references(outline, reference, named)
    spanned: set[frozenset[str]] = {frozenset()} if intercept else set()
    labelled: list[tuple[str, tuple[Block, ...]]] = []
    for label, parts in outline.items():
        if len(parts) == 1 and isinstance(parts[0], Numeric):  # The commonest term, at once.
            labelled.append((label, ((parts[0],),)))
            spanned.add(frozenset([label]))
            continue
        drafts = {part.name: part for part in parts}
        if len(parts) > 12:
            raise InputError(f"the term {label!r} multiplies more than 12 variables.")
        scopes = [dict.fromkeys(drafts, False)] if penalised else _scopes(parts, spanned)
        blocks = tuple(
            block
            for scope in scopes
            for block in product(*(_code(drafts[name], reduced) for name, reduced in scope.items()))
        )
        labelled.append((label, blocks))
    terms = lay_out(labelled)
    if terms and terms[-1].columns.stop > MAX_COLUMNS:
        widest = max(terms, key=lambda term: term.columns.stop - term.columns.start)
        raise InputError(
            f"the model would have more than {MAX_COLUMNS:,} columns, most of them from "
            f"{widest.label!r}. Merge levels, or leave that term out."
        )
    return Schema.from_terms(terms, named)
