"""From terms and a frame to the matrix that the kernels read. Indicators stay integer codes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit._core import Matrix
from cylogit.data.columns import BLOCK, Mask, as_floats, as_numbers, first_row, listing
from cylogit.data.expressions import evaluate, evaluate_coded, evaluate_floats
from cylogit.data.terms import Basis, Block, Factor, Numeric, Term, block_width
from cylogit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit import _core
    from cylogit._core import Column, Floats
    from cylogit.data.frames import Frame

# The slots of a level without a column, and of one that makes its row NaN.
NO_COLUMN, MISSING = -1, -2


class Encoded(NamedTuple):
    """The columns of one term, each beside its position in the model.

    `spoiled` flags the rows that a factor of one level, and so of no column, must make NaN.
    """

    dense: list[tuple[Column, int]]
    factors: list[tuple[_core.Factor, NDArray[np.intp]]]
    spoiled: list[Mask]


class _Indicators(NamedTuple):
    codes: NDArray[Any]
    slots: NDArray[np.int32]
    offsets: NDArray[np.intp]  # Of each slot's column from the start of the block.

    def per_row(self) -> Any:
        return np.append(self.slots, np.int32(MISSING))[self.codes]


def evaluate_basis(basis: Basis, x: Floats) -> Floats:
    """The columns of a basis at x, as the rows of an array."""
    coefficients = np.array(basis.coefficients).transpose(0, 2, 1)[:, ::-1].copy()
    breaks, origins = np.array(basis.breaks), np.array(basis.origins)
    result = np.zeros((basis.width, len(x)))
    with np.errstate(all="ignore"):
        for start in range(0, len(x), BLOCK // 2):
            rows = slice(start, start + BLOCK // 2)
            if not len(breaks):
                piece = np.zeros(1, np.intp)
            elif len(breaks) < 32:  # Counting has no branch to mispredict.
                piece = (x[rows] >= breaks[:, None]).sum(axis=0, dtype=np.uint8).astype(np.intp)
            else:
                piece = breaks.searchsorted(x[rows], "right")
            t = x[rows] - origins[piece]
            for values, column in zip(result[:, rows], coefficients, strict=True):
                for coefficient in column:
                    values *= t
                    values += coefficient.take(piece, mode="clip")
    return result


def _match_levels(
    factor: Factor, frame: Frame, unknown: str, keep: Mask | None
) -> tuple[NDArray[Any], NDArray[np.int32]]:
    """The data's codes, and the slot of each: its indicator, or its level under contrasts."""
    column = evaluate_coded(factor.expression, frame)
    slot_of: dict[object, int] = {None: MISSING, factor.reference: NO_COLUMN}
    levels = factor.levels if factor.contrasts else factor.indicated
    slot_of.update(zip(levels, range(len(levels)), strict=True))
    if unknown == "raise" and not all(map(slot_of.__contains__, column.levels)):
        unseen = [level for level in column.observed(keep) if level not in slot_of]
        if unseen:
            hits = column.spread([level == unseen[0] for level in column.levels], False, bool)
            raise InputError(
                f"{factor.name!r} has the unseen level {unseen[0]!r} in row "
                f"{first_row(hits, keep)}; the model knows {listing(factor.levels)}. Correct it, "
                'or pass unknown="nan" to score such rows NaN, or unknown="zero" to add nothing.'
            )
    otherwise = NO_COLUMN if unknown == "zero" else MISSING
    slots = [slot_of.get(level, otherwise) for level in column.levels]
    return column.codes, np.array(slots, np.int32)


def _cross(first: _Indicators, second: _Indicators) -> _Indicators:
    """The indicators of every pair of columns."""
    a, b = first.per_row(), second.per_row()
    least = np.minimum(a, b)
    slot = np.where(least < 0, least, a + len(first.offsets) * b)
    offsets = np.add.outer(second.offsets, first.offsets).ravel()
    # Shifting by one turns MISSING into the missing code, and NO_COLUMN into code 0.
    return _Indicators(slot + 1, np.arange(NO_COLUMN, len(offsets), dtype=np.int32), offsets)


def _multiply(first: Column, second: Column) -> Column:
    with np.errstate(all="ignore"):
        return as_floats(first, "") * as_floats(second, "")


def _encode_block(
    block: Block, start: int, frame: Frame, unknown: str, keep: Mask | None, into: Encoded
) -> None:
    indicators: list[_Indicators] = []
    numeric: list[list[tuple[Column, int]]] = []
    stride = 1
    for part in block:
        columns: Sequence[Column] | Floats = ()
        if isinstance(part, Numeric):
            columns = [as_numbers(evaluate(part.expression, frame), f"column {part.name!r}")]
        elif isinstance(part, Basis):
            columns = evaluate_basis(part, evaluate_floats(part.expression, frame))
        else:
            codes, slots = _match_levels(part, frame, unknown, keep)
            found = _Indicators(codes, slots, np.arange(part.width) * stride)
            if (
                not part.width
                and first_row(spoiled := found.per_row() == MISSING, keep) is not None
            ):
                into.spoiled.append(spoiled)
            if part.contrasts:
                table = np.array([(*contrast, np.nan, 0.0) for contrast in part.contrasts])
                columns = table[:, found.per_row()]
            else:
                indicators.append(found)
        if len(columns):
            numeric.append([(column, j * stride) for j, column in enumerate(columns)])
        stride *= part.width
    if not stride:
        return
    crossed = reduce(_cross, indicators) if indicators else None
    for choice in product(*numeric):
        multiplier = reduce(_multiply, [column for column, _ in choice]) if choice else None
        position = start + sum(offset for _, offset in choice)
        if crossed is not None:
            factor = (crossed.codes, crossed.slots, len(crossed.offsets), multiplier)
            into.factors.append((factor, position + crossed.offsets))
        elif multiplier is not None:
            into.dense.append((multiplier, position))


def encode_term(term: Term, frame: Frame, unknown: str, keep: Mask | None = None) -> Encoded:
    """A term's columns. Unseen levels outside the kept rows are never an error."""
    encoded, start = Encoded([], [], []), term.columns.start
    for block in term.blocks:
        _encode_block(block, start, frame, unknown, keep, encoded)
        start += block_width(block)
    return encoded


def assemble(n_rows: int, terms: Sequence[Encoded]) -> Matrix:
    """The matrix of all the terms."""
    dense = [column for term in terms for column, _ in term.dense]
    factors = [factor for term in terms for factor, _ in term.factors]
    if spoiled := [rows for term in terms for rows in term.spoiled]:
        rows = np.any(spoiled, axis=0)
        if dense:
            dense[0] = _multiply(dense[0], np.where(rows, np.nan, 1.0))
        elif factors:
            codes: Any = factors[0][0]
            factors[0] = (np.where(rows, -1, codes.astype(np.int32)), *factors[0][1:])
    dense_positions = np.array([at for term in terms for _, at in term.dense], np.intp)
    positions = np.concatenate([*(at for term in terms for _, at in term.factors), dense_positions])
    in_order = (positions == np.arange(len(positions))).all()
    return Matrix(n_rows, dense, factors, None, None if in_order else positions)
