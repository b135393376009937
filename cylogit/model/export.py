"""A model as ONNX. Inside the graph, a variable or a part is a matrix with a row for each row."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING

import numpy as np

from cylogit.arguments import check_choice
from cylogit.data.terms import Basis, Block, Factor, Term, block_width
from cylogit.extras import needs_extra
from cylogit.model.graph import DOUBLE, INT64, OPERATIONS, STRING, Graph
from cylogit.model.inputs import Inputs, cannot_express

with needs_extra("onnx"):
    from onnx import ModelProto, ValueInfoProto, helper

if TYPE_CHECKING:
    from cylogit.data.expressions import Expression
    from cylogit.model import Model

# The oldest versions in which LabelEncoder takes float64 keys.
IR_VERSION, OPSETS = 9, {"": 20, "ai.onnx.ml": 4}
OUTPUTS = ("probability", "log_odds")


def to_onnx(model: Model, unknown: str) -> ModelProto:
    """The model's graph, with the inputs and outputs that docs/deployment.md describes."""
    check_choice(unknown, "unknown", ("nan", "zero"), ": an ONNX graph cannot raise errors")
    export = _Export(model, math.nan if unknown == "nan" else 0.0)
    g, log_odds = export.graph, export.log_odds()
    g("Identity", g.sigmoid(g("Identity", log_odds, out="log_odds")), out="probability")
    outputs = [helper.make_tensor_value_info(name, DOUBLE, ["rows"]) for name in OUTPUTS]
    result = helper.make_model(
        helper.make_graph(g.nodes, "logistic_regression", export.inputs, outputs, g.constants),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        producer_name="cylogit",
    )
    properties = {"labels": json.dumps(model.labels)}
    if model.schema.named:
        properties["variables"] = json.dumps(model.schema.variables)
    helper.set_model_props(result, properties)
    return result


class _Export:
    def __init__(self, model: Model, unseen: float) -> None:
        self.graph = Graph([*OUTPUTS, "offset"] if model.needs_offset else OUTPUTS)
        self.inputs: list[ValueInfoProto] = []
        self._model = model
        self._unseen = unseen
        self._levels = Inputs(model.schema, "ONNX")
        self._tensors: dict[Expression, str] = {}

    def log_odds(self) -> str:
        g, model, schema = self.graph, self._model, self._model.schema
        if schema.is_plain:
            X = self._input(g.new_name("X"), DOUBLE, schema.n_columns)
            total = g("Add", g("MatMul", X, model.coef[:, None]), model.intercept)
        else:
            for name in schema.variables:
                self._tensors["column", name] = self._variable(name)
            total = g.constant([[model.intercept]])
            for term in schema.terms:
                start = term.columns.start
                for block in term.blocks:
                    total = g("Add", total, self._block(block, start, term))
                    start += block_width(block)
        total = g("Squeeze", total, [1])
        return g("Add", total, self._input("offset", DOUBLE)) if model.needs_offset else total

    def _input(self, name: str, kind: int, *shape: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, ["rows", *shape]))
        return name

    def _variable(self, name: str) -> str:
        g, codes = self.graph, self._levels.codes.get(name)
        x = self._input(g.new_name(name), STRING if codes else DOUBLE)
        if codes:
            code_of = {str(level): float(code) for level, code in codes.items()}
            if len(code_of) < len(codes):
                term = next(term for term in self._model.schema.terms if name in term.variables)
                raise cannot_express(term.label, "ONNX", "two of its levels are the same as text")
            x = g.look_up(x, code_of, -1.0)
        return g("Unsqueeze", x, [1])

    def _tensor(self, expression: Expression, term: Term) -> str:
        if expression not in self._tensors:
            g, (kind, *operands) = self.graph, expression
            if kind == "constant":
                result = g.constant([[float(operands[0])]])
            elif kind == "in":
                column = ("column", operands[0])
                x, keys = self._tensors[column], self._levels.keys(column, operands[1])
                result = g.unless_missing(g.look_up(x, dict.fromkeys(keys, 1.0), 0.0), x)
            elif kind in OPERATIONS:
                result = OPERATIONS[kind](g, *(self._tensor(operand, term) for operand in operands))
            else:
                raise cannot_express(term.label, "ONNX", f"runtimes have no float64 {kind}")
            self._tensors[expression] = result
        return self._tensors[expression]

    def _block(self, block: Block, start: int, term: Term) -> str:
        """Indicators pick coefficients by index; the other parts multiply out into columns."""
        g, width = self.graph, block_width(block)
        # A block without columns still passes on a NaN.
        coef = self._model.coef[start : start + width] if width else np.zeros(1)
        stride, offsets = int(width > 0), np.zeros(1, np.int64)
        index, values = g.constant([[0]]), g.constant([[1.0]])
        for part in block:
            x = self._tensor(part.expression, term)
            if isinstance(part, Factor):
                x, column = self._factor(part, x)
                if part.contrasts:
                    x = g("Mul", x, g("GatherND", np.array(part.contrasts).T, column))
                else:
                    index = g("Add", index, g("Mul", column, stride))
            elif isinstance(part, Basis):
                x = self._basis(part, x)
            if isinstance(part, Basis) or (isinstance(part, Factor) and part.contrasts):
                new, old = np.divmod(np.arange(part.width * len(offsets)), len(offsets))
                values, x = g("Gather", values, old, axis=1), g("Gather", x, new, axis=1)
                offsets = offsets[old] + new * stride
            values = g("Mul", values, x)
            stride *= part.width
        picked = g("Gather", coef, g("Add", index, offsets))
        return g("ReduceSum", g("Mul", values, picked), [1])

    def _factor(self, factor: Factor, x: str) -> tuple[str, str]:
        """The one indicator that may be nonzero, and its column, or its level under contrasts."""
        g, level_of = self.graph, self._levels.keys(factor.expression, factor.levels)
        levels = factor.levels if factor.contrasts else factor.indicated
        column_of = {level: column for column, level in enumerate(levels)}
        place = g.look_up(x, {key: i for i, key in enumerate(level_of)}, len(level_of))
        indicators = [*(float(level in column_of) for level in level_of.values()), self._unseen]
        columns = [*(column_of.get(level, 0) for level in level_of.values()), 0]
        return g.unless_missing(g("Gather", indicators, place), x), g("Gather", columns, place)

    def _basis(self, basis: Basis, x: str) -> str:
        g = self.graph
        passed = g("GreaterOrEqual", x, [basis.breaks or (math.nan,)])
        piece = g("ReduceSum", g("Cast", passed, to=INT64), [1])
        t, columns = g("Sub", x, g("Gather", basis.origins, piece)), g.constant(0.0)
        for coefficients in np.array(basis.coefficients).T[::-1]:
            columns = g("Add", g("Mul", columns, t), g("GatherND", coefficients, piece))
        return columns
