"""The terms of a model, as plain data.

A term is a run of blocks, nearly always one. A block is a product of parts, each Numeric, a Basis
or a Factor: it has a column for every choice of one column from each part, and the first part
varies fastest.
"""

from __future__ import annotations

from itertools import product
from math import prod
from typing import NamedTuple, TypeAlias

from cylogit.data.columns import Level
from cylogit.data.expressions import Expression, variables_in

Grid: TypeAlias = tuple[tuple[float, ...], ...]

# A product of large factors reaches any width from a small table or file.
MAX_COLUMNS = 20_000_000
# The kernels index the columns of a sparse matrix with 32 bits.
MAX_WIDTH = 2**31 - 2


class Numeric(NamedTuple):
    """One column: the value of an expression."""

    name: str
    expression: Expression

    @property
    def width(self) -> int:
        """The number of columns."""
        return 1

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [self.name]


class Basis(NamedTuple):
    """Columns that are piecewise polynomials of an expression x: a spline or polynomial basis.

    With i the number of `breaks` that are <= x, and t = x - origins[i], column j is the sum over
    d of coefficients[j][i][d] * t**d. Column j is named name[labels[j]].
    """

    name: str
    expression: Expression
    labels: tuple[str, ...]
    breaks: tuple[float, ...]
    origins: tuple[float, ...]
    coefficients: tuple[Grid, ...]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [f"{self.name}[{label}]" for label in self.labels]


class Factor(NamedTuple):
    """Indicators of the levels of an expression. If `reduced`, the reference has none.

    If there are `contrasts`, they replace the indicators: column j is named name[labels[j]], and
    holds contrasts[j][i] for levels[i].
    """

    name: str
    expression: Expression
    levels: tuple[Level, ...]
    reference: Level
    reduced: bool
    labels: tuple[str, ...] = ()
    contrasts: Grid = ()

    @property
    def indicated(self) -> list[Level]:
        """The levels that have an indicator, in column order."""
        return [level for level in self.levels if not self.reduced or level != self.reference]

    @property
    def width(self) -> int:
        """The number of columns."""
        return len(self.contrasts) or len(self.levels) - self.reduced

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        prefix = "T." if self.reduced else ""
        labels = self.labels or [f"{prefix}{level}" for level in self.indicated]
        return [f"{self.name}[{label}]" for label in labels]


Part: TypeAlias = Numeric | Basis | Factor
Block: TypeAlias = tuple[Part, ...]


def block_width(block: Block) -> int:
    """The number of columns in a product of parts."""
    return prod(part.width for part in block)


class Term(NamedTuple):
    """One term of a model, such as `age` or `race:smoke`. `columns` index Schema.names."""

    label: str
    columns: range
    blocks: tuple[Block, ...]

    @property
    def parts(self) -> tuple[Part, ...]:
        """The distinct parts of the term."""
        return tuple({part.name: part for block in self.blocks for part in block}.values())

    @property
    def variables(self) -> tuple[str, ...]:
        """The input variables that the term reads."""
        return tuple(dict.fromkeys(v for part in self.parts for v in variables_in(part.expression)))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """The parts that are factors, each with its `levels` and `reference`."""
        return tuple(part for part in self.parts if isinstance(part, Factor))

    @property
    def is_basis(self) -> bool:
        """Whether it holds a spline or polynomial basis, whose columns mean little one by one."""
        return any(isinstance(part, Basis) for part in self.parts)

    @property
    def is_interaction(self) -> bool:
        """Whether it is a product of several parts."""
        return any(len(block) > 1 for block in self.blocks)

    @property
    def names(self) -> list[str]:
        """The names of the columns."""
        return [
            ":".join(reversed(choice))
            for block in self.blocks
            for choice in product(*(part.names for part in reversed(block)))
        ]


def lay_out(labelled_blocks: list[tuple[str, tuple[Block, ...]]]) -> tuple[Term, ...]:
    """Terms that take their columns one after another."""
    terms, start = [], 0
    for label, blocks in labelled_blocks:
        stop = start + sum(map(block_width, blocks))
        terms.append(Term(label, range(start, stop), blocks))
        start = stop
    return tuple(terms)
