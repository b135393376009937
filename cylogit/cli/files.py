"""The one place that reads data files: CSV as text, and Parquet, Arrow and JSON Lines as typed."""

import codecs
import io
import json
import os
import re
import shutil
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import filterfalse, islice
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple, TextIO, TypeAlias

import polars as pl

from cylogit.cli import records
from cylogit.cli.layout import HEAD_CHARACTERS, Dialect, Layout, find_layout, trimmed
from cylogit.cli.paths import partition_keys, suffixes
from cylogit.cli.values import Notation, is_text
from cylogit.data.reading.frames import Frame, read_column
from cylogit.errors import InputError

BATCH_ROWS = 1 << 17
# The position of a column that holds each whole row, as a CSV file writes it.
WHOLE_ROW = -1

# The levels of some columns of text, by their positions.
Enums: TypeAlias = Mapping[int, pl.Enum]
# Starts reading the columns at some positions afresh. It may add each of the Enums after them.
Reader: TypeAlias = Callable[[list[int], Enums], Iterable[pl.DataFrame]]

_OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a workbook", b"\xd0\xcf\x11\xe0": "a workbook"}
_NOT_TEXT = re.compile(r"[\ud800-\udfff]")  # How Python escapes bytes that it cannot decode.
_ARROW_FILE, _ARROW_STREAM = b"ARROW1\0\0", b"\xff\xff\xff\xff"


