"""Deciding from all of a column's text whether a fit takes it as numbers or as a factor."""

from __future__ import annotations

import re
from enum import Enum, auto

import pyarrow as pa
import pyarrow.compute as pc

from cylogit.cli.messages import row_of
from cylogit.cli.values import TRUTH, Notation
from cylogit.errors import InputError

MOST_REMEMBERED = 1000

_LEADING_ZERO = r"^\s*0\d"
# Levels that a number would not keep apart: 007 and 7, 1E2 and 100, or very long identifiers.
_CODE = r"^\s*([+-]?0\d|\+)|[a-zA-Z]|\d{16}\s*$"
# An amount, a date or a time, with the symbols before it and the unit after it.
_AMOUNT = re.compile(
    r"([^\w<>]*|[A-Z]{3}\s)\d+(?:[\s.,'\u2019_]\d+|[-/]\w+[-/]\d+|[T:]\d+)*([\W_]*[^\d]{0,4})"
)


class Use(Enum):
    """What the formula and the options say about a column."""

    UNSTATED = auto()
    NUMBER = auto()
    FACTOR = auto()  # Its levels are numbers if that loses nothing.
    TEXT = auto()


class Kind(Enum):
    """What a column's text becomes."""

    NUMBER = auto()
    BOOLEAN = auto()
    TEXT = auto()

    def convert(self, text: pa.Array, notation: Notation, name: str) -> pa.Array:
        """The column as a fit takes it."""
        if self is Kind.TEXT:
            coded = notation.levels(text)
            levels = pa.array(coded.levels, pa.string()).dictionary_encode()
            return levels.take(coded.codes)
        numbers = notation.numbers(text, name)
        return numbers if self is Kind.NUMBER else numbers.cast(pa.bool_())


class Evidence:
    """Examples of what one column holds, gathered batch by batch."""

    def __init__(self, name: str, use: Use) -> None:
        self.name, self.use = name, use
        self.number: str | None = None
        self.code: str | None = None
        self.words: set[str] = set()
        self.first_word = ""
        self.advice = ""
        self.is_typed = False

    def add(self, text: pa.Array, notation: Notation, label: str, start: int) -> None:
        """Take in the cells of a file from row `start` on."""
        if self.use in (Use.NUMBER, Use.TEXT):
            return
        self.is_typed |= notation.is_typed
        cells = text.unique() if self.words or self.use is Use.FACTOR else text
        numbers, others = notation.parse(cells)
        if others is not None:
            words = cells.filter(others).unique()[:MOST_REMEMBERED].to_pylist()
            if not self.words:
                row = start + pc.index(text, words[0]).as_py()
                self.first_word = f"{words[0][:60]!r} ({row_of(label, row)})"
                self.advice = notation.advice(words[0])
            if len(self.words) < MOST_REMEMBERED:
                self.words.update(word.strip() for word in words)
        cells = cells.filter(pc.invert(pc.is_nan(numbers)))
        if not len(cells):
            return
        self.number = self.number or cells[0].as_py()
        pattern = _CODE if self.use is Use.FACTOR else _LEADING_ZERO
        if self.code is None and (
            self.use is Use.FACTOR or pc.all(pc.equal(pc.floor(numbers), numbers)).as_py()
        ):
            codes = cells.filter(pc.match_substring_regex(cells, pattern))
            self.code = codes[0].as_py() if len(codes) else None

    def kind(self) -> Kind:
        """The verdict. A column that could be either is an error."""
        if self.use in (Use.NUMBER, Use.TEXT):
            return Kind.NUMBER if self.use is Use.NUMBER else Kind.TEXT
        if self.words and not self.number and {w.lower() for w in self.words} <= TRUTH.keys():
            return Kind.TEXT if self.is_typed else Kind.BOOLEAN
        if self.use is Use.FACTOR:
            return Kind.TEXT if self.words or self.code or self.is_typed else Kind.NUMBER
        column, as_factor = f"column {self.name!r}", f"--categorical {self.name!r}"
        if self.words and (self.number or self._are_amounts()):
            found = f"numbers such as {self.number!r}, but also" if self.number else "text like"
            raise InputError(
                f"{column} holds {found} {self.first_word}. {self.advice} If it is a factor, pass "
                f"{as_factor}."
            )
        if self.code or (self.number and self.is_typed):
            found = f"{self.code!r}, with a leading zero" if self.code else "numbers stored as text"
            raise InputError(
                f"{column} holds {found}, so it could be codes or amounts. Pass {as_factor} or "
                f"--numeric {self.name!r}."
            )
        return Kind.TEXT if self.words else Kind.NUMBER

    def _are_amounts(self) -> bool:
        """Whether most words are numbers in disguise, such as $1,200 or 12 kg; 1st, 2nd are not."""
        amounts = [match for word in self.words if (match := _AMOUNT.fullmatch(word[:60]))]
        units = {match[2].strip(" )") for match in amounts}
        return 2 * len(amounts) > len(self.words) and len(units) <= 1 + len(amounts) // 8
