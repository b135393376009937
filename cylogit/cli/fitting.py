"""`cylogit fit`: a formula fitted to files, in memory or in passes."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from cylogit.cli.files import DataFile, count_rows, open_files
from cylogit.cli.kinds import Evidence, Kind, Use
from cylogit.cli.layout import Dialect, trimmed
from cylogit.cli.messages import row_of, rows_named
from cylogit.cli.values import Notation, is_text, plain
from cylogit.data.columns import Level
from cylogit.data.formulas.parsing import parse, parse_code
from cylogit.errors import InputError
from cylogit.fitting import fit_formula
from cylogit.inference import Fit
from cylogit.progress import Progress

MOST_BYTES_IN_MEMORY = 1 << 30
VECTORS = ("weights", "trials", "offset")


class Fitting(NamedTuple):
    """What to fit. `options` go to the library as they are; the rest depend on the columns."""

    formula: str
    categorical: Sequence[str]
    numeric: Sequence[str]
    references: Sequence[str]
    positive: str | None
    stream: bool | None
    options: dict[str, Any]


def _has_text(node: ast.AST) -> bool:
    return any(isinstance(n, ast.Constant) and isinstance(n.value, str) for n in ast.walk(node))


def _stated_uses(tree: ast.AST) -> Iterator[tuple[ast.AST, Use]]:
    """The operands of C(), and those that the code compares with text."""
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id="C"), args=[column, *_]):
                levels = [word.value for word in node.keywords if word.arg == "levels"]
                yield column, Use.TEXT if any(map(_has_text, levels)) else Use.FACTOR
            case ast.Call(func=ast.Attribute(value=column, attr="isin")) if _has_text(node):
                yield column, Use.TEXT
            case ast.Compare(left=left, comparators=[right]) if _has_text(node):
                yield from ((left, Use.TEXT), (right, Use.TEXT))


def _find_uses(job: Fitting, file: DataFile) -> tuple[dict[str, Use], str]:
    """The columns that the fit reads, in the file's order, and the outcome's name."""
    vectors = [job.options[name] for name in VECTORS if job.options[name] is not None]
    # An unnamed column is an index that pandas or R wrote, and no part of ".".
    names = tuple(name for name in file.names if name and name not in vectors)
    parsed = parse(job.formula, names)
    uses: dict[str, Use] = {}
    for piece in (parsed.response, *(piece for term in parsed.terms for piece in term)):
        if not piece.is_code:
            uses.setdefault(piece.name, Use.UNSTATED)
            continue
        tree, columns = parse_code(piece.text, file.names)
        uses = dict.fromkeys(columns.values(), Use.UNSTATED) | uses
        for node, use in _stated_uses(tree):
            if isinstance(node, ast.Name) and node.id in columns:
                uses[columns[node.id]] = use
    outcome = parsed.response.name
    factors = file.split_names(job.categorical)
    if outcome in uses:
        (vectors if job.options["trials"] else factors).append(outcome)
    uses |= {name: Use.FACTOR for name in factors if uses.get(name) is not Use.TEXT}
    uses |= dict.fromkeys([*vectors, *file.split_names(job.numeric)], Use.NUMBER)
    return {name: uses[name] for name in sorted(uses, key=file.position)}, outcome


class Batch(NamedTuple):
    """The rows of a file from `start` on, as it holds them, and which hold anything."""

    file: DataFile
    notation: Notation
    start: int
    columns: list[pa.Array]
    filled: pa.Array

    def name_row(self, row: int) -> str:
        """The name of one of these rows."""
        return row_of(self.file.label, self.start + row)


class Tables:
    """The files as tables for a fit. Each call starts a pass, once `survey` has made the first."""

    def __init__(self, files: list[DataFile], uses: dict[str, Use]) -> None:
        self.files, self.uses = files, uses
        self.kinds: dict[str, Kind] = {}
        self._kept: list[Batch] | None = None
        # For each table of this pass: its file, first row, length, and which rows it left out.
        self._places: list[tuple[str, int, int, Any]] = []

    def _read(self) -> Iterator[Batch]:
        for file in self.files:
            columns = list(map(file.position, self.uses))
            notation, start = file.notation(columns), 0
            for batch in file.batches(columns, flag=True):
                yield Batch(file, notation, start, batch.columns[:-1], plain(batch.columns[-1]))
                start += len(batch)

    def survey(self, room: float, bar: Progress) -> None:
        """Settle what each text column is, and keep the batches if they fit in `room` bytes."""
        evidence = {name: Evidence(name, use) for name, use in self.uses.items()}
        texts: dict[str, bool] = {}
        kept = []
        for batch in self._read():
            for name, column in zip(self.uses, batch.columns, strict=True):
                if column.null_count == len(column):
                    continue
                if texts.setdefault(name, is_text(column)) != is_text(column):
                    evidence[name].number = evidence[name].number or "those of another file"
                    texts[name] = True
                if is_text(column):
                    evidence[name].add(column, batch.notation, batch.file.label, batch.start)
            room -= sum(column.nbytes for column in batch.columns)
            if room >= 0:
                kept.append(batch)
            else:
                kept.clear()
            bar.advance(len(batch.columns[0]))
        self._kept = kept if room >= 0 else None
        self.kinds = {name: evidence[name].kind() for name in texts if texts[name]}

    @property
    def is_in_memory(self) -> bool:
        """Whether the survey kept every row."""
        return self._kept is not None

    def __call__(self) -> Iterator[pa.Table]:
        """One pass over the rows."""
        self._places = []
        for batch in self._read() if self._kept is None else self._kept:
            with rows_named(batch.name_row):
                table = pa.table(
                    {
                        name: self._convert(name, column, batch.notation)
                        for name, column in zip(self.uses, batch.columns, strict=True)
                    }
                )
            filled = batch.filled if batch.filled.false_count else None
            table = table if filled is None else table.filter(filled)
            rows = None if filled is None else np.packbits(filled.to_numpy(zero_copy_only=False))
            self._places.append((batch.file.label, batch.start, len(table), rows))
            yield table

    def _convert(self, name: str, column: pa.Array, notation: Notation) -> pa.Array:
        if is_text(column):
            return self.kinds.get(name, Kind.NUMBER).convert(column, notation, name)
        return notation.typed(column)

    def name_row(self, row: int, table: int = 0) -> str:
        """The name of a row of the last pass, counted from the start of one of its tables."""
        for label, start, length, filled in self._places[table:]:
            if row < length:
                row = row if filled is None else np.flatnonzero(np.unpackbits(filled))[row]
                return row_of(label, start + row)
            row -= length
        return "a row"

    def level(self, name: str, text: str, example: pa.Table) -> Level:
        """The level of a column that the user spells this way."""
        if name in example.column_names and pa.types.is_dictionary(example[name].type):
            return trimmed(text)
        level = Notation(".", ()).levels(pa.array([text]), {False, True}).levels[0]
        return text if level is None else level


def _typed_options(job: Fitting, tables: Tables, outcome: str) -> dict[str, Any]:
    """The options that name levels, which are numbers if their column's are."""
    example = next(tables())
    reference = {}
    for argument in job.references:
        known = [name for name in tables.uses if argument.startswith(name + "=")]
        name = max(known, key=len, default=argument.partition("=")[0])
        if name == argument:
            raise InputError(f"--reference takes COLUMN=LEVEL, as in race=white, not {argument!r}.")
        reference[name] = tables.level(name, argument[len(name) + 1 :], example)
    return {
        "categorical": tables.files[0].split_names(job.categorical) or None,
        "reference": reference or None,
        "positive": None if job.positive is None else tables.level(outcome, job.positive, example),
    }


