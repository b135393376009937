"""A checked data set to fit: design and outcome together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from cylogit._core import Matrix, Rows, is_readable, survey
from cylogit.arguments import check_choice
from cylogit.data.coding import code_terms
from cylogit.data.columns import (
    Coded,
    Mask,
    UnusableTimeError,
    Values,
    as_coded,
    as_ids,
    as_vector,
    count_ticks,
    factorise,
    find_missing,
    first_row,
)
from cylogit.data.design import HOLDS_NAN, Design, encode
from cylogit.data.expressions import evaluate
from cylogit.data.frames import Frame, common_index, fill_rows, hold
from cylogit.data.outcome import MOST_ROWS_COPIED, Outcome, OutcomeReader
from cylogit.data.outline import Levels, Outline, parts_in
from cylogit.data.predictors import (
    Predictors,
    Response,
    names_among,
    outcome_as_predictor,
    read_predictors,
)
from cylogit.data.schema import Schema
from cylogit.errors import InputError

T = TypeVar("T")


class Sample:
    """A design and its outcome: the Source of one part. `rows` is the view that a sweep reads.

    `held` keeps pandas from writing over the buffers that the design and the outcome view.
    """

    held: list[Any]
    __slots__ = ("design", "held", "intercept", "outcome", "rows")
    in_memory = True

    def __init__(self, design: Design, outcome: Outcome, intercept: bool) -> None:
        self.design = design
        self.outcome = outcome
        self.intercept = intercept
        self.rows = Rows(
            design.matrix,
            outcome.events,
            intercept,
            outcome.trials,
            outcome.weights,
            outcome.offset,
            outcome.keep,
        )

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients, with "Intercept" first if there is one."""
        names = self.design.schema.names
        return ("Intercept", *names) if self.intercept else names

    @property
    def schema(self) -> Schema:
        """The terms and columns."""
        return self.design.schema

    def totals(self, threads: int) -> ndarray[Any, Any]:
        """The total weight, the weight of each class, and the rest of `_core.survey`."""
        return survey(self.rows, threads)

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        """Apply the function to the only part."""
        return function(self.rows)

    def sample(self, penalised: bool) -> Sample:
        """The rows in memory, which are all of them."""
        return self

    def viewed(self, view: Callable[[Rows], Rows], schema: Schema | None = None) -> Sample:
        """The same sample, seen by sweeps as `view(rows)`."""
        other = copy(self)
        other.rows = view(self.rows)
        if schema is not None:
            other.design = Design(other.rows.matrix, schema, self.design.source)
        return other

    def raise_nonfinite(self) -> None:
        """Raise an InputError that names the first NaN or infinity in a kept row, if any."""
        self.design.raise_nonfinite(self.outcome.keep)


def read_threads(threads: int | None) -> int:
    """The `threads` option as the kernels take it, where 0 means as many as are allowed."""
    if threads is None:
        return 0
    if not isinstance(threads, (int, Integral)) or isinstance(threads, bool) or threads < 1:
        raise InputError(
            f"threads must be a positive whole number or None, not {threads!r}.", option="threads"
        )
    return min(int(threads), 4096)


def read_intercept(intercept: object) -> bool:
    """The `intercept` option."""
    if type(intercept) is not bool:
        check_choice(intercept, "intercept", (True, False))
    return bool(intercept)


def read_vector(data: Any, what: str, n_rows: int, frame: Frame | None) -> Values:
    """An option that gives a value for each row, one for all, or the name of a column."""
    if type(data) is ndarray and data.shape == (n_rows,) and is_readable(data):
        return data
    try:
        if not isinstance(data, str):
            return fill_rows(data, n_rows, what)
        if frame is None:
            raise InputError(
                f"{what}={data!r} names a column, but X is not a table. Pass the values."
            )
        return frame.values(data)
    except InputError as error:
        error.option = what
        raise


def frame_of(predictors: Design | Predictors | Frame) -> Frame | None:
    """The frame behind the predictors, unless they are an array or a sparse matrix."""
    return predictors if isinstance(predictors, Frame) else predictors.frame


def start_outcome(
    n_rows: int,
    frame: Frame | None,
    y: Any,
    options: Mapping[str, Any],
    weight_type: str | None,
    missing: str,
) -> OutcomeReader:
    """Read y, and those of the options' vectors that are given. y may be a formula's Response."""
    name, vectors, indexed = "y", {}, {}
    if type(y) is Response:
        name, values = y.name, y.values
    else:
        if type(y) is not ndarray:
            if y is None or (not isinstance(y, str) and np.isscalar(y)):
                raise InputError(f"y must give the outcome of each row, but is {y!r}.", option="y")
            label = y if isinstance(y, str) else getattr(y, "name", None)
            name, indexed["y"] = label if isinstance(label, str) and label else "y", y
        values = read_vector(y, "y", n_rows, frame)
    for what, data in options.items():
        if data is not None:
            vectors[what] = as_vector(read_vector(data, what, n_rows, frame), what)
            if type(data) is not ndarray:
                indexed[what] = data
    if indexed:
        common_index(indexed, None if frame is None else frame.index)
    return OutcomeReader(values, name, n_rows, vectors, weight_type, missing)


