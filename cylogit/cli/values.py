"""What the text in a cell means: a number, a level or a missing value."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cylogit.cli.layout import AMBIGUOUS_NUMBER, trimmed
from cylogit.data.columns import Coded, Level, as_level
from cylogit.errors import InputError

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "#N/A", "<NA>", "\\N")
# These could be levels, so they mean missing only among numbers.
MISSING_NUMBERS = ("na", "n.a.", "Null", "None", "none", ".", "-", "--", "?")
TRUTH = {"false": False, "true": True}

_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity|nan)$"


def is_text(column: pa.Array) -> bool:
    """Whether a column that DuckDB has read holds strings."""
    return bool(column.type == pa.string())


def plain(column: pa.Array) -> pa.Array:
    """A column without the extension type in which DuckDB hands over booleans."""
    return column.storage.cast(pa.bool_()) if column.type == pa.bool8() else column


class Notation(NamedTuple):
    """How a file writes values as text.

    With no `decimal` mark, either is accepted in a number that has only one reading. `na` replaces
    the usual spellings of a missing value. `is_typed` says that the format could have held numbers.
    """

    decimal: str | None
    na: tuple[str, ...] | None
    is_typed: bool = False

    @property
    def missing(self) -> tuple[str, ...]:
        """The spellings of a missing level."""
        return ("", *(MISSING if self.na is None else self.na))

    def typed(self, column: pa.Array) -> pa.Array:
        """A column that is not text, with null for each number in `na`, however it is written."""
        kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal)
        if not self.na or not any(is_kind(column.type) for is_kind in kinds):
            return plain(column)
        import pyarrow.compute as pc

        codes = Notation(self.decimal, ())._parse(pa.array(self.na))[0].drop_null()
        common = column.type if pa.types.is_floating(column.type) else pa.float64()
        # Arrow rounds a decimal correctly only on its way through text.
        values = column.cast(pa.string()) if pa.types.is_decimal(column.type) else column
        is_code = pc.is_in(values.cast(common, safe=False), codes.cast(common))
        return pc.if_else(is_code, pa.scalar(None, column.type), column)

    def parse(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        """The numbers, null where there is none, and which cells hold something else, if any do."""
        numbers, others = self._parse(text)
        return self.typed(numbers), others

    def _parse(self, text: pa.Array) -> tuple[pa.Array, pa.Array | None]:
        import pyarrow.compute as pc

        if self.decimal == "." and not self.na:
            try:
                text[:64].cast(pa.float64())  # A cast is slow to fail on many cells.
                return text.cast(pa.float64()), None
            except pa.ArrowInvalid:
                pass
        text = pc.utf8_trim_whitespace(text)
        spellings = self.missing + (MISSING_NUMBERS if self.na is None else ())
        nothing = pa.scalar(None, pa.string())
        text = written = pc.if_else(pc.is_in(text, pa.array(spellings)), nothing, text)
        if self.decimal != ".":
            doubt = r"\." if self.decimal else f"^{AMBIGUOUS_NUMBER}$"
            text = pc.if_else(pc.match_substring_regex(text, doubt), "in doubt", text)
            text = pc.replace_substring(text, ",", ".")
        try:
            text[:64].cast(pa.float64())
            return text.cast(pa.float64()), None
        except pa.ArrowInvalid:
            text = pc.replace_substring(text, "\N{MINUS SIGN}", "-")
        is_number = pc.match_substring_regex(text, _NUMBER, ignore_case=True)
        others = pc.and_kleene(pc.invert(is_number), written.is_valid())
        numbers = pc.if_else(is_number, text, nothing).cast(pa.float64())
        return numbers, others if others.true_count else None

    def numbers(self, text: pa.Array, name: str) -> pa.Array:
        """A column that must hold numbers. True and false count as 1 and 0."""
        import pyarrow.compute as pc

        numbers, others = self.parse(text)
        if others is None:
            return numbers
        truth = pc.index_in(pc.utf8_lower(pc.utf8_trim_whitespace(text)), pa.array(list(TRUTH)))
        row = pc.index(pc.and_(others, truth.is_null()), True).as_py()
        if row >= 0:
            cell = text[row].as_py()
            raise InputError(
                f"column {name!r} must hold numbers, but row {row} holds {cell[:60]!r}. "
                + self.advice(cell)
            )
        return pc.if_else(others, truth.cast(pa.float64()), numbers)

    def advice(self, cell: str) -> str:
        """What to do about a cell that is not a number."""
        cells = pa.array([cell])
        marks = [mark for mark in ".," if Notation(mark, ()).parse(cells)[1] is None]
        if marks:
            return (
                f"If {marks[0]!r} is the decimal mark, pass --decimal '{marks[0]}'; if it "
                "separates thousands, save the file without it."
            )
        return (
            "Write numbers without units, symbols or separators of thousands, and name any other "
            "spelling of a missing value with --na."
        )

    def levels(self, text: pa.Array, known: Collection[Level] = ()) -> Coded:
        """A column as a factor. A cell is the `known` level that it spells, or else trimmed text.

        So 007 is the level "007" of a model that has it, and the level 7 of a model that has that.
        """
        encoded = text.dictionary_encode(null_encoding="encode")
        cells: list[str | None] = encoded.dictionary.to_pylist()
        missing = set(self.missing)
        numbers: list[Any] = [None] * len(cells)
        if any(not isinstance(level, str) for level in known):
            numbers = self.parse(encoded.dictionary)[0].to_pylist()
            if self.na is None and not any(isinstance(level, str) for level in known):
                missing.update(MISSING_NUMBERS)

        def level(cell: str | None, number: float | None) -> Level | None:
            if cell is None or cell in known:
                return cell
            cell = trimmed(cell)
            if cell in known:
                return cell
            if cell in missing:
                return None
            if number is not None:
                # A float cannot tell long identifiers apart.
                return int(cell) if cell.isdecimal() and len(cell) < 99 else as_level(number, "")
            truth = TRUTH.get(cell.lower())
            return truth if truth is not None and truth in known else cell

        codes = np.from_dlpack(encoded.indices) if len(text) else np.empty(0, np.int32)
        return Coded(codes, list(map(level, cells, numbers)))
