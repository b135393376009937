"""`cylogit score`: files of rows to one file of scores, a batch at a time."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
import polars as pl

from cylogit.cli.files import WHOLE_ROW, Batch, DataFile, map_ahead, open_file
from cylogit.cli.layout import Dialect, trimmed
from cylogit.cli.messages import rows_named
from cylogit.cli.values import Notation, cells_of, coded, is_text
from cylogit.cli.writing import output_delimiter, write_batches
from cylogit.data.columns import Coded, Level, Values, listing
from cylogit.data.expressions import leaves
from cylogit.data.levels import kind_of
from cylogit.data.reading.frames import Frame
from cylogit.data.reading.libraries import from_polars
from cylogit.data.schema import Schema
from cylogit.errors import InputError
from cylogit.model.scoring import missing_offset, score_names
from cylogit.progress import Progress

MOST_CAST_LEVELS = 4096  # Each batch pays for every level of an Enum, met or not.
# The levels that a model knows for a variable, and their kind.
Known: TypeAlias = tuple[set[Level], str]
# The flags of `cylogit score`, with the `model` loaded and its methods to call in `scores`.
Job: TypeAlias = SimpleNamespace


def _known_levels(schema: Schema) -> dict[str, Known]:
    """The levels of each variable that the model compares with any, or reads as text."""
    known = {name: (set(f.levels), str(f.kind)) for name, f in schema.factors.items()}
    parts = [] if schema.is_plain else [part for term in schema.terms for part in term.parts]
    for kind, name, *rest in (leaf for part in parts for leaf in leaves(part.expression)):
        if kind == "in":
            levels = {*known.get(name, [()])[0], *rest[0]}
            known[name] = levels, kind_of(levels)
        elif kind == "hash":  # Among numbers, true and false are 1 and 0.
            known.setdefault(name, ({False, True} if rest[1] == "number" else set(), rest[1]))
        elif kind == "missing":
            known.setdefault(name, (set(), "text"))
    return known


def _kept_columns(file: DataFile, first: DataFile, keep: Sequence[str] | None) -> list[int]:
    if keep is not None:
        return list(map(file.position, first.split_names(keep)))
    if file.names == first.names:
        return list(range(len(file.names)))
    if differing := set(file.names) ^ set(first.names):
        raise InputError(
            f"{first.label} and {file.label} differ in the columns {listing(sorted(differing))}. "
            "Choose columns that every file has with --keep."
        )
    return list(map(file.position, first.names))


def _input_columns(file: DataFile, schema: Schema, offset: str | None) -> list[int]:
    """Where the model's variables are. Without names, they are the named columns but the offset."""
    if schema.named or set(schema.variables) <= set(file.names):
        return list(map(file.position, schema.variables))
    variables = set(file.variables) - {offset}
    columns = [j for j, name in enumerate(file.names) if name in variables]
    if len(columns) != schema.n_variables:
        raise InputError(
            f"the model has no column names and takes {schema.n_variables:,} columns in order, "
            f"but {file.label} has {len(columns):,}. Remove the others, or name the model's x0, "
            "x1 and so on."
        )
    return columns


def _read(column: pl.Series, name: str, notation: Notation, known: Known | None) -> Values:
    if is_text(column) and known is not None:
        column = coded(column)
        codes = column.to_physical().reinterpret(signed=True).fill_null(-1).to_numpy()
        return Coded(codes, notation.levels(cells_of(column), *known))
    column = notation.numbers(column, name) if is_text(column) else notation.typed(column)
    if column.has_nulls() and known is None and column.dtype in (pl.Float64, pl.Int64):
        column = column.cast(pl.Float64).fill_null(np.nan)  # A mask would need pyarrow.
    return from_polars(column.rechunk(), f"column {name!r}")


