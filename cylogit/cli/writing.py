"""Writing batches of rows as CSV or Parquet, whole or not at all."""

import csv
import gzip
import io
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, takewhile
from threading import Event
from typing import Any, BinaryIO, TypeAlias

import polars as pl
from polars.io.plugins import register_io_source

from cylogit.cli.paths import open_output, suffixes
from cylogit.errors import InputError

Batches: TypeAlias = Iterator[pl.DataFrame]

_PARQUET = (".parquet", ".pq")
_UNWRITABLE = re.compile(r"\.(xlsx?|jsonl?|ndjson|zip|bz2|xz|feather|arrows?|ipc)")


def _as_cells(column: pl.Expr, kind: Any) -> pl.Expr:
    """A column of any type as one that CSV can hold. Lists and records become JSON."""
    if isinstance(kind, pl.BaseExtension):
        return _as_cells(column.ext.storage(), kind.ext_storage())
    if kind.is_nested():
        text = pl.struct(x=column).struct.json_encode().str.strip_prefix('{"x":')
        return pl.when(column.is_not_null()).then(text.str.strip_suffix("}"))
    if isinstance(kind, pl.Datetime) and kind.time_zone:
        return column.dt.convert_time_zone("UTC")
    if kind == pl.Duration:
        return column.dt.to_string("iso")
    return column.bin.encode("hex") if kind == pl.Binary else column


def _numbered(table: pl.DataFrame) -> pl.DataFrame:
    table.columns = list(map(str, range(table.width)))
    return table


def _sink(batches: Batches, write: Callable[[pl.LazyFrame], None]) -> None:
    """Stream batches through polars. It names their columns by position."""
    tables = map(_numbered, batches)
    first, stopped, failures = next(tables), Event(), []

    def source(*_: Any) -> Iterator[pl.DataFrame]:
        try:
            yield from takewhile(lambda _: not stopped.is_set(), chain([first], tables))
        except Exception as error:  # polars would replace it with one of its own.
            failures.append(error)

    with ThreadPoolExecutor(1) as pool:  # This thread must stay free to hear signals.
        try:
            pool.submit(write, register_io_source(source, schema=first.schema)).result()
        finally:
            stopped.set()
    if failures:
        raise failures[0]


def _write_csv(stream: BinaryIO, names: Sequence[str], delimiter: str, rows: pl.LazyFrame) -> None:
    header = io.StringIO()  # polars cannot hold two columns of one name.
    csv.writer(header, delimiter=delimiter).writerow(names)
    stream.write(header.getvalue().removesuffix("\r\n").encode() + b"\n")
    stream.flush()
    kinds = rows.collect_schema()
    rows.select(_as_cells(pl.col(name), kind).alias(name) for name, kind in kinds.items()).sink_csv(
        stream,
        include_header=False,
        separator=delimiter,
        quote_style="necessary" if len(kinds) == len(names) else "never",
        null_value='""' if len(names) == 1 else "",  # Readers skip a line with nothing on it.
    )


def _write_parquet(stream: BinaryIO, names: Sequence[str], rows: pl.LazyFrame) -> None:
    names = [name or f"column{j}" for j, name in enumerate(names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"two columns are named {repeated[0]!r}, which Parquet output cannot hold. Leave one "
            "out with --keep, or write CSV."
        )
    rows.rename(lambda j: names[int(j)]).sink_parquet(stream, compression="snappy")


def _with_writeback(batches: Batches, file: BinaryIO) -> Batches:
    """Send what is written towards the disk now and then, so that the final sync is short."""
    for number, batch in enumerate(batches, 1):
        yield batch
        if number % 8 == 0 and hasattr(os, "posix_fadvise"):
            with suppress(OSError):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def output_delimiter(output: str) -> str | None:
    """The delimiter that this file's name calls for, or None for Parquet."""
    suffix = suffixes(output)[0]
    return None if suffix in _PARQUET else "\t" if suffix == ".tsv" else ","


def write_batches(output: str, names: Sequence[str], batches: Batches) -> None:
    """Write one or more batches to a file, or to standard output if `output` is "-".

    In a batch with fewer columns than `names`, the first holds several fields as CSV already.
    """
    suffix, compression = suffixes(output)
    if _UNWRITABLE.fullmatch(suffix) or (compression and suffix in _PARQUET):
        raise InputError(f"cannot write a file like {output}. Use .csv, .tsv, .csv.gz or .parquet.")
    with ExitStack() as stack:
        stream: Any = open_output(output, stack)
        batches = _with_writeback(batches, stream)
        if compression == "gzip":
            stream = stack.enter_context(gzip.GzipFile("", "wb", 6, stream, mtime=0))
        elif compression:
            import pyarrow as pa

            stream = stack.enter_context(pa.CompressedOutputStream(stream, compression))
        try:
            if delimiter := output_delimiter(output):
                _sink(batches, partial(_write_csv, stream, names, delimiter))
            else:
                _sink(batches, partial(_write_parquet, stream, names))
        except (pl.exceptions.PolarsError, OSError) as error:
            if code := re.search(r"\(os error (\d+)\)", str(error)):  # polars leaves errno unset.
                raise OSError(int(code[1]), os.strerror(int(code[1]))) from error
            if isinstance(error, OSError):
                raise
            raise InputError(f"cannot write {output}: {error}") from error