def map_ahead(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    """Like `map`, but the next few results are made while the caller uses this one."""
    n_workers = min(pl.thread_pool_size(), 8)  # Each holds a batch, so more would cost memory.
    pool = ThreadPoolExecutor(n_workers)
    try:
        started = (pool.submit(function, item) for item in items)
        waiting = deque(islice(started, n_workers))
        while waiting:
            waiting.extend(islice(started, 1))
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # The collector may run this on a worker.


class Batch(NamedTuple):
    """Some columns of a file, from row `start` on. `filled` is false for any wholly empty row.

    The `table` names a column by its position, as "3", and its Enum, if it has one, as "3 enum".
    Only within a table does a column keep Parquet's dictionary, which spares its writer much work.
    """

    label: str
    start: int
    table: pl.DataFrame
    filled: pl.Series | None

    def name_row(self, row: int) -> str:
        """The name of one of these rows. People count from 1, at the row below the header."""
        return f"row {self.start + row + 1:,} of {self.label}"


@contextmanager
def _reading(label: str, encoding: str) -> Iterator[None]:
    """Turn whatever a reader raises into an InputError that names the file."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}", column=error.column) from error
    except UnicodeError as error:
        place = error.args[0] if type(error) is UnicodeError else "it"
        raise InputError(
            f"{label}: {place} is not {encoding} text. Name its encoding, as in --encoding cp1252 "
            "or --encoding utf-16."
        ) from error
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError, ValueError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise InputError(f"{label}: it is damaged, cut short or unreadable: {reason}") from error


def _open_text(path: str, compression: str | None, encoding: str) -> TextIO:
    stream: Any = open(path, "rb")  # noqa: SIM115
    if compression:
        import pyarrow as pa

        stream = pa.input_stream(stream, compression)
    encoding = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
    return io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")


class DataFile:
    """A file with typed columns. `header` spells their names as it does, and `names` trims them.

    The keys in the names of its folders are its last columns, and hold text. `variables` leaves
    out the `index` that pandas or R wrote, which is only a column to keep.
    """

    n_rows = 0  # Unless the file states it.
    _texts: Collection[int] = ()  # The positions of a typed file's strings.
    delimiter: str | None = None  # Set if WHOLE_ROW can stand for all of the columns.

    def __init__(self, label: str, dialect: Dialect, schema: pl.Schema, read: Reader, pandas: Any):
        self.label, self._dialect, self._schema, self._tables = label, dialect, schema, read
        self._texts = {j for j, kind in enumerate(schema.dtypes()) if kind == pl.String}
        self._name_columns(schema.names(), json.loads(pandas or "{}").get("index_columns", ()))

    def _name_columns(self, header: list[str], index: Collection[Any] = ()) -> None:
        self._n_stored, stored = len(header), set(map(trimmed, header))
        self.keys = {k: text for k, text in partition_keys(self.label).items() if k not in stored}
        self.header = header + list(self.keys)
        self.names = list(map(trimmed, self.header))
        named = (name for name in self.names if name and not name.startswith("__index_level_"))
        self.variables = [name for name in named if name not in index]
        self._frame = Frame(self.names, 0, self.header.__getitem__, read_column)

    def position(self, name: str) -> int:
        """Where the one column of this name is."""
        with _reading(self.label, self._dialect.encoding):
            return self._frame.position(trimmed(name))

    def split_names(self, arguments: Sequence[str] | None) -> list[str]:
        """The columns that some arguments list. One that is a column's name is not split."""
        lists = ([text] if text in self.names else text.split(",") for text in arguments or ())
        return list(dict.fromkeys(trimmed(n) for names in lists for n in names if n.strip()))

    def notations(self, columns: Sequence[int]) -> list[Notation]:
        """How each of these columns writes numbers and missing values, if it holds text."""
        stored = self._notation([j for j in columns if j < self._n_stored])
        return [stored if j < self._n_stored else Notation(".", stored.na) for j in columns]

    def batches(
        self, columns: Sequence[int], numbers: Set[int], enums: Enums, for_fit: bool = False
    ) -> Iterator[Batch]:
        """These columns of every row, in order. A file with no rows gives one empty batch.

        To save a step, text may come as `numbers`, or beside its cast to one of the `enums`. A
        fit must see leading zeros, and know which rows are empty.
        """
        stored, start = sorted({j for j in columns if j < self._n_stored}) or [0], 0
        enums = {j: enum for j, enum in enums.items() if j in self._texts}
        keys = dict(enumerate(self.keys.values(), self._n_stored))
        added = [pl.lit(keys[j], pl.String).alias(str(j)) for j in keys.keys() & columns]
        names = [*map(str, stored), *(f"{j} enum" for j in enums)]
        with _reading(self.label, self._dialect.encoding):
            for table, filled in self._read(stored, numbers, enums, for_fit):
                table.columns = names[: table.width]
                yield Batch(
                    self.label, start, table.with_columns(added) if added else table, filled
                )
                start += len(table)

    def _notation(self, columns: list[int]) -> Notation:
        """A typed format has nulls, so no text means missing unless the user says so."""
        return Notation(self._dialect.decimal or ".", self._dialect.na or (), is_typed=True)

    def _read(self, columns: list[int], numbers: Set[int], enums: Enums, for_fit: bool) -> Any:
        """The `table` and `filled` of each batch of stored columns."""
        kinds, rows = list(self._schema.items()), None
        for name, kind in map(kinds.__getitem__, columns):
            if isinstance(kind, pl.Decimal) and kind.precision > 38:
                raise InputError(f"decimals of over 38 digits in {name!r} cannot be read or kept.")
        for table in self._tables(columns, enums):
            for rows in table.iter_slices(BATCH_ROWS):
                yield rows, None
        if rows is None:
            yield self._schema.to_frame()[:, columns], None


class CsvFile(DataFile):
    """A file of delimited text. Blank lines are not rows."""

    def __init__(self, label: str, dialect: Dialect, text: Callable[[], TextIO], layout: Layout):
        self.label, self._dialect, self._text, self._layout = label, dialect, text, layout
        self._name_columns(layout.header)
        if len(self.header) == layout.width > 1 and not self.keys:
            self.delimiter = layout.delimiter

    def _notation(self, columns: list[int]) -> Notation:
        mark = self._dialect.decimal or self._layout.decimal_mark(columns)
        return Notation(mark, self._dialect.na)

    def _read(self, columns: list[int], numbers: Set[int], enums: Enums, for_fit: bool) -> Any:
        layout, fields = self._layout, [j for j in columns if j != WHOLE_ROW] or [0]
        is_filled = pl.any_horizontal(pl.all().str.len_bytes() > 0).fill_null(False)
        types = records.number_types(layout, numbers)

        def parse(block: bytes) -> Any:
            scan = partial(records.scan_block, block, layout)
            try:
                rows = scan({} if for_fit and records.has_leading_zero(block) else types)
                table = rows.select(pl.nth(fields)).collect()
            except pl.exceptions.ComputeError:  # Some cell needs more care than polars takes.
                table = scan({}).select(pl.nth(fields)).collect()
            filled = None
            if for_fit and all(c.has_nulls() or (is_text(c) and c.min() == "") for c in table):
                filled = scan({}).select(is_filled).collect().to_series()
            if WHOLE_ROW in columns:
                table = table.insert_column(0, records.split_rows(block, len(table)))
            return table[:, : len(columns)], filled

        with self._text() as stream:
            yield from map_ahead(parse, records.read_blocks(stream, layout))


def _open_parquet(label: str, path: str, dialect: Dialect) -> DataFile:
    scan = partial(pl.scan_parquet, path, glob=False, hive_partitioning=False)
    schema = scan().collect_schema()
    if pl.Datetime("ns") in schema.dtypes():
        import pyarrow.parquet as pq

        # In nanoseconds, the INT96 times of Spark and Hive would be clipped to 1677 to 2262.
        for leaf in pq.read_metadata(path).schema:
            if leaf.physical_type == "INT96" and leaf.path in schema:
                schema[leaf.path] = pl.Datetime("us")
        scan = partial(scan, schema=schema)

    def read(columns: list[int], enums: Enums) -> Iterable[pl.DataFrame]:
        # Only within the scan does polars cast a page's dictionary in place of each of its rows.
        casts = [pl.nth(j).cast(enum, strict=False) for j, enum in enums.items()]
        named = (c.alias(str(place)) for place, c in enumerate([*map(pl.nth, columns), *casts]))
        return scan().select(named).collect_batches(engine="streaming")

    file = DataFile(label, dialect, schema, read, pl.read_parquet_metadata(path).get("pandas"))
    file.n_rows = scan().select(pl.len()).collect().item()
    return file


def _open_arrow(label: str, path: str, dialect: Dialect, is_stream: bool) -> DataFile:
    import pyarrow as pa  # polars would map the whole file into memory.

    start = pa.ipc.open_stream if is_stream else pa.ipc.open_file

    def read(columns: list[int], _: Enums) -> Iterator[pl.DataFrame]:
        file = start(pa.OSFile(path))
        for batch in file if is_stream else map(file.get_batch, range(file.num_record_batches)):
            yield pl.DataFrame(batch.select(columns))

    schema = start(pa.OSFile(path)).schema
    return DataFile(label, dialect, pl.Schema(schema), read, (schema.metadata or {}).get(b"pandas"))


def _open_json_lines(label: str, text: Callable[[], TextIO], dialect: Dialect) -> DataFile:
    def each_block(parse: Callable[[bytes], pl.DataFrame]) -> Iterator[pl.DataFrame]:
        with text() as stream:
            blocks = iter(lambda: stream.read(records.BLOCK_CHARACTERS) + stream.readline(), "")
            yield from map_ahead(parse, map(str.encode, filterfalse(str.isspace, blocks)))

    def types(block: bytes) -> pl.DataFrame:
        return pl.scan_ndjson(block, infer_schema_length=None).collect_schema().to_frame()

    def read(columns: list[int], _: Enums) -> Iterator[pl.DataFrame]:
        return each_block(lambda block: pl.read_ndjson(block, schema=schema)[:, columns])

    try:
        # Any line may be the first to hold a key or a fraction, so all of them set the types.
        schema = pl.concat(each_block(types), how="diagonal_relaxed").schema
    except pl.exceptions.PolarsError as error:
        raise InputError(
            "it is not JSON Lines, which has one object on each line, null for a missing value, "
            f"and one type under each key: {str(error)[:200]}"
        ) from error
    return DataFile(label, dialect, schema, read, None)


def open_file(name: str, dialect: Dialect, wanted: Set[str], cleanup: ExitStack) -> DataFile:
    """A file with its header read. In CSV, that is the line with most of the `wanted` names."""
    label, path = "standard input" if name == "-" else name, os.path.abspath(name)
    # A pipe can be read only once, and polars takes only names that are valid text.
    if name == "-" or not os.path.isfile(name) or _NOT_TEXT.search(path):
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as stream:
            copy = cleanup.enter_context(NamedTemporaryFile(prefix="cylogit-"))  # noqa: SIM115
            shutil.copyfileobj(stream, copy)
        copy.flush()
        path = copy.name
    with open(path, "rb") as stream:
        magic = stream.read(8)
    suffix, compression = suffixes(name)
    text = partial(_open_text, path, compression, dialect.encoding)
    with _reading(label, dialect.encoding):
        if magic[:4] in _OTHER_FORMATS:
            raise InputError(f"it is {_OTHER_FORMATS[magic[:4]]}. Save it as CSV or Parquet.")
        if magic[:4] == b"PAR1" or suffix == ".parquet":
            return _open_parquet(label, path, dialect)
        if magic.startswith((_ARROW_FILE, _ARROW_STREAM)):
            return _open_arrow(label, path, dialect, magic != _ARROW_FILE)
        with text() as stream:
            head = stream.read(HEAD_CHARACTERS)
        if "\0" in head or _NOT_TEXT.search(head):
            raise UnicodeError("it")
        if head.startswith('{"') or (suffix in (".jsonl", ".ndjson", ".json") and head.strip()):
            return _open_json_lines(label, text, dialect)
        return CsvFile(label, dialect, text, find_layout(head, dialect, wanted))
