"""The rows below a CSV file's header, in blocks that polars cannot misread.

polars pads a short row, overlooks a long one unless it reads every column, and makes a row of a
blank line. So it is given only *regular* blocks: each line is one whole row, and quotes stand only
around fields. Any other block goes through Python's csv module, which either writes it again
plainly or finds the line at fault.
"""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import Any, TextIO

import numpy as np
import polars as pl

from cylogit.cli.layout import LONGEST_LINE, NUMBER, Layout, is_blank
from cylogit.errors import InputError

BLOCK_CHARACTERS = 3 << 20
_NEWLINE, _QUOTE = b'\n"'
_QUOTE_ADVICE = "If quotes in this file are ordinary characters, pass --quote ''."


def _count_regular(block: bytes, layout: Layout) -> int | None:
    """The number of lines in a block that ends in a newline, or None if it is not regular."""
    delimiter, width = layout.delimiter.encode(), layout.width
    if b"\r" in block and block.count(b"\r") != block.count(b"\r\n"):
        return None
    if layout.is_aligned and any(gap in block for gap in (b"  ", b"\n ", b" \n", b" \r")):
        return None
    data = np.frombuffer(block, np.uint8)
    is_mark = data == _NEWLINE
    n_lines = int(np.count_nonzero(is_mark))
    is_mark |= data == ord(delimiter)
    if b'"' not in block:
        marks = data.compress(is_mark)
    elif layout.quote == "":
        return None
    else:
        places = np.flatnonzero(is_mark | (data == _QUOTE))
        marks = data[places]
        is_quote = marks == _QUOTE
        quotes = places.compress(is_quote)
        neighbours = np.concatenate([data[quotes[::2] - 1], data[quotes[1::2] + 1]])
        if not np.isin(neighbours, list(delimiter + b'"\r\n'), kind="table").all():
            return None
        marks = marks.compress(~(is_quote | np.logical_xor.accumulate(is_quote)))
    if len(marks) != n_lines * width or (marks[width - 1 :: width] != _NEWLINE).any():
        return None
    spare = delimiter * (width - len(layout.header))
    if spare and block.count(spare + b"\n") + block.count(spare + b"\r\n") != n_lines - 1:
        return None
    return n_lines


def _are_rows(lines: list[str], cells: list[str], layout: Layout) -> bool:
    """Whether the lines that a quote has joined into these cells look like rows of their own.

    They do if each has a row's fields, or if two have numbers where the cells do, counting from
    either end. Text with a real line break leaves at most one such line.
    """
    width, gap = layout.width, None if layout.is_aligned else layout.delimiter
    split = [text.split(gap) for text in lines if text.strip()]
    if set(map(len, split)) == {width}:
        return True
    numeric = [j for j, cell in enumerate(cells) if NUMBER.fullmatch(cell.strip())]
    n_alike = sum(
        all(any(NUMBER.fullmatch(fields[k].strip()) for k in (j, j - width)) for j in numeric)
        for fields in split
        if len(fields) >= width
    )
    return bool(numeric) and n_alike > 1


def _check_row(cells: list[str], lines: list[str], layout: Layout, line: int) -> None:
    """Refuse a row, which starts on this line, if it is ragged or seems to hold other rows."""
    n_names, delimiter = len(layout.header), layout.delimiter
    if len(cells) != layout.width or "".join(cells[n_names:]).strip():
        shown = layout.width if len(cells) != layout.width else n_names
        raise InputError(
            f"the table has {shown} fields, but line {line:,} has {len(cells)}. Complete or remove "
            f"that line, and put quotes around any value that holds {delimiter!r}."
        )
    if len(lines) > 1 and layout.quote is None and _are_rows(lines, cells, layout):
        raise InputError(
            f"a quote joins lines {line:,} to {line + len(lines) - 1:,}, though they look like "
            f"""rows. If they are one row, pass --quote '"'. {_QUOTE_ADVICE}"""
        )