def drop_incomplete(matrix: Matrix, reader: OutcomeReader) -> None:
    """Drop the rows that hold a NaN."""
    reader.drop((matrix.flag_nonfinite() & HOLDS_NAN).view(bool))


def settle_outline(predictors: Predictors, reader: OutcomeReader) -> Outline:
    """Drop the incomplete rows, if asked to, and outline the terms from the rows that are left."""
    frame = predictors.frame
    while reader.n_kept:
        outline = predictors.outline(reader.keep, reader.frequencies())
        if not reader.drop_missing:
            return outline
        numeric, n_kept = [], reader.n_kept
        parts = (p for p in parts_in(outline) if not isinstance(p, Levels) or p.missing is None)
        for expression in dict.fromkeys(part.expression for part in parts):
            values = evaluate(expression, frame)
            if isinstance(values, Coded):
                reader.drop(find_missing(values))
            else:
                numeric.append(values)
        drop_incomplete(Matrix(frame.n_rows, numeric), reader)
        if reader.n_kept == n_kept:
            return outline
    return {}


def check_schema(schema: Schema, intercept: bool) -> Schema:
    """Refuse a model with no coefficient, or with two of one name."""
    if not intercept and not schema.n_columns:
        raise InputError("the model is empty: it has no columns and no intercept.")
    if intercept and schema.named and "Intercept" in schema.variables:
        raise InputError(
            "the data has a column named 'Intercept', a duplicate of the model's own. Drop or "
            "rename it, or pass intercept=False.",
            column="Intercept",
            option="intercept",
        )
    if not schema.is_plain and ("[" in (joined := "".join(schema.variables)) or ":" in joined):
        name, count = Counter(schema.names).most_common(1)[0] if schema.names else ("", 0)
        if count > 1:
            raise InputError(
                f"the data has a column named {name!r}, a duplicate of the name of another term's "
                "coefficient. Drop or rename it.",
                column=name,
            )
    return schema


def read_inputs(
    X: Any,
    y: Any,
    formula: str | None,
    context: Mapping[str, Any] | None,
    intercept: object,
    categorical: Any,
    by_row: Iterable[Any],
) -> tuple[Design | Predictors, Any, bool]:
    """The predictors, y, and whether there is an intercept. A formula has a say in all three.

    `by_row` holds y and the other options that may name columns, which are then no predictors.
    """
    if formula is None:
        return read_predictors(X, categorical, by_row), y, read_intercept(intercept)
    from cylogit.data.formulas.predictors import FormulaPredictors

    found = FormulaPredictors(formula, X, categorical, names_among(by_row), context)
    return found, found.response(), read_intercept(intercept) & found.parsed.intercept


def _columns_of(predictors: Design | Predictors) -> Iterator[tuple[str, Values]]:
    """The variables that can be read, to explain why no row is left."""
    if isinstance(predictors, Design):
        if predictors.matrix.sparse is not None:
            return
        frame, names = predictors.as_frame(), predictors.schema.variables
    else:
        frame, names = predictors.frame, tuple(predictors.variables)
    for name in names:
        with suppress(InputError):
            yield name, frame.values(name)


def _refuse_leak(design: Design, reader: OutcomeReader) -> None:
    """Refuse a table that holds the outcome too, as in fit(table, table["y"])."""
    name, frame = reader.name, design.frame
    if frame is not None and name in frame and name in design.schema.variables:
        ours, theirs = as_coded(reader.y, name), frame.coded(name)
        rows = slice(None) if reader.keep is None else reader.keep
        if np.array_equal(*(c.spread(c.levels, None, object)[rows] for c in (ours, theirs))):
            raise outcome_as_predictor(name)


