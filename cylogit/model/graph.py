"""Building an ONNX graph, and the operations of expressions in it, all in float64.

Only operators that onnxruntime runs in float64 are used, so several functions are built from
others.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from cylogit.extras import needs_extra

with needs_extra("onnx"):
    from onnx import NodeProto, TensorProto, helper, numpy_helper

# The name of a tensor, or the numbers of a constant one.
Operand: TypeAlias = Any
DOUBLE, INT64, STRING = TensorProto.DOUBLE, TensorProto.INT64, TensorProto.STRING


class Graph:
    """Nodes and constants. `graph("Add", x, 1.0)` adds a node and gives its result's name."""

    def __init__(self, taken: Sequence[str]) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []
        self._taken = set(taken)

    def new_name(self, name: str) -> str:
        """The name, with underscores added until no other tensor has it."""
        while not name or name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, values: Operand) -> str:
        """The name of a tensor of these numbers."""
        if isinstance(values, str):
            return values
        name = self.new_name(f"cylogit/constant{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(values), name))
        return name

    def __call__(self, operator: str, *operands: Operand, out: str = "", **attributes: Any) -> str:
        out = out or self.new_name(f"cylogit/{operator}{len(self.nodes)}")
        inputs = [self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(operator, inputs, [out], **attributes))
        return out

    def look_up(self, x: str, table: dict[Any, Any], default: float) -> str:
        """table.get(x, default), for keys that are all text or all floats."""
        table = table or {math.nan: default}
        text = isinstance(next(iter(table)), str)
        return self(
            "LabelEncoder",
            x,
            domain="ai.onnx.ml",
            keys_tensor=numpy_helper.from_array(np.array(list(table), object if text else float)),
            values_tensor=numpy_helper.from_array(np.array(list(table.values()), type(default))),
            default_tensor=numpy_helper.from_array(np.array([default])),
        )

    def unless_missing(self, result: str, *operands: str) -> str:
        """The result, or NaN where an operand is NaN."""
        for operand in operands:
            result = self("Where", self("IsNaN", operand), math.nan, result)
        return result

    def nonzero(self, x: str) -> str:
        """The truth value of x."""
        return self("Not", self("Equal", x, 0.0))

    def sigmoid(self, z: str) -> str:
        """The sigmoid, accurate in the lower tail, which ONNX's own need not be."""
        t = self("Exp", self("Neg", self("Abs", z)))
        return self("Div", self("Where", self("Less", z, 0.0), t, 1.0), self("Add", t, 1.0))


def _corrected(g: Graph, x: str, u: str, top: str, bottom: str) -> str:
    """Kahan's form of log1p and expm1: for small x, x / bottom undoes the rounding of u near 1."""
    small = g("Where", g("Equal", u, 1.0), x, g("Mul", top, g("Div", x, bottom)))
    return g("Where", g("Less", g("Abs", x), 0.5), small, top)


def _log1p(g: Graph, x: str) -> str:
    u = g("Add", x, 1.0)
    return _corrected(g, x, u, g("Log", u), g("Sub", u, 1.0))


def _expm1(g: Graph, x: str) -> str:
    u = g("Exp", x)
    return _corrected(g, x, u, g("Sub", u, 1.0), g("Log", u))


def _arcsinh(g: Graph, x: str) -> str:
    size, square = g("Abs", x), g("Mul", x, x)
    excess = g("Div", square, g("Add", g("Sqrt", g("Add", square, 1.0)), 1.0))
    large = g("Add", g("Log", size), math.log(2))
    result = g("Where", g("Less", size, 1e9), _log1p(g, g("Add", size, excess)), large)
    return g("Mul", g("Sign", x), result)


def _logarithm(base: int) -> Callable[[Graph, str], str]:
    def logarithm(g: Graph, x: str) -> str:
        """Exact at powers of the base, where a floor or a comparison would show the rounding."""
        result = g("Div", g("Log", x), math.log(base))
        whole = g("Round", result)
        return g("Where", g("Equal", g("Pow", float(base), whole), x), whole, result)

    return logarithm


def _truncated(g: Graph, a: str, b: str) -> tuple[str, str]:
    """C's remainder, and whether its sign differs from that of b."""
    rest = g("Mod", a, b, fmod=1)
    return rest, g("And", g.nonzero(rest), g("Xor", g("Less", rest, 0.0), g("Less", b, 0.0)))


def _remainder(g: Graph, a: str, b: str) -> str:
    rest, differs = _truncated(g, a, b)
    return g("Where", differs, g("Add", rest, b), rest)


def _floor_divide(g: Graph, a: str, b: str) -> str:
    rest, differs = _truncated(g, a, b)
    whole = g("Sub", g("Round", g("Div", g("Sub", a, rest), b)), g("Cast", differs, to=DOUBLE))
    return g("Where", g.nonzero(b), whole, g("Div", a, b))


def _direct(operator: str) -> Callable[..., str]:
    return lambda g, *operands: g(operator, *operands)


def _strict(operator: str) -> Callable[..., str]:
    return lambda g, *operands: g.unless_missing(g(operator, *operands), *operands)


def _test(truth: Callable[[Graph, str, str], str]) -> Callable[[Graph, str, str], str]:
    return lambda g, a, b: g.unless_missing(g("Cast", truth(g, a, b), to=DOUBLE), a, b)


_SAME_NAME = ("sqrt", "exp", "log", "sin", "cos", "tanh", "floor", "ceil", "add")

# Every operation of cylogit.data.expressions but arctan.
OPERATIONS: dict[str, Callable[..., str]] = {
    **{name: _direct(name.title()) for name in _SAME_NAME},
    "negative": _direct("Neg"),
    "absolute": _direct("Abs"),
    "subtract": _direct("Sub"),
    "multiply": _direct("Mul"),
    "divide": _direct("Div"),
    "sign": _strict("Sign"),
    "minimum": _strict("Min"),
    "maximum": _strict("Max"),
    "power": _strict("Pow"),
    "log1p": _log1p,
    "expm1": _expm1,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "tan": lambda g, x: g("Div", g("Sin", x), g("Cos", x)),
    "arcsinh": _arcsinh,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "less": _test(_direct("Less")),
    "less_equal": _test(_direct("LessOrEqual")),
    "greater": _test(_direct("Greater")),
    "greater_equal": _test(_direct("GreaterOrEqual")),
    "equal": _test(_direct("Equal")),
    "not_equal": _test(lambda g, a, b: g("Not", g("Equal", a, b))),
    "logical_and": _test(lambda g, a, b: g("And", g.nonzero(a), g.nonzero(b))),
    "logical_or": _test(lambda g, a, b: g("Or", g.nonzero(a), g.nonzero(b))),
    "where": lambda g, test, a, b: g.unless_missing(g("Where", g.nonzero(test), a, b), test),
}
