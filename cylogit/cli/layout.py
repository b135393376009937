"""Where the table is in a CSV file: its delimiter, its header and its decimal mark.

DuckDB's own detection may take ragged rows for a title and skip them. Here the header is the line
that names the columns which the job needs, and every line below it is data.
"""

from __future__ import annotations

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from types import SimpleNamespace
from typing import Any, NamedTuple

from cylogit.errors import InputError

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 1 << 20
HEAD_LINES = 1000
MOST_TITLE_LINES = 100

# Either 1234 with a separator of thousands, or a little more than 1.
AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
_NUMBER = re.compile(r"[+-]?(?:\d*([.,]))?\d+(?:[eE][+-]?\d+)?")


class Dialect(NamedTuple):
    """What the user says about CSV files. None means that the file must show it."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    na: tuple[str, ...] | None = None


class Layout(NamedTuple):
    """A table within a file. `rows` are its first few, and `n_above` counts lines above it.

    DuckDB can be trusted only with a file that `is_tidy`.
    """

    delimiter: str
    is_tidy: bool
    n_above: int
    header: list[str]
    rows: list[list[str]]

    def tidied(self, text: Iterable[str]) -> Iterator[str]:
        """The file's table, written again line for line in the plainest way."""
        echo: Any = SimpleNamespace(write=str)
        write = csv.writer(echo, delimiter=self.delimiter).writerow
        lines = iter(text)
        for _ in islice(_records(lines, self.delimiter), self.n_above + 1):
            yield write("x" * len(self.header))
        for cells in csv.reader(lines, delimiter=self.delimiter, strict=True):
            yield write(() if len(self.header) > 1 and _is_blank(cells) else cells)

    def decimal_mark(self, columns: Iterable[int]) -> str | None:
        """The mark that these columns use, or None if a number like 1.234 would be in doubt."""
        shown = self._marks(columns)
        if len(shown) == 1:
            return shown.pop()
        if shown or self.delimiter == ",":
            return "."
        doubtful = self.delimiter == ";" or "," in self._marks(range(len(self.header)))
        return None if doubtful else "."

    def _marks(self, columns: Iterable[int]) -> set[str]:
        marks = set()
        for j in columns:
            for cell in (row[j].strip() for row in self.rows if j < len(row)):
                number = _NUMBER.fullmatch(cell)
                if number and number[1] and not re.fullmatch(AMBIGUOUS_NUMBER, cell):
                    marks.add(number[1])
                    break
        return marks


def trimmed(text: str) -> str:
    """A name or level without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip())


def _filled(row: list[str]) -> list[str]:
    return [trimmed(cell) for cell in row if cell.strip()]


def _is_blank(row: list[str]) -> bool:
    return len(row) < 2 and not _filled(row)


def _records(lines: Iterable[str], delimiter: str) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), HEAD_CHARACTERS))
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _is_tidy(head: str, lines: list[tuple[list[str], int]], header: int) -> bool:
    """Whether the first lines are free of what DuckDB refuses or, worse, misreads.

    It takes the first line break, even a quoted one, for the only kind; misses a quote that
    follows a byte-order mark; and takes a line of spaces for a row.
    """
    ends = [head[max(end - 2, 0) : end] for _, end in lines]
    breaks = re.findall(r"\r\n|\r|\n", head[: lines[header][1]])
    breaks += [end if end == "\r\n" else end[-1] for end in ends if end[-1] in "\r\n"]
    has_spaces = len(lines[header][0]) > 1 and any(row and _is_blank(row) for row, _ in lines)
    return len(set(breaks)) < 2 and not has_spaces and not re.match(r'"[^"]*[\r\n,;\t|]', head)


def _split(head: str, delimiter: str) -> list[tuple[list[str], int]]:
    """The cells of the first lines, each with where it ends. A quoted break ends no line."""
    text = io.StringIO(head, newline="")
    lines = [(cells, text.tell()) for cells in islice(_records(text, delimiter), HEAD_LINES)]
    return lines[:-1] if len(head) >= HEAD_CHARACTERS and text.tell() == len(head) else lines


def find_layout(head: str, dialect: Dialect, is_wanted: Callable[[str], bool]) -> Layout:
    """The table in a file that starts with `head`. Its header has the most wanted names."""
    first = dialect.skip or 0
    last = MOST_TITLE_LINES if dialect.skip is None else first
    best, best_rank = None, (0, False, 0, 0)
    for delimiter in dialect.delimiter or DELIMITERS:
        if best and delimiter not in head:
            continue
        lines = _split(head, delimiter)
        for place, (cells, _) in enumerate(lines[first : last + 1], first):
            names = list(dict.fromkeys(_filled(cells)))
            rank = (sum(map(is_wanted, names)), len(names) > 1, -place, len(names))
            if names and (best is None or rank > best_rank):
                best, best_rank = (delimiter, place, cells, lines), rank
    if best is None:
        if len(head) >= HEAD_CHARACTERS:
            raise InputError(f"no header ends within its first {HEAD_CHARACTERS:,} characters.")
        raise InputError("it is empty: there is no header that names the columns.")
    delimiter, place, header, lines = best
    names = _filled(header)
    if dialect.skip is None:
        if not best_rank[0] and any(map(_NUMBER.fullmatch, names)):
            raise InputError(
                f"line {place + 1} holds numbers, and no line names the columns needed. Add a "
                f"header, or pass --skip {place} if that line is the header."
            )
        for above, (cells, _) in enumerate(lines[:place], 1):
            filled = _filled(cells)
            # A short title may hold a number too, as "Sales,2024" does.
            looks_like = any if len(filled) > 2 else all
            if len(filled) >= max(len(names), 2) and looks_like(map(_NUMBER.fullmatch, filled)):
                raise InputError(
                    f"line {above} looks like data, but the header is on line {place + 1}. Move "
                    f"the header up, or pass --skip {place} to ignore the lines above it."
                )
    rows = [cells for cells, _ in lines[place + 1 :] if len(header) == 1 or not _is_blank(cells)]
    return Layout(delimiter, _is_tidy(head, lines, place), place, header, rows)
