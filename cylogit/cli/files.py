"""The one place that reads data files: Parquet, and CSV as text."""

from __future__ import annotations

import codecs
import csv
import glob
import io
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import NamedTemporaryFile
from threading import Event

import duckdb
import pyarrow as pa

from cylogit.cli.engine import COMPRESSIONS, Database, connect, cursor, file_literal, literal
from cylogit.cli.layout import HEAD_CHARACTERS, Dialect, Layout, find_layout, trimmed
from cylogit.cli.messages import located
from cylogit.cli.values import Notation
from cylogit.data.frames import Frame, read_column
from cylogit.errors import InputError

BATCH_ROWS = 61_440  # DuckDB queues batches of a whole row group, twice this, without bound.
BATCH_CELLS = 1 << 21
MOST_DIGITS = 38  # DuckDB reads a longer decimal as a float.

_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a workbook", b"\xd0\xcf\x11\xe0": "a workbook"}
_ENCODING_ADVICE = "Name its encoding, as in --encoding cp1252 or --encoding utf-16."


class DataFile(ABC):
    """One input file. `header` spells the columns' names as it does, and `names` trims them."""

    header: list[str]
    n_rows: int | None = None
    rounded: frozenset[int] = frozenset()  # The columns that cannot be read exactly.

    def __init__(self, label: str, path: str, database: Database) -> None:
        self.label, self.path, self._database = label, path, database

    def _name_columns(self, header: list[str]) -> None:
        self.header = header
        self.names = list(map(trimmed, header))
        self._frame = Frame(self.names, 0, header.__getitem__, read_column)

    def position(self, name: str) -> int:
        """Where the one column of this name is."""
        with located(self.label):
            return self._frame.position(trimmed(name))

    def split_names(self, arguments: Sequence[str]) -> list[str]:
        """The columns that some arguments list. One that is a column's name is not split."""
        lists = ([text] if text in self.names else text.split(",") for text in arguments)
        return list(dict.fromkeys(trimmed(n) for names in lists for n in names if n.strip()))

    @abstractmethod
    def notation(self, columns: Sequence[int]) -> Notation:
        """How these columns write numbers and missing values, if they hold text."""

    @abstractmethod
    def batches(self, columns: Sequence[int], flag: bool = False) -> Iterator[pa.RecordBatch]:
        """These columns of every row, in order. A file with no rows gives one empty batch.

        With `flag`, one more column is false for the wholly empty rows that spreadsheets leave.
        """

    def _query(self, source: str, columns: Sequence[int], more: str) -> Iterator[pa.RecordBatch]:
        selection = ", ".join(f"#{j + 1} AS v{i}" for i, j in enumerate(columns)) + more
        with self._connected() as connection:
            n_rows = min(BATCH_ROWS, max(BATCH_CELLS // len(columns), 2048))
            reader = connection.sql(f"SELECT {selection} FROM {source}").to_arrow_reader(n_rows)
            batch = None
            for batch in reader:
                yield batch
            if batch is None:
                yield pa.RecordBatch.from_pylist([], reader.schema)

    @contextmanager
    def _connected(self) -> Iterator[Database]:
        with located(self.label), cursor(self._database) as connection:
            try:
                yield connection
            except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
                raise InputError(self._explain(str(error))) from error

    def _explain(self, report: str) -> str:
        reason = report.partition("\n")[0].rpartition("Error: ")[2].replace(self.path, self.label)
        return f"it cannot be read, and may be damaged or cut short: {reason}"


class ParquetFile(DataFile):
    """A Parquet file, whose columns keep their types."""

    def __init__(self, label: str, path: str, database: Database, dialect: Dialect) -> None:
        super().__init__(label, path, database)
        self._notation = Notation(dialect.decimal or ".", dialect.na or (), is_typed=True)
        name = file_literal(path)
        with self._connected() as connection:
            # A query's own column names would be changed where they differ only in case.
            tree = connection.sql(
                f"SELECT name, num_children, precision FROM parquet_schema({name})"
            )
            header, nested = [], 0
            for field, n_children, digits in tree.fetchall()[1:]:
                if nested:
                    nested -= 1
                else:
                    header.append(field)
                nested += n_children or 0
                if (digits or 0) > MOST_DIGITS:
                    self.rounded |= {len(header) - 1}
            count = connection.sql(f"SELECT num_rows FROM parquet_file_metadata({name})")
            self.n_rows = count.fetchall()[0][0]
        self._name_columns(header)

    def notation(self, columns: Sequence[int]) -> Notation:
        """Parquet has nulls, so no text means missing unless the user says so."""
        return self._notation

    def batches(self, columns: Sequence[int], flag: bool = False) -> Iterator[pa.RecordBatch]:
        """These columns of every row, in order."""
        source = f"read_parquet({file_literal(self.path)}, hive_partitioning = false)"
        return self._query(source, columns, ", true" * flag)


class CsvFile(DataFile):
    """A CSV file in UTF-8. Every column is read as text. `check` fails if it is damaged."""

    def __init__(
        self,
        label: str,
        path: str,
        database: Database,
        dialect: Dialect,
        layout: Layout,
        check: Future[None],
    ) -> None:
        super().__init__(label, path, database)
        self._dialect, self._layout, self._check = dialect, layout, check
        self._name_columns(layout.header)

    def notation(self, columns: Sequence[int]) -> Notation:
        """The user's choices, or else the decimal mark that the first rows show."""
        return Notation(
            self._dialect.decimal or self._layout.decimal_mark(columns), self._dialect.na
        )

    def batches(self, columns: Sequence[int], flag: bool = False) -> Iterator[pa.RecordBatch]:
        """These columns of every row, in order. Blank lines are not rows."""
        layout = self._layout
        types = ", ".join(f"c{j}: 'VARCHAR'" for j in range(len(self.header)))
        source = (
            f"read_csv({file_literal(self.path)}, auto_detect = false, columns = {{{types}}}, "
            f"delim = {literal(layout.delimiter)}, quote = '\"', "
            f"escape = '\"', skip = {layout.n_above}, header = true, strict_mode = true, "
            f"compression = '{_compression(self.path) or 'none'}', allow_quoted_nulls = false, "
            "hive_partitioning = false, buffer_size = 4194304)"
        )
        cells = ", ".join(f"nullif(c{j}, '')" for j in range(len(self.header)))
        batches = self._query(source, columns, f", coalesce({cells}) IS NOT NULL" * flag)
        try:
            first = next(batches)
            self._check_start(first, columns)
            yield first
            yield from batches
        except InputError:
            self._check.result()  # Damage is the cause of whatever else seems wrong.
            raise
        self._check.result()

    def _check_start(self, batch: pa.RecordBatch, columns: Sequence[int]) -> None:
        """Make sure that DuckDB starts at the row below the header that was found."""
        if not self._layout.rows or len(self.header) == 1:
            return
        row = self._layout.rows[0]
        expected = [row[j].strip() for j in columns if j < len(row)]
        found = [column[0].as_py() for column in batch.columns[: len(columns)] if len(column)]
        if [(cell or "").strip() for cell in found] != expected:
            raise InputError(
                f"{self.label}: the quotes or line endings of its first lines leave it unclear "
                "where the rows start. Remove any lines above the header, or save it again."
            )

    def _explain(self, report: str) -> str:
        line = re.search(r"CSV Error on Line: (\d+)", report)
        place = f"line {int(line[1]):,}" if line else "a line"
        if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", report):
            found = "more" if int(counts[2]) > int(counts[1]) else counts[2]
            return (
                f"the header has {counts[1]} fields, but {place} has {found}. Complete or remove "
                f"that line, and put quotes around any value that holds {self._layout.delimiter!r}."
            )
        if "unterminated quote" in report:
            return f'{place} has a stray or unclosed quote. Inside quotes, write " as "".'
        if "Invalid unicode" in report:
            return f"{place} is not utf-8 text. {_ENCODING_ADVICE}"
        if "Maximum line size" in report:
            return (
                f"{place} is longer than the limit of 2 MB, or opens a quote and never closes it."
            )
        if "state machine" in report:
            return "it mixes line endings (LF and CRLF), or has a stray quote. Save it again."
        return super()._explain(report)


def _compression(path: str) -> str | None:
    return COMPRESSIONS.get(os.path.splitext(path)[1].lower())


def _check_compressed(label: str, path: str, job_ended: Event) -> None:
    """Read a compressed file through. DuckDB misses a cut in zstd, and a bad checksum in gzip."""
    if (compression := _compression(path)) is None:
        return
    try:
        with open(path, "rb") as file, pa.input_stream(file, compression) as stream:
            while not job_ended.is_set() and stream.read_buffer(1 << 20):
                pass
    except OSError as error:
        raise InputError(f"{label}: it is damaged or cut short: {error}") from error


def expand(patterns: Sequence[str]) -> list[str]:
    """The files that the arguments name. The matches of a pattern come in order of name."""
    paths = []
    for pattern in patterns:
        if os.path.isdir(pattern):
            example = os.path.join(pattern, "*.parquet")
            raise InputError(f"{pattern} is a folder. Name its files, as in {example!r}.")
        if pattern == "-" or os.path.exists(pattern):
            paths.append(pattern)
        elif matches := sorted(filter(os.path.isfile, glob.glob(pattern, recursive=True))):
            paths += matches
        else:
            raise InputError(f"there is no file {pattern!r}. Only local files can be read.")
    return paths


def count_rows(files: Sequence[DataFile]) -> int | None:
    """The number of rows, if every file states its own."""
    counts = [file.n_rows for file in files]
    return None if None in counts else sum(filter(None, counts))


def _copy_aside(blocks: Iterable[bytes], cleanup: ExitStack) -> str:
    """The path of a temporary file that holds these bytes."""
    copy = cleanup.enter_context(NamedTemporaryFile(prefix="cylogit-"))  # noqa: SIM115
    copy.writelines(blocks)
    copy.flush()
    return copy.name


def _prepare(
    name: str, dialect: Dialect, is_wanted: Callable[[str], bool], cleanup: ExitStack
) -> tuple[str, str, Layout | None]:
    """What messages call a file, a path from which DuckDB can read it, and its layout if CSV."""
    label, path = "standard input" if name == "-" else name, os.path.abspath(name)
    # A pipe can be read only once, and DuckDB takes a backslash or undecodable name amiss.
    if name == "-" or not os.path.isfile(name) or re.search(r"[\\\ud800-\udfff]", path):
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as stream:
            path = _copy_aside(iter(partial(stream.read, 1 << 20), b""), cleanup)
    with open(path, "rb") as stream:
        magic = stream.read(4)
    if magic == b"PAR1" or name.lower().endswith(".parquet"):
        return label, path, None
    compression = _compression(name)
    is_utf8 = codecs.lookup(dialect.encoding).name in ("utf-8", "utf-8-sig")

    def text() -> io.TextIOWrapper:
        stream = pa.input_stream(open(path, "rb"), compression)  # noqa: SIM115
        return io.TextIOWrapper(stream, "utf-8-sig" if is_utf8 else dialect.encoding, newline="")

    with located(label):
        if magic in _OTHER_FORMATS:
            raise InputError(f"it is {_OTHER_FORMATS[magic]}. Save the table as CSV or Parquet.")
        try:
            with text() as lines:
                head = lines.read(HEAD_CHARACTERS)
            if "\0" in head:
                raise UnicodeError
            layout = find_layout(head, dialect, is_wanted)
            if not (layout.is_tidy and is_utf8 and compression == _compression(path)):
                with text() as lines:
                    blocks = iter(partial(lines.read, HEAD_CHARACTERS), "")
                    copy = blocks if layout.is_tidy else layout.tidied(lines)
                    path = _copy_aside(map(str.encode, copy), cleanup)
        except csv.Error as error:
            raise InputError(f"it has a stray or unclosed quote: {error}.") from None
        except UnicodeError:
            raise InputError(f"it is not {dialect.encoding} text. {_ENCODING_ADVICE}") from None
        except OSError as error:
            raise InputError(f"it cannot be read: {error}") from error
    return label, path, layout


@contextmanager
def open_files(
    names: Sequence[str], dialect: Dialect, is_wanted: Callable[[str], bool], threads: int
) -> Iterator[list[DataFile]]:
    """The files, with their headers read. `is_wanted` knows the names that a header may hold."""
    with ExitStack() as cleanup:
        prepared = [_prepare(name, dialect, is_wanted, cleanup) for name in names]
        database = cleanup.enter_context(connect([path for _, path, _ in prepared], threads))
        checker, job_ended = cleanup.enter_context(ThreadPoolExecutor(1)), Event()
        cleanup.callback(job_ended.set)
        check = partial(_check_compressed, job_ended=job_ended)
        yield [
            CsvFile(label, path, database, dialect, layout, checker.submit(check, label, path))
            if layout
            else ParquetFile(label, path, database, dialect)
            for label, path, layout in prepared
        ]