def _rewrite(text: str, rest: Iterator[str], layout: Layout, line: int) -> tuple[str, int]:
    """The rows that start in `text`, written plainly, and the number of lines that they took.

    `line` is the number of its first line. The last row may run on into the `rest` of the file.
    """
    own = io.StringIO(text, newline="").readlines()
    lines: list[str] = []  # Those of the row that is being read.
    edge = re.escape(layout.delimiter)
    padded = re.compile(rf'(?<![^{edge}]) *("(?:[^"]|"")*") *(?![^{edge}\r\n])')
    may_be_padded = layout.delimiter != " " and layout.quote != "" and '"' in text

    def feed() -> Iterator[str]:
        for one in chain(own, rest):
            if not lines and layout.is_aligned:
                one = one.rstrip(" \r\n") + "\n"
            elif not lines and may_be_padded and (' "' in one or '" ' in one):
                one = padded.sub(r"\1", one)
            lines.append(one)
            yield one

    rewritten, n_lines = io.StringIO(), 0
    write = csv.writer(rewritten, delimiter=layout.delimiter).writerow
    quoting = csv.QUOTE_NONE if layout.quote == "" else csv.QUOTE_MINIMAL
    style = {"delimiter": layout.delimiter, "skipinitialspace": layout.is_aligned}
    try:
        for cells in csv.reader(feed(), quoting=quoting, strict=True, **style):  # type: ignore[arg-type]
            if layout.width == 1 or not is_blank(cells):
                _check_row(cells or [""], lines, layout, line + n_lines)
                write(cells)
            n_lines += len(lines)
            lines.clear()
            if n_lines >= len(own):
                break
    except csv.Error:
        raise InputError(
            f'line {line + n_lines:,} has a stray or unclosed quote. Inside quotes, write " as "". '
            + _QUOTE_ADVICE
        ) from None
    return rewritten.getvalue(), n_lines


def read_blocks(stream: TextIO, layout: Layout) -> Iterator[bytes]:
    """The rows in UTF-8, a block at a time. Each block starts with a made-up header.

    That header also keeps polars from taking a row's first bytes for a sign of compression.
    """
    header = layout.delimiter.join(f"c{j}" for j in range(layout.width)) + "\n"
    for _ in range(layout.n_lines_above):
        stream.readline()
    line = layout.n_lines_above + 1
    rest = iter(partial(stream.readline, LONGEST_LINE), "")
    while text := stream.read(BLOCK_CHARACTERS):
        end = next(rest, "")
        if len(end) == LONGEST_LINE:
            line += text.count("\n")
            raise InputError(f"line {line:,} is longer than the limit of 2 MB.")
        end += "" if (end or text)[-1] in "\r\n" else "\n"
        try:
            block = "".join((header, text, end)).encode()
        except UnicodeEncodeError as error:  # The stream has escaped a byte that is not text.
            line += text.count("\n", 0, error.start - len(header))
            raise UnicodeError(f"line {line:,}") from None
        if n_lines := _count_regular(block, layout):
            line += n_lines - 1
        else:
            text, n_lines = _rewrite(text + end, rest, layout, line)
            block = (header + text).encode()
            line += n_lines
        yield block
    if not layout.rows:
        yield header.encode()


def number_types(layout: Layout, columns: Iterable[int]) -> dict[int, Any]:
    """The type to try for each of these columns that starts with plain numbers alone."""
    starts = {j: "".join(row[j] for row in layout.rows if j < len(row)) for j in columns}
    plain = {j: text for j, text in starts.items() if re.fullmatch(r"[-+.e\d]*\d", text)}
    return {j: pl.Float64 if re.search("[.e]", text) else pl.Int64 for j, text in plain.items()}


def has_leading_zero(block: bytes) -> bool:
    """Whether a 0 that is followed by a digit stands anywhere but after a digit or a point."""
    digits = np.frombuffer(block, np.uint8) - np.uint8(ord("0"))  # It wraps: "." becomes 254.
    is_start = (digits[:-2] > 9) & (digits[:-2] != 254)
    return bool((is_start & (digits[1:-1] == 0) & (digits[2:] <= 9)).any())


def scan_block(block: bytes, layout: Layout, types: dict[int, Any]) -> pl.LazyFrame:
    """The fields of a block, as text unless they are given `types`."""
    schema = {f"c{j}": types.get(j, pl.String) for j in range(layout.width)}
    return pl.scan_csv(block, separator=layout.delimiter, schema=schema)


def split_rows(block: bytes, n_rows: int) -> pl.Series:
    """The text of each row of a block. A row is a line, unless it has a break within quotes."""
    rows = pl.read_lines(block).to_series()[1:]
    if len(rows) == n_rows:
        return rows
    return pl.Series(re.findall(r'((?:[^"\r\n]+|"[^"]*")*+)\r?\n', block.decode())[1:])
