"""Transforms of variables, as trees of tuples that NumPy alone evaluates.

    ("column", name)            the variable, as numbers
    ("constant", number)
    ("in", name, levels)        1 if the variable is one of the levels, else 0
    (operation, *operands)      a key of OPERATIONS, applied to expressions
    ("python", function)        anything else: a PythonTerm, which cannot be saved

Everything is float64, truth values are 0 and 1, and an operation on NaN gives NaN. The one
exception is the branch that "where" does not take.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from cylogit.data.columns import Coded, Values, as_coded, as_floats

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data.frames import Frame

Expression: TypeAlias = tuple[Any, ...]


def _strict(function: np.ufunc) -> Callable[..., Any]:
    """A binary function that gives NaN whenever an operand is NaN."""
    return lambda a, b: np.where(np.isnan(a) | np.isnan(b), np.nan, function(a, b))


def _where(condition: Any, if_true: Any, if_false: Any) -> Any:
    return np.where(np.isnan(condition), np.nan, np.where(condition != 0, if_true, if_false))


def _power(base: Any, exponent: Any) -> Any:
    if np.ndim(exponent) == 0 and exponent != 0 and exponent == exponent:
        return base**exponent
    return _strict(np.power)(base, exponent)


_UNARY = "negative absolute sign sqrt exp expm1 log log1p log2 log10 sin cos tan tanh arctan "
_UNARY += "arcsinh floor ceil"
_BINARY = "add subtract multiply divide floor_divide remainder minimum maximum"
TESTS: tuple[str, ...] = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
TESTS += ("logical_and", "logical_or")

# Each operation has NumPy's name and meaning: (number of operands, function).
OPERATIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    **{name: (1, getattr(np, name)) for name in _UNARY.split()},
    **{name: (2, getattr(np, name)) for name in _BINARY.split()},
    **{name: (2, _strict(getattr(np, name))) for name in TESTS},
    "power": (2, _power),
    "where": (3, _where),
}


def variables_in(expression: Expression) -> Iterator[str]:
    """The variables that an expression reads, from left to right, with repeats."""
    kind = expression[0]
    if kind in ("column", "in"):
        yield expression[1]
    elif kind == "python":
        yield from expression[1].variables
    elif kind != "constant":
        for operand in expression[1:]:
            yield from variables_in(operand)


def evaluate(expression: Expression, frame: Frame) -> Values:
    """The expression's column. A bare variable is not copied."""
    if expression[0] == "column":
        return frame.values(expression[1])
    if expression[0] == "python":
        values: Values = expression[1](frame)
        return values
    return evaluate_floats(expression, frame)


def evaluate_floats(expression: Expression, frame: Frame) -> Floats:
    """The expression's column, as float64."""
    with np.errstate(all="ignore"):  # The NaN or infinity is reported later, with its row.
        values = _compute(expression, frame)
    return values if np.ndim(values) else np.broadcast_to(values, frame.n_rows)


def evaluate_coded(expression: Expression, frame: Frame) -> Coded:
    """The expression's column, as a factor."""
    if expression[0] == "column":
        return frame.coded(expression[1])
    return as_coded(evaluate(expression, frame), "a factor")


def _compute(expression: Expression, frame: Frame) -> Any:
    kind, *operands = expression
    if kind == "constant":
        return np.float64(operands[0])
    if kind == "column":
        return as_floats(frame.values(operands[0]), f"column {operands[0]!r}")
    if kind == "python":
        return as_floats(operands[0](frame), f"the term {operands[0].label!r}")
    if kind == "in":
        column, wanted = frame.coded(operands[0]), set(operands[1])
        hits = [None if level is None else level in wanted for level in column.levels]
        return column.spread(hits, None, np.float64)
    return OPERATIONS[kind][1](*(_compute(operand, frame) for operand in operands))