def _score_file(
    job: Job, known: dict[str, Known], file: DataFile, kept: list[int]
) -> Iterator[pl.DataFrame]:
    """The kept columns and the scores of each batch."""
    inputs = _input_columns(file, job.model.schema, job.offset)
    names = list(job.model.schema.variables)
    offset: Any = job.offset
    if offset is not None and offset not in file.names:
        with suppress(ValueError):
            offset = float(offset)
    if isinstance(offset, str) and offset not in names:
        inputs.append(file.position(offset))
        names.append(offset)
    notations = file.notations(inputs)
    numbers = {j for j, notation in zip(inputs, notations, strict=True) if notation.decimal == "."}
    numbers -= {*kept, *(j for j, name in zip(inputs, names, strict=True) if name in known)}
    enums = {
        j: pl.Enum(list(map(str, levels)))
        for j, (levels, kind) in zip(inputs, (known.get(n, ((), "")) for n in names), strict=True)
        if kind == "text" and 0 < len(levels) <= MOST_CAST_LEVELS
    }
    # One thread: the others have batches of their own.
    options = {"offset": offset, "unknown": job.unknown, "threads": 1}

    def read(table: pl.DataFrame, j: int, name: str, notation: Notation) -> Values:
        if (enum := f"{j} enum") in table and len(
            set(table[str(j), enum].null_count().row(0))
        ) == 1:
            return from_polars(table[enum], name)  # Every cell is a known level.
        return _read(table[str(j)], name, notation, known.get(name))

    def score(batch: Batch) -> pl.DataFrame:
        table, scores = batch.table, list[pl.Series]()
        with rows_named(batch.name_row):
            values = list(map(partial(read, table), inputs, names, notations))
            frame = Frame(names, len(table), values.__getitem__, lambda column, _: column)
            for method in job.scores:
                labels = score_names(job.model, method)
                out = np.empty((len(table), len(labels)))  # Never float32.
                getattr(job.model, method)(frame, out=out if labels[1:] else out[:, 0], **options)
                scores += map(partial(pl.Series, nan_to_null=True), labels, out.T)
        return table.hstack(scores)[[*map(str, kept), *(column.name for column in scores)]]

    return map_ahead(score, file.batches([*kept, *inputs] or [0], numbers, enums))


def _score_files(
    job: Job, files: list[DataFile], kept: list[list[int]], bar: Progress
) -> Iterator[pl.DataFrame]:
    known, types = _known_levels(job.model.schema), None
    for file, positions in zip(files, kept, strict=True):
        for table in _score_file(job, known, file, positions):
            types = types or table.dtypes
            for j, found, expected in zip(positions, table.dtypes, types, strict=False):
                if found != expected:
                    raise InputError(
                        f"column {file.names[j]!r} is {expected} in {files[0].label}, but "
                        f"{found} in {file.label}. Leave it out with --keep, or score the "
                        "files one by one."
                    )
            yield table
            bar.label = f"scored {bar.done + len(table):,.0f} rows"
            bar.advance(len(table))


def score_files(job: Job, paths: list[str], dialect: Dialect, output: str) -> None:
    """Write the kept columns and the scores of every row, in order."""
    if job.model.needs_offset and job.offset is None:
        raise missing_offset()
    wanted = set(map(trimmed, job.model.schema.variables))
    with ExitStack() as cleanup:
        files = [open_file(path, dialect, wanted, cleanup) for path in paths]
        kept = [_kept_columns(file, files[0], job.keep) for file in files]
        names = [files[0].header[j] for j in kept[0]]
        added = [job.prefix + name for m in job.scores for name in score_names(job.model, m)]
        if taken := {name.strip().lower() for name in names} & {name.lower() for name in added}:
            raise InputError(
                f"{files[0].label} already has a column {listing(sorted(taken))}. Name the new "
                "one apart with --prefix, or leave the old one out with --keep."
            )
        delimiter = output_delimiter(output)
        if delimiter and all(f.delimiter == delimiter and f.header == names for f in files):
            kept = [[WHOLE_ROW]] * len(files)  # Rows that stay as they are need no rewriting.
        with Progress("scoring", job.progress, sum(file.n_rows for file in files)) as bar:
            write_batches(output, names + added, _score_files(job, files, kept, bar))
