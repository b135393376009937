"""The one place that reads data files: CSV as text, and Parquet, Arrow and JSON Lines as typed."""

import codecs
import glob
import io
import json
import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from tempfile import NamedTemporaryFile
from typing import Any, NamedTuple, TextIO

import polars as pl

from cylogit.cli.layout import HEAD_CHARACTERS, Dialect, Layout, find_layout, trimmed
from cylogit.cli.paths import partition_keys, suffixes
from cylogit.cli.records import read_blocks, scan_block, split_rows
from cylogit.cli.values import Notation
from cylogit.data.frames import Frame, read_column
from cylogit.errors import InputError

BATCH_ROWS = 1 << 17
BATCH_CELLS = 1 << 21
# The position of a column that holds each whole row, as a CSV file writes it.
WHOLE_ROW = -1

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
    """Some columns of a file, from row `start` on. `filled` is false for any wholly empty row."""

    label: str
    start: int
    columns: list[pl.Series]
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

    n_rows: int | None = None
    delimiter: str | None = None  # Set if WHOLE_ROW can stand for all of the columns.

    def __init__(self, label: str, dialect: Dialect, scan: Callable[[], pl.LazyFrame], pandas: Any):
        self.label, self._dialect, self._scan = label, dialect, scan
        index = json.loads(pandas or "{}").get("index_columns", ())
        self._name_columns(scan().collect_schema().names(), index)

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
        self, columns: Sequence[int], numbers: Set[int] = frozenset(), find_empty: bool = False
    ) -> Iterator[Batch]:
        """These columns of every row, in order. A file with no rows gives one empty batch.

        Text in the columns `numbers` may come as floats, which saves a step.
        """
        stored, start = sorted({j for j in columns if j < self._n_stored}) or [0], 0
        with _reading(self.label, self._dialect.encoding):
            for read, filled in self._read(stored, numbers, find_empty):
                found, n_rows = dict(zip(stored, read, strict=True)), len(read[0])
                for j, text in enumerate(self.keys.values(), self._n_stored):
                    found[j] = pl.repeat(text, n_rows, dtype=pl.String, eager=True)
                yield Batch(self.label, start, [found[j] for j in columns], filled)
                start += n_rows

    def _notation(self, columns: list[int]) -> Notation:
        """A typed format has nulls, so no text means missing unless the user says so."""
        return Notation(self._dialect.decimal or ".", self._dialect.na or (), is_typed=True)

    def _read(self, columns: list[int], numbers: Set[int], find_empty: bool) -> Iterator[Any]:
        """The `columns` and `filled` of each batch of stored columns."""
        rows, table = self._scan().select(pl.nth(columns)), None
        for name, kind in rows.collect_schema().items():
            if isinstance(kind, pl.Decimal) and kind.precision > 38:
                raise InputError(f"decimals of over 38 digits in {name!r} cannot be read or kept.")
        n_rows = min(BATCH_ROWS, max(BATCH_CELLS // len(columns), 2048))
        for table in rows.collect_batches(chunk_size=n_rows, engine="streaming"):
            yield table.get_columns(), None
        if table is None:
            yield rows.collect_schema().to_frame().get_columns(), None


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

    def _read(self, columns: list[int], numbers: Set[int], find_empty: bool) -> Iterator[Any]:
        layout, fields = self._layout, [j for j in columns if j != WHOLE_ROW] or [0]
        is_filled = pl.any_horizontal(pl.all().str.len_bytes() > 0).fill_null(False)

        def parse(block: bytes) -> Any:
            try:
                table = scan_block(block, layout, numbers).select(pl.nth(fields)).collect()
            except pl.exceptions.ComputeError:  # Some cell needs more care than polars takes.
                table = scan_block(block, layout).select(pl.nth(fields)).collect()
            read, filled = table.get_columns(), None
            if find_empty and not table.select(is_filled.all()).item():
                filled = scan_block(block, layout).select(is_filled).collect().to_series()
            if WHOLE_ROW in columns:
                read = [split_rows(block, len(table)), *read][: len(columns)]
            return read, filled

        with self._text() as stream:
            yield from map_ahead(parse, read_blocks(stream, layout))


def _open_parquet(label: str, path: str, dialect: Dialect) -> DataFile:
    scan = partial(pl.scan_parquet, path, glob=False, hive_partitioning=False)
    kinds, metadata = dict(scan().collect_schema()), pl.read_parquet_metadata(path)
    if fine := [name for name, kind in kinds.items() if kind == pl.Datetime("ns", None)]:
        import pyarrow.parquet as pq

        # In nanoseconds, the INT96 times of Spark and Hive would be clipped to 1677 to 2262.
        old = {leaf.path for leaf in pq.read_metadata(path).schema if leaf.physical_type == "INT96"}
        scan = partial(scan, schema=kinds | dict.fromkeys(old & set(fine), pl.Datetime("us")))
    file = DataFile(label, dialect, scan, metadata.get("pandas"))
    file.n_rows = scan().select(pl.len()).collect().item()
    return file


def _open_arrow(label: str, path: str, dialect: Dialect, is_stream: bool) -> DataFile:
    import pyarrow as pa

    def scan() -> pl.LazyFrame:
        if is_stream:
            return pl.scan_arrow_c_stream(pa.ipc.open_stream(pa.OSFile(path)))
        return pl.scan_ipc(path, glob=False, hive_partitioning=False)

    with (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(path) as reader:
        return DataFile(label, dialect, scan, (reader.schema.metadata or {}).get(b"pandas"))


def _open_json_lines(label: str, path: str, dialect: Dialect) -> DataFile:
    scan = partial(pl.scan_ndjson, glob.escape(path))
    try:
        # Any line may be the first to hold a key or a fraction, so all of them set the types.
        schema = scan(infer_schema_length=None).collect_schema()
    except pl.exceptions.PolarsError as error:
        raise InputError(
            "it is not JSON Lines, which has one object on each line, null for a missing value, "
            f"and one type under each key: {str(error)[:200]}"
        ) from error
    return DataFile(label, dialect, partial(scan, schema=schema), None)


def _copy_aside(blocks: Iterable[bytes], cleanup: ExitStack) -> str:
    """The path of a temporary file that holds these bytes."""
    copy = cleanup.enter_context(NamedTemporaryFile(prefix="cylogit-"))  # noqa: SIM115
    copy.writelines(blocks)
    copy.flush()
    return copy.name


def open_file(name: str, dialect: Dialect, wanted: Set[str], cleanup: ExitStack) -> DataFile:
    """A file with its header read. In CSV, that is the line with most of the `wanted` names."""
    label, path = "standard input" if name == "-" else name, os.path.abspath(name)
    # A pipe can be read only once, and polars takes only names that are valid text.
    if name == "-" or not os.path.isfile(name) or _NOT_TEXT.search(path):
        with open(0 if name == "-" else name, "rb", closefd=name != "-") as stream:
            path = _copy_aside(iter(partial(stream.read, 1 << 20), b""), cleanup)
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
        if suffix not in (".jsonl", ".ndjson", ".json") and not head.startswith('{"'):
            return CsvFile(label, dialect, text, find_layout(head, dialect, wanted))
        if not magic.startswith(b'{"') or dialect.encoding != "utf-8":
            with text() as stream:
                path = _copy_aside(map(str.encode, stream), cleanup)
        return _open_json_lines(label, path, dialect)


def count_rows(files: Sequence[DataFile]) -> int | None:
    """The number of rows, if every file states its own."""
    counts = [file.n_rows for file in files]
    return None if None in counts else sum(filter(None, counts))
