"""Writing batches of rows as CSV or Parquet, whole or not at all."""

from __future__ import annotations

import csv
import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from queue import Full, Queue
from threading import Thread
from typing import BinaryIO

import pyarrow as pa

from cylogit.atomic import replacing
from cylogit.cli.engine import COMPRESSIONS, connect, cursor, identifier, literal
from cylogit.errors import InputError

_PARQUET = "FORMAT parquet"
_PARQUET_SUFFIXES = (".parquet", ".pq")
_UNWRITABLE = (".xlsx", ".xls", ".json", ".jsonl", ".zip", ".bz2", ".xz", ".feather", ".arrow")


def refuse_overwriting(output: str | None, inputs: Iterable[str]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    with suppress(FileNotFoundError, io.UnsupportedOperation):
        target = os.stat(sys.stdout.fileno() if output in (None, "-") else str(output))
        for name in filter(os.path.isfile, inputs):
            if os.path.samestat(target, os.stat(name)):
                raise InputError(f"the output would overwrite the input {name}. Write elsewhere.")


def _statement(output: str, names: Sequence[str], has_rows: bool) -> tuple[str, str]:
    """What to select from the rows, and the options of COPY, for the format of this file name."""
    stem, suffix = os.path.splitext(output.lower())
    inner = os.path.splitext(stem)[1] if suffix in COMPRESSIONS else ""
    if suffix in _UNWRITABLE or inner in _UNWRITABLE + _PARQUET_SUFFIXES:
        raise InputError(
            f"cannot write {inner}{suffix} files. Use .csv, .tsv, .csv.gz or .parquet."
        )
    if suffix not in _PARQUET_SUFFIXES:
        compression = COMPRESSIONS.get(suffix, "none")
        delimiter = "\t" if suffix == ".tsv" or stem.endswith(".tsv") else ","
        # DuckDB's own header would rename the columns that are unnamed or named alike.
        header = io.StringIO()
        csv.writer(header, delimiter=delimiter).writerow(names)
        prefix = literal(header.getvalue().removesuffix("\r\n") + "\n" * has_rows)
        return "*", (
            f"FORMAT csv, HEADER false, PREFIX {prefix}, SUFFIX '\n', "
            f"DELIMITER '{delimiter}', COMPRESSION '{compression}'"
        )
    names = [name or f"column{j}" for j, name in enumerate(names)]
    seen = set()
    for name in names:
        if name.encode().lower() in seen:
            raise InputError(
                f"two columns are named {name!r}, letter case aside, which Parquet output cannot "
                "hold. Leave one out with --keep, or write CSV."
            )
        seen.add(name.encode().lower())
    selection = ", ".join(f"#{j} AS {identifier(name)}" for j, name in enumerate(names, 1))
    return selection, _PARQUET


def _forward(pipe: int, stream: BinaryIO, failures: list[BaseException]) -> None:
    with open(pipe, "rb") as source:
        try:
            shutil.copyfileobj(source, stream)
            stream.flush()
        except OSError as error:
            failures.append(error)
            while source.read(1 << 16):  # DuckDB must not be left waiting for a reader.
                pass


@contextmanager
def _destination(output: str, failures: list[BaseException]) -> Iterator[str]:
    """The path for DuckDB to write to.

    A stream or device gets a pipe of ours: DuckDB truncates what it opens, even a file that the
    shell opened with >>, and removes it after a failure.
    """
    is_stdout = output in ("-", "/dev/stdout")
    with ExitStack() as stack:
        if not is_stdout and (os.path.isfile(output) or not os.path.exists(output)):
            yield stack.enter_context(replacing(output))
            return
        stream = sys.stdout.buffer if is_stdout else stack.enter_context(open(output, "wb"))
        reading, writing = os.pipe()
        forwarder = Thread(target=_forward, args=(reading, stream, failures), daemon=True)
        forwarder.start()
        try:
            yield f"/dev/fd/{writing}"
        finally:
            os.close(writing)
            forwarder.join()


def _start_writeback(path: str) -> None:
    """Send what is written towards the disk, so that the final sync has little to wait for."""
    if hasattr(os, "posix_fadvise") and os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def write_batches(
    output: str, names: Sequence[str], batches: Iterator[pa.RecordBatch], threads: int
) -> None:
    """Write one or more batches to a file, or to standard output if `output` is "-".

    DuckDB writes on other threads while this one makes the next batch, and hears signals.
    """
    first = next(batches)
    if not len(first):
        first = next(filter(len, batches), first)
    selection, options = _statement(output, names, len(first) > 0)
    if options != _PARQUET:
        threads = 1  # With more, DuckDB holds finished CSV text in memory without bound.
    waiting: Queue[pa.RecordBatch | None] = Queue(2)
    failures: list[BaseException] = []

    def copy(path: str, schema: pa.Schema) -> None:
        rows = pa.RecordBatchReader.from_batches(schema, iter(waiting.get, None))
        try:
            with connect([path], threads) as database, cursor(database) as connection:
                # Bounds the rows that wait for their turn while one thread is held up. With much
                # less than this, DuckDB's threads take turns to write.
                megabytes = 10 * len(names) * threads
                connection.execute(f"SET operator_memory_limit = '{megabytes}MB'")
                connection.from_arrow(rows.__arrow_c_stream__()).query(
                    "scored",
                    f"COPY (SELECT {selection} FROM scored) TO {literal(path)} "
                    f"({options}, USE_TMP_FILE false)",
                )
        except Exception as error:
            reason = str(error).partition("\n")[0].replace(path, output)
            failures.append(InputError(f"cannot write {output}: {reason}"))

    def hand_over(batch: pa.RecordBatch | None) -> None:
        while writer.is_alive():
            with suppress(Full):
                return waiting.put(batch, timeout=0.1)

    with _destination(output, failures) as path:
        writer = Thread(target=copy, args=(path, first.schema), daemon=True)
        writer.start()
        try:
            hand_over(first)
            for number, batch in enumerate(batches, 1):
                if failures:
                    break
                hand_over(batch)
                if number % 16 == 0:
                    _start_writeback(path)
        finally:
            hand_over(None)
            writer.join()
        if failures:
            raise failures[0]
    if failures:  # The last bytes reach a stream only as the destination closes.
        raise failures[0]
