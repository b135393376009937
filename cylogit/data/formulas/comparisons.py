"""Comparisons of a column with a constant, where the column's type decides what they mean."""

from __future__ import annotations

import ast
import operator
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from cylogit.data.columns import Coded, Level, Values, is_float32, listing
from cylogit.errors import InputError

_ORDERINGS: dict[type, Callable[[int, int], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_MIRRORED: dict[type, type] = {ast.Lt: ast.Gt, ast.LtE: ast.GtE, ast.Gt: ast.Lt, ast.GtE: ast.LtE}


class ComparisonRewriter(ast.NodeTransformer):
    """Rewrites them so that they mean the same on new data of any type.

    Declared levels compare in their own order, not the alphabet's, and float32's 0.1 equals 0.1.
    `column` reads a column by its alias, and `constant` evaluates code, giving None if that code
    uses a column.
    """

    def __init__(
        self, column: Callable[[str], Values | None], constant: Callable[[ast.expr], Any]
    ) -> None:
        self.column, self.constant = column, constant

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        if len(node.ops) != 1:
            return node
        left, kind, right = node.left, type(node.ops[0]), node.comparators[0]
        for name, test, other in ((left, kind, right), (right, _MIRRORED.get(kind, kind), left)):
            values = None
            if isinstance(name, ast.Name):
                with suppress(InputError):  # Dates and the like are left to Python.
                    values = self.column(name.id)
            if values is None:
                continue
            if is_float32(values) and isinstance(value := self.constant(other), float):
                return _in_either_precision(name, test, float(value)) or node
            if test in _ORDERINGS and (levels := _declared_text(values)):
                return _in_declared_order(name, test, levels, self.constant(other))
        return node


def _declared_text(values: Values) -> list[Level]:
    """The levels in order, if that order is the user's and they are not all numbers."""
    if isinstance(values, Coded) and str in map(type, order := values.order()):
        return list(order)
    return []


def _in_declared_order(name: ast.expr, test: type, levels: list[Level], value: Any) -> ast.expr:
    if value not in levels:
        raise ValueError(f"a categorical column can be compared only with one of {listing(levels)}")
    place = levels.index(value)
    chosen = [level for at, level in enumerate(levels) if _ORDERINGS[test](at, place)]
    listed = ast.List([ast.Constant(level) for level in chosen], ast.Load())
    return ast.Call(ast.Attribute(name, "isin", ast.Load()), [listed], [])


def _in_either_precision(name: ast.expr, test: type, value: float) -> ast.expr | None:
    """The comparison that takes both roundings of the value as the value."""
    with np.errstate(over="ignore"):
        low, high = sorted((value, float(np.float32(value))))
    if not -np.inf < low < high < np.inf:
        return None

    def compare(kind: type, bound: float) -> ast.expr:
        return ast.Compare(name, [kind()], [ast.Constant(bound)])

    if test is ast.Eq:
        return ast.BinOp(compare(ast.GtE, low), ast.BitAnd(), compare(ast.LtE, high))
    if test is ast.NotEq:
        return ast.BinOp(compare(ast.Lt, low), ast.BitOr(), compare(ast.Gt, high))
    if test in _ORDERINGS:
        return compare(test, high if test in (ast.Gt, ast.LtE) else low)
    return None
