"""Where the table is in a CSV file: its delimiter, its header and its decimal mark.

The header is the line that names the columns which the job needs, and every line below it is data.
"""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Set
from itertools import islice
from typing import NamedTuple

from cylogit.errors import InputError

DELIMITERS = ",;\t|"
HEAD_CHARACTERS = 1 << 20
HEAD_LINES = 1000
LONGEST_LINE = 1 << 21
MOST_TITLE_LINES = 100

# Either 1234 with a separator of thousands, or a little more than 1.
AMBIGUOUS_NUMBER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"
NUMBER = re.compile(r"[+-]?(?:\d*([.,]))?\d+(?:[eE][+-]?\d+)?")


class Dialect(NamedTuple):
    """What the user says about CSV files. None means that the file must show it."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    skip: int | None = None
    na: tuple[str, ...] | None = None
    quote: str | None = None
    row_names: bool = False


class Layout(NamedTuple):
    """A table within a file. `rows` are its first few, and start below `n_lines_above` lines.

    Each row has `width` fields, of which any beyond the header's are empty. In a table that
    `is_aligned`, any run of spaces is one delimiter.
    """

    delimiter: str
    is_aligned: bool
    quote: str | None
    n_lines_above: int
    header: list[str]
    width: int
    rows: list[list[str]]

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
                number = NUMBER.fullmatch(cell)
                if number and number[1] and not re.fullmatch(AMBIGUOUS_NUMBER, cell):
                    marks.add(number[1])
                    break
        return marks


def trimmed(text: str) -> str:
    """A name or level without the spaces around it, and with its accents composed."""
    return unicodedata.normalize("NFC", text.strip())


def _filled(row: list[str]) -> list[str]:
    return [trimmed(cell) for cell in row if cell.strip()]


def is_blank(row: list[str]) -> bool:
    """Whether these are the cells of a line that holds nothing but spaces."""
    return len(row) < 2 and not _filled(row)


class _Line(NamedTuple):
    """A line's cells, where it ends, and the text of its start. A quoted break ends no line."""

    cells: list[str]
    number: int
    text: str


def _split(head: str, delimiter: str, is_aligned: bool, quote: str | None) -> list[_Line]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    texts = list(islice(io.StringIO(head, newline=""), 10 * HEAD_LINES))
    reader = csv.reader(
        (text.rstrip(" \r\n") + "\n" for text in texts) if is_aligned else texts,
        delimiter=delimiter,
        skipinitialspace=is_aligned or delimiter != " ",
        quoting=csv.QUOTE_NONE if quote == "" else csv.QUOTE_MINIMAL,
    )
    lines: list[_Line] = []
    for cells in islice(reader, HEAD_LINES):
        lines.append(_Line(cells, reader.line_num, texts[lines[-1].number if lines else 0]))
    is_cut = len(head) >= HEAD_CHARACTERS and reader.line_num == len(texts)
    return lines[:-1] if is_cut else lines


def _find_header(head: str, dialect: Dialect, wanted: Set[str]) -> tuple[str, list[_Line], int]:
    """The delimiter, the lines that it splits, and the place of the one with most wanted names."""
    first = dialect.skip or 0
    last = MOST_TITLE_LINES if dialect.skip is None else first
    best, best_rank = None, (0, False, False, 0, 0)
    for delimiter in dialect.delimiter or DELIMITERS + " ":
        if best and delimiter not in head:
            continue
        is_last_resort = delimiter == " " and not dialect.delimiter
        lines = _split(head, delimiter, is_last_resort, dialect.quote)
        for place, line in enumerate(lines[first : last + 1], first):
            if is_last_resort and set(re.sub('"[^"]*"', "", line.text)) & set(DELIMITERS):
                continue
            names = set(_filled(line.cells))
            rank = (len(wanted & names), not is_last_resort, len(names) > 1, -place, len(names))
            if names and (best is None or rank > best_rank):
                best, best_rank = (delimiter, lines, place), rank
    if best is None:
        if len(head) >= HEAD_CHARACTERS:
            raise InputError(f"no header ends within its first {HEAD_CHARACTERS:,} characters.")
        raise InputError("it is empty: there is no header that names the columns.")
    return best


def _check_header(lines: list[_Line], place: int, wanted: Set[str]) -> None:
    """Refuse a header that may be a row, or that has rows above it."""
    names = _filled(lines[place].cells)
    if wanted.isdisjoint(names) and any(map(NUMBER.fullmatch, names)):
        raise InputError(
            f"line {place + 1} holds numbers, and no line names the columns needed. Add a "
            f"header, or pass --skip {place} if that line is the header."
        )
    for above, line in enumerate(lines[:place], 1):
        filled = _filled(line.cells)
        # A short title may hold a number too, as "Sales,2024" does.
        looks_like = any if len(filled) > 2 else all
        if len(filled) >= max(len(names), 2) and looks_like(map(NUMBER.fullmatch, filled)):
            raise InputError(
                f"line {above} looks like data, but the header is on line {place + 1}. Move "
                f"the header up, or pass --skip {place} to ignore the lines above it."
            )


def find_layout(head: str, dialect: Dialect, wanted: Set[str]) -> Layout:
    """The table in a file that starts with `head`."""
    delimiter, lines, place = _find_header(head, dialect, wanted)
    if dialect.skip is None:
        _check_header(lines, place, wanted)
    top = lines[place]
    header = [""] * dialect.row_names + top.cells
    below = [line for line in lines[place + 1 :] if len(header) == 1 or not is_blank(line.cells)]
    rows = [line.cells for line in below]
    widths = {len(row) for row in rows if row}
    width = len(rows[0]) if rows and rows[0] else len(header)
    has_spare = not any(_filled(row[len(header) :]) for row in rows)
    if widths == {len(header) + 1} and not dialect.row_names:
        # R's write.table leaves the row names out of the header, and quotes all names.
        is_quoted = top.text.count('"') >= 2 * len(header)
        is_quoted &= all(line.text.startswith('"') for line in below if line.cells)
        names = [row[0] for row in rows if row]
        if is_quoted and len(set(names)) == len(names) and not has_spare:
            header = ["", *header]
        elif is_quoted or not has_spare:
            raise InputError(
                f"the header has {len(header)} fields, but the rows have {width}. If they start "
                "with row names, as R writes them, pass --row-names; otherwise complete the "
                f"header, and put quotes around any value that holds {delimiter!r}."
            )
    elif width < len(header) and not _filled(header[width:]):
        header = header[:width]
    elif width < len(header) or not has_spare or len(header) in widths:
        width = len(header)
    is_aligned = delimiter == " " and not dialect.delimiter
    return Layout(delimiter, is_aligned, dialect.quote, top.number, header, width, rows)
