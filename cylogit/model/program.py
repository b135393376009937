"""A model's terms as the flat program that src/scorer/program.pxi runs on one row.

The program works on an array of registers, which starts with the row. Its steps fill the other
registers with transforms and the columns of parts; then each block adds to the log-odds.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._scorer import Operation
from cylogit.data.encoding import NO_COLUMN
from cylogit.data.terms import Basis, Block, Factor, Numeric, Part, block_width
from cylogit.model.inputs import Inputs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit.data.expressions import Expression
    from cylogit.model import Model


class Step(NamedTuple):
    """An operation on register `a`, and on `b` and `c` if it has more operands.

    It writes to the registers from `out` on, and its constants start at `table`:

    IN: `size` rising keys.
    FACTOR: `size` rising keys, then the column of each. It writes an indicator and its column.
    CONTRASTS: `size` values for each level. `a` holds the result of a FACTOR.
    BASIS: `size` breaks, the origins, then for each piece `b` polynomials of `c` coefficients.
    """

    operation: int
    out: int
    a: int
    b: int
    c: int
    table: int
    size: int


class Span(NamedTuple):
    """The columns of one part that may be nonzero: `n_values` registers from `first` on.

    They start at column 0, or else at the one named in register `column`. The block's coefficients
    start at `coef`, lie `stride` apart along this part, and `n_after` more parts follow.
    """

    first: int
    n_values: int
    column: int = -1
    stride: int = 0
    n_after: int = 0
    coef: int = 0


class Program:
    """The program of a model. Raises InputError for a term that only Python can compute.

    `levels` has for each variable its codes if it has any, and else whether it has levels.
    """

    def __init__(self, model: Model) -> None:
        schema = model.schema
        self._inputs = inputs = Inputs(schema, "the C API")
        self._coef = np.append(model.coef, 0.0)
        self._steps: list[Step] = []
        self._spans: list[Span] = []
        self._tables: list[float] = []
        self._parts: dict[Part, Span] = {}
        variables = () if schema.is_plain else schema.variables
        self._registers: dict[Expression, int] = {("column", v): j for j, v in enumerate(variables)}
        self.n_registers = schema.n_variables
        self.codes = inputs.codes
        self.levels = [self.codes.get(name) or name in inputs.levels for name in variables]
        for term in () if schema.is_plain else schema.terms:
            start = term.columns.start
            for block in term.blocks:
                self._add_block(block, start)
                start += block_width(block)

    def arrays(self) -> tuple[NDArray[Any], ...]:
        """The coefficients, steps, spans and tables."""
        steps, spans = np.array(self._steps, np.int64), np.array(self._spans, np.int64)
        return self._coef, steps, spans, np.array(self._tables, np.float64)

    def _add_block(self, block: Block, start: int) -> None:
        # A block without columns still passes on a NaN, through the 0 after the last coefficient.
        stride, start = (1, start) if block_width(block) else (0, len(self._coef) - 1)
        for n_after, part in zip(reversed(range(len(block))), block, strict=True):
            if part not in self._parts:
                self._parts[part] = self._part(part)
            span = self._parts[part]
            self._spans.append(span._replace(stride=stride, n_after=n_after, coef=start))
            stride *= part.width

    def _step(
        self,
        operation: str,
        operands: Sequence[int],
        table: Sequence[float] = (),
        size: int = 0,
        n_results: int = 1,
    ) -> int:
        a, b, c = (*operands, operands[0], operands[0])[:3]
        out, code = self.n_registers, Operation[operation.upper()]
        self._steps.append(Step(code, out, a, b, c, len(self._tables), size))
        self._tables.extend(table)
        self.n_registers += n_results
        return out

    def _register(self, expression: Expression) -> int:
        if expression not in self._registers:
            kind, *operands = expression
            if kind == "constant":
                out = self._step(kind, [0], operands)
            elif kind == "in":
                column = ("column", operands[0])
                keys = sorted(self._inputs.keys(column, operands[1]))
                out = self._step(kind, [self._register(column)], keys, len(keys))
            else:
                out = self._step(kind, [self._register(operand) for operand in operands])
            self._registers[expression] = out
        return self._registers[expression]

    def _part(self, part: Part) -> Span:
        x = self._register(part.expression)
        if isinstance(part, Numeric):
            return Span(x, 1)
        return self._basis(part, x) if isinstance(part, Basis) else self._factor(part, x)

    def _basis(self, basis: Basis, x: int) -> Span:
        pieces = np.array(basis.coefficients).transpose(1, 0, 2)
        table = [*basis.breaks, *basis.origins, *pieces.ravel().tolist()]
        first = self._step("basis", [x, *pieces.shape[1:]], table, len(basis.breaks), basis.width)
        return Span(first, basis.width)

    def _factor(self, factor: Factor, x: int) -> Span:
        levels = factor.levels if factor.contrasts else factor.indicated
        column_of = {level: column for column, level in enumerate(levels)}
        level_of = self._inputs.keys(factor.expression, factor.levels)
        keys = sorted(level_of)
        columns = [column_of.get(level_of[key], NO_COLUMN) for key in keys]
        found = self._step("factor", [x], [*keys, *columns], len(keys), 2)
        if not factor.contrasts:
            return Span(found, 1, found + 1)
        table = np.array(factor.contrasts).T.ravel().tolist()
        first = self._step("contrasts", [found], table, factor.width, factor.width)
        return Span(first, factor.width)