def _fit_in_memory(formula: str, tables: Tables, options: dict[str, Any]) -> Fit:
    try:
        table = pa.concat_tables(tables(), promote_options="permissive")
    except pa.ArrowException as error:
        raise InputError(f"a column's type differs from file to file: {error}") from error
    with rows_named(tables.name_row):
        return fit_formula(formula, table, **options)


def _fit_in_passes(formula: str, tables: Tables, options: dict[str, Any]) -> Fit:
    from cylogit.batches import fit_batches

    try:
        return fit_batches(tables, formula=formula, **options)
    except InputError as error:
        place = re.match(r"in batch (\d+): ", str(error))
        if place and re.search(r"\brow \d", str(error)):
            with rows_named(lambda row: tables.name_row(row, int(place[1]))):
                raise InputError(str(error)[place.end() :]) from error
        raise InputError(
            f"{str(error)[place.end() if place else 0 :]} (The data was read in passes; "
            "--no-stream loads all of it.)"
        ) from error


def fit_files(job: Fitting, paths: Sequence[str], dialect: Dialect) -> Fit:
    """Fit the rows of all the files."""

    def is_wanted(name: str) -> bool:
        is_word = name in job.formula and re.search(
            rf"(?<![\w.\"']){re.escape(name)}(?![\w.])|Q\(.{re.escape(name)}.\)", job.formula
        )
        return bool(is_word) and (any(map(str.isalpha, name)) or f"`{name}`" in job.formula)

    with open_files(paths, dialect, is_wanted, job.options["threads"]) as files:
        uses, outcome = _find_uses(job, files[0])
        if not uses:
            raise InputError(f"the formula names no column of {files[0].label}.")
        tables = Tables(files, uses)
        room = {None: MOST_BYTES_IN_MEMORY, True: -1, False: np.inf}[job.stream]
        with Progress("reading", job.options["progress"], count_rows(files)) as bar:
            tables.survey(room, bar)
        options = job.options | _typed_options(job, tables, outcome)
        fit = _fit_in_memory if tables.is_in_memory else _fit_in_passes
        try:
            return fit(job.formula, tables, options)
        except InputError as error:
            # The library was given only the columns in use, so its list of them would mislead.
            if absent := re.match(r"the column '(\w+)' is missing", str(error)):
                files[0].position(absent[1])
            raise
