"""`cylogit score`: files of rows to one file of scores, a batch at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from cylogit.cli.files import MOST_DIGITS, DataFile, count_rows, expand, open_files
from cylogit.cli.layout import Dialect, trimmed
from cylogit.cli.messages import row_of, rows_named
from cylogit.cli.values import Notation, is_text
from cylogit.cli.writing import refuse_overwriting, write_batches
from cylogit.data.columns import Level, Values, listing
from cylogit.data.expressions import Expression
from cylogit.data.frames import Frame
from cylogit.data.libraries import from_arrow
from cylogit.data.schema import Schema
from cylogit.errors import InputError
from cylogit.model import Model
from cylogit.progress import Progress


class Scoring(NamedTuple):
    """What to compute. `scores` names methods of the model, and `offset` a column or a number."""

    model: Model
    scores: Sequence[str]
    prefix: str
    keep: Sequence[str] | None
    offset: str | None
    unknown: str
    threads: int


def _levels_by_variable(schema: Schema) -> dict[str, set[Level]]:
    """The levels that the model knows, for each variable that it compares with any."""
    known = {name: set(factor.levels) for name, factor in schema.factors.items()}

    def visit(expression: Expression) -> None:
        if expression[0] == "in":
            known.setdefault(expression[1], set()).update(expression[2])
        elif expression[0] not in ("column", "constant"):
            for operand in expression[1:]:
                visit(operand)

    for term in () if schema.is_plain else schema.terms:
        for part in term.parts:
            visit(part.expression)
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
    columns = [j for j, name in enumerate(file.names) if name not in ("", offset)]
    if len(columns) != schema.n_variables:
        raise InputError(
            f"the model has no column names and takes {schema.n_variables:,} columns in order, "
            f"but {file.label} has {len(columns):,}. Remove the others, or name the model's x0, "
            "x1 and so on."
        )
    return columns


def _constant_offset(offset: str | None, file: DataFile) -> float | None:
    try:
        return None if offset is None or offset in file.names else float(offset)
    except ValueError:
        return None


def _read(column: pa.Array, name: str, notation: Notation, known: set[Level] | None) -> Values:
    if is_text(column) and known is not None:
        return notation.levels(column, known)
    column = notation.numbers(column, name) if is_text(column) else notation.typed(column)
    return from_arrow(column, f"column {name!r}")


def _with_nulls(scores: np.ndarray) -> pa.Array:
    """An Arrow view in which NaN is null. `pa.array` would spend 0.2 s importing pandas."""
    missing = np.isnan(scores)
    validity = pa.py_buffer(np.packbits(~missing, bitorder="little")) if missing.any() else None
    return pa.Array.from_buffers(pa.float64(), len(scores), [validity, pa.py_buffer(scores)])


def _score_file(job: Scoring, file: DataFile, kept: list[int]) -> Iterator[list[pa.Array]]:
    """The kept columns and the scores of each batch."""
    schema = job.model.schema
    known = _levels_by_variable(schema)
    inputs = _input_columns(file, schema, job.offset)
    names = list(schema.variables)
    constant = _constant_offset(job.offset, file)
    if job.offset is not None and constant is None and job.offset not in names:
        inputs.append(file.position(job.offset))
        names.append(job.offset)
    offset = job.offset if constant is None else constant
    notation = file.notation(inputs)
    place = {j: i for i, j in enumerate(dict.fromkeys([*kept, *inputs] or [0]))}
    start = 0
    for batch in file.batches(list(place)):
        columns = batch.columns
        output = [columns[place[j]] for j in kept]
        with rows_named(lambda row: row_of(file.label, start + row)):  # noqa: B023
            values = [
                _read(columns[place[j]], name, notation, known.get(name))
                for j, name in zip(inputs, names, strict=True)
            ]
            frame = Frame(names, len(batch), values.__getitem__, lambda column, _: column)
            for score in job.scores:
                out = np.empty(len(batch))
                # One thread: the cores are busy reading and writing.
                getattr(job.model, score)(
                    frame, offset=offset, unknown=job.unknown, out=out, threads=1
                )
                output.append(_with_nulls(out))
        yield output
        start += len(batch)


def _score_files(
    job: Scoring, files: list[DataFile], kept: list[list[int]], bar: Progress
) -> Iterator[pa.RecordBatch]:
    types = None
    for file, positions in zip(files, kept, strict=True):
        for columns in _score_file(job, file, positions):
            types = types or [column.type for column in columns]
            for j, column, expected in zip(positions, columns, types, strict=False):
                if column.type != expected:
                    raise InputError(
                        f"column {file.names[j]!r} is {expected} in {files[0].label}, but "
                        f"{column.type} in {file.label}. Leave it out with --keep, or score the "
                        "files one by one."
                    )
            yield pa.RecordBatch.from_arrays(columns, [f"c{j}" for j in range(len(columns))])
            bar.label = f"scored {bar.done + len(columns[0]):,.0f} rows"
            bar.advance(len(columns[0]))


def score_files(
    job: Scoring, data: Sequence[str], dialect: Dialect, output: str, progress: bool | None
) -> None:
    """Write the kept columns and the scores of every row, in order."""
    if job.model.needs_offset and job.offset is None:
        raise InputError(
            "this model was fitted with an offset, so it needs one to score. Name its column "
            "with --offset, or pass --offset 0 to leave it out."
        )
    paths = expand(data)
    refuse_overwriting(output, paths)
    wanted = set(map(trimmed, job.model.schema.variables))
    with open_files(paths, dialect, wanted.__contains__, job.threads) as files:
        kept = [_kept_columns(file, files[0], job.keep) for file in files]
        for file, columns in zip(files, kept, strict=True):
            if rounded := [file.names[j] for j in columns if j in file.rounded]:
                raise InputError(
                    f"{file.label} has decimals of over {MOST_DIGITS} digits in "
                    f"{listing(rounded)}, which cannot be copied exactly. Use --keep for the rest."
                )
        names = [files[0].header[j] for j in kept[0]]
        added = [job.prefix + score for score in job.scores]
        if taken := {name.strip().lower() for name in names} & {name.lower() for name in added}:
            raise InputError(
                f"{files[0].label} already has a column {listing(sorted(taken))}. Name the new "
                "one apart with --prefix, or leave the old one out with --keep."
            )
        with Progress("scoring", progress, count_rows(files)) as bar:
            write_batches(output, names + added, _score_files(job, files, kept, bar), job.threads)
