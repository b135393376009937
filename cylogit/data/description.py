"""A schema as JSON data, and its strict reading. Nothing that is read is ever run as code."""

from __future__ import annotations

from itertools import pairwise
from math import isfinite
from typing import Any

from cylogit.data.columns import Level
from cylogit.data.expressions import OPERATIONS, Expression
from cylogit.data.schema import Schema, array_names
from cylogit.data.terms import (
    MAX_COLUMNS,
    MAX_WIDTH,
    Basis,
    Block,
    Factor,
    Grid,
    Numeric,
    Part,
    lay_out,
)
from cylogit.errors import InputError, ModelFileError

MAX_DEPTH = 100
MAX_PARTS = 32
_KINDS: dict[str, Any] = {"numeric": Numeric, "basis": Basis, "factor": Factor}


def describe(schema: Schema) -> dict[str, Any]:
    """The schema as dicts, lists, text and finite numbers."""
    if schema.is_plain:
        return {"columns": list(schema.variables) if schema.named else schema.n_columns}
    terms = []
    for term in schema.terms:
        blocks = [[_describe_part(part) for part in block] for block in term.blocks]
        terms.append({"label": term.label, "blocks": blocks})
        try:
            _term(terms[-1])
        except ModelFileError as error:
            raise InputError(
                f"the term {term.label!r} cannot be saved, because it needs Python code, holds "
                f"a number that is not finite, or nests more than {MAX_DEPTH} operations. "
                "Compute it as a column of the data and fit again."
            ) from error
    return {"named": schema.named, "terms": terms}


def _describe_part(part: Part) -> dict[str, Any]:
    fields = {field: _lists(value) for field, value in part._asdict().items()}
    return {"kind": type(part).__name__.lower(), **fields}


def _lists(value: Any) -> Any:
    return [_lists(item) for item in value] if isinstance(value, tuple) else value


def restore(data: Any) -> Schema:
    """The schema that `describe` wrote."""
    if isinstance(data, dict) and data.keys() == {"columns"}:
        columns = data["columns"]
        if type(columns) is int:
            _require(0 <= columns <= MAX_WIDTH, "the number of columns is out of range")
            return Schema(columns)
        return Schema(len(names := _distinct(_texts(columns), "column names")), names)
    _fields(data, "named", "terms")
    named = _typed(data["named"], bool)
    terms = lay_out([_term(term) for term in _typed(data["terms"], list)])
    _distinct(tuple(term.label for term in terms), "terms")
    _require(not terms or terms[-1].columns.stop <= MAX_COLUMNS, "it has too many columns")
    schema = Schema.from_terms(terms, named)
    by_position = named or schema.variables == array_names(schema.n_variables)
    _require(by_position, "the variables of an array must be x0, x1, ... in order")
    return schema


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise ModelFileError(f"the description of the model is damaged: {fault}.")


def _typed(value: Any, *types: type) -> Any:
    expected = " or ".join(kind.__name__ for kind in types)
    _require(type(value) in types, f"expected {expected}, found {type(value).__name__}")
    return value


def _fields(data: Any, *fields: str) -> None:
    _require(_typed(data, dict).keys() == set(fields), f"expected the fields {', '.join(fields)}")


def _distinct(items: tuple[Any, ...], what: str) -> tuple[Any, ...]:
    _require(len(set(items)) == len(items), f"some {what} repeat")
    return items


def _texts(data: Any) -> tuple[str, ...]:
    return tuple(_typed(item, str) for item in _typed(data, list))


def _number(value: Any) -> float:
    _require(abs(_typed(value, float, int)) < 2**1024 - 2**970, "a number is not finite")
    return float(value)


def read_numbers(data: Any) -> tuple[float, ...]:
    """A list of finite numbers."""
    if set(map(type, _typed(data, list))) == {float} and all(map(isfinite, data)):
        return tuple(data)  # Five times as fast, for a million coefficients.
    return tuple(map(_number, data))


def _grid(data: Any) -> Grid:
    return tuple(map(read_numbers, _typed(data, list)))


def _level(value: Any) -> Level:
    level: Level = _typed(value, str, int, float, bool)
    _require(not isinstance(level, float) or isfinite(level), "a level is not finite")
    return level


def read_levels(data: Any) -> tuple[Level, ...]:
    """A list of distinct levels."""
    return _distinct(tuple(map(_level, _typed(data, list))), "levels")


def _expression(data: Any, depth: int = 0) -> Expression:
    _require(_typed(data, list) and depth < MAX_DEPTH, "an expression is empty or too deep")
    kind, operands = _typed(data[0], str), data[1:]
    if kind == "column" and len(operands) == 1:
        return kind, _typed(operands[0], str)
    if kind == "constant" and len(operands) == 1:
        return kind, _number(operands[0])
    if kind == "in" and len(operands) == 2:
        return kind, _typed(operands[0], str), read_levels(operands[1])
    known = kind in OPERATIONS and OPERATIONS[kind][0] == len(operands)
    _require(known, f"there is no operation {kind[:40]!r} with {len(operands)} operands")
    return kind, *(_expression(operand, depth + 1) for operand in operands)


def _part(data: Any) -> Part:
    kind = _typed(_typed(data, dict).get("kind"), str)
    _require(kind in _KINDS, "a part is of an unknown kind")
    _fields(data, "kind", *_KINDS[kind]._fields)
    name, expression = _typed(data["name"], str), _expression(data["expression"])
    if kind == "numeric":
        return Numeric(name, expression)
    labels = _texts(data["labels"])
    if kind == "factor":
        levels, reference = read_levels(data["levels"]), _level(data["reference"])
        contrasts = _grid(data["contrasts"])
        _require(reference in levels, "a reference is not among its factor's levels")
        shaped = len(contrasts) == len(labels) and all(len(c) == len(levels) for c in contrasts)
        _require(shaped, "a factor's contrasts have the wrong shape")
        reduced = _typed(data["reduced"], bool)
        return Factor(name, expression, levels, reference, reduced, labels, contrasts)
    breaks, origins = read_numbers(data["breaks"]), read_numbers(data["origins"])
    coefficients = tuple(map(_grid, _typed(data["coefficients"], list)))
    orders = {len(piece) for column in coefficients for piece in column}
    _require(all(a < b for a, b in pairwise(breaks)), "the breaks of a basis do not rise")
    _require(
        len(labels) == len(coefficients)
        and {len(origins), *map(len, coefficients)} == {len(breaks) + 1}
        and len(orders) == 1
        and 0 not in orders,
        "a basis has the wrong shape",
    )
    return Basis(name, expression, labels, breaks, origins, coefficients)


def _block(data: Any) -> Block:
    _require(0 < len(_typed(data, list)) <= MAX_PARTS, "a block is empty or has too many parts")
    block, size = tuple(map(_part, data)), 1
    for part in block:
        size *= max(part.width, 1)  # An empty part must not hide the size of the others.
    _require(size <= MAX_COLUMNS, "it has too many columns")
    return block


def _term(data: Any) -> tuple[str, tuple[Block, ...]]:
    _fields(data, "label", "blocks")
    return _typed(data["label"], str), tuple(map(_block, _typed(data["blocks"], list)))