def read_sample(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    positive: object = None,
    categorical: Any = None,
    reference: Any = None,
    trials: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    offset: Any = None,
    missing: str = "raise",
    penalised: bool = False,
    fractional: bool = False,
    formula: str | None = None,
    context: Mapping[str, Any] | None = None,
    folds: Any = None,
    family: str = "binomial",
    classes: Any = None,
) -> Sample:
    """Check the inputs of a fit. With `fractional`, y may be anything from 0 to 1 (or trials).

    A formula finds its functions and constants in `context`, by default the caller's variables.
    If `folds` names a column, that column is no predictor.
    With missing="raise", X is not scanned: the solver meets any NaN, and calls raise_nonfinite.
    """
    by_row = (y, weights, trials, offset, folds)
    predictors, y, intercept = read_inputs(X, y, formula, context, intercept, categorical, by_row)
    vectors = {"weights": weights, "trials": trials, "offset": offset}
    frame = predictors.frame
    reader = start_outcome(predictors.n_rows, frame, y, vectors, weight_type, missing)
    outline: Outline = {}
    if not isinstance(predictors, Design):
        outline = settle_outline(predictors, reader)
    elif reader.drop_missing:
        drop_incomplete(predictors.matrix, reader)
    if not reader.n_kept:
        reader.refuse_no_rows(_columns_of(predictors))
    if isinstance(predictors, Design):
        design = predictors
        if reference is not None:  # There is no factor, so this refuses any that it names.
            code_terms(outline, design.schema.named, intercept, penalised, reference)
    else:
        schema = code_terms(outline, predictors.named, intercept, penalised, reference)
        design = encode(schema, predictors.frame, "nan", reader.keep)
        if not schema.n_columns:  # The solver would meet no NaN.
            design.raise_nonfinite(reader.keep)
    check_schema(design.schema, intercept)
    sample = Sample(design, reader.finish(positive, fractional, None, family, classes), intercept)
    if frame is not None:
        sample.held = [hold(X)]
        if formula is None and type(y) is not str:
            _refuse_leak(design, reader)
    if reader.n_rows > MOST_ROWS_COPIED:
        sample.held = [hold(data) for data in (X, *by_row)]
    return sample


def read_formula_sample(formula: str, data: Any, **options: Any) -> Sample:
    """`read_sample` for a formula and a table."""
    return read_sample(data, None, formula="" if formula is None else formula, **options)


def read_design(
    X: Any,
    *,
    intercept: bool = True,
    categorical: Any = None,
    reference: Any = None,
    penalised: bool = False,
) -> Design:
    """The design of X alone, with its schema learned from every row."""
    predictors = read_predictors(X, categorical, ())
    if isinstance(predictors, Design):
        return predictors
    outline = predictors.outline(None, None)
    schema = code_terms(outline, predictors.named, intercept, penalised, reference)
    return encode(schema, predictors.frame, "nan")


def _read_beside(data: Any, what: str, design: Design) -> Values:
    frame = design.frame
    common_index({what: data}, None if frame is None else frame.index)
    return read_vector(data, what, design.n_rows, frame)


def read_offset(offset: Any, design: Design) -> ndarray[Any, Any]:
    """The offset of new rows, as values or the name of a column. It may hold NaN."""
    return as_vector(_read_beside(offset, "offset", design), "offset")


def read_ids(
    ids: Any, design: Design, keep: Mask | None, what: str
) -> tuple[ndarray[Any, Any], Sequence[Any]]:
    """Each row's code, and the id that each code stands for, from ids or the name of a column.

    Only a row that is not kept may lack an id, and its code is then -1.
    """
    times = None
    try:
        values = _read_beside(ids, what, design)
    except UnusableTimeError:  # As ids, dates need no unit.
        frame = design.frame
        times = frame.native(frame.position(ids)) if frame and isinstance(ids, str) else ids
        values = fill_rows(count_ticks(times, what), design.n_rows, what)
    missing = find_missing(values)
    if (row := first_row(missing, keep)) is not None:
        raise InputError(
            f"{what} has a missing value (NaN) in row {row}. Give every row an id.",
            row=row,
            column=ids if isinstance(ids, str) else None,
            option=what,
        )
    if missing.any():
        codes = np.full(len(missing), -1, np.int32)
        codes[~missing], found = factorise(as_ids(values)[~missing])
    else:
        codes, found = factorise(as_ids(values))
    if times is not None:
        firsts = np.unique(codes, return_index=True)[1][-len(found) :]
        return codes, list(map(str, np.asarray(times).ravel()[firsts]))
    if isinstance(values, Coded):
        return codes, [values.levels[code] for code in found.tolist()]
    return codes, found  # type: ignore[return-value]


def read_groups(
    ids: Any, design: Design, keep: Mask | None, what: str = "clusters"
) -> tuple[ndarray[Any, Any], int]:
    """Each row's group from 0 to G - 1, and G. Rows that are not kept are put in group 0."""
    codes, found = read_ids(ids, design, keep, what)
    if keep is None:
        return codes, len(found)
    codes[keep], used = factorise(codes[keep])
    codes[~keep] = 0
    return codes, len(used)
