"""A checked data set to fit: design and outcome together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from copy import copy
from numbers import Integral
from typing import Any, TypeVar

import numpy as np
from numpy import ndarray

from cylogit._core import Matrix, Rows, binary_events, is_readable, survey
from cylogit.arguments import check_choice
from cylogit.data.coding import Outline, code_terms, expressions_in
from cylogit.data.columns import (
    Coded,
    Mask,
    UnusableTimeError,
    Values,
    as_ids,
    as_vector,
    count_ticks,
    factorise,
    find_missing,
    first_row,
)
from cylogit.data.design import HOLDS_NAN, Design, encode
from cylogit.data.expressions import evaluate
from cylogit.data.frames import Frame, common_index, fill_rows
from cylogit.data.outcome import Outcome, OutcomeReader, binary_labels
from cylogit.data.predictors import Predictors, Response, read_predictors
from cylogit.data.schema import Schema
from cylogit.errors import InputError

T = TypeVar("T")


class Sample:
    """A design and its outcome: the Source of one part. `rows` is the view that a sweep reads."""

    __slots__ = ("design", "intercept", "outcome", "rows")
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

    def viewed(self, view: Callable[[Rows], Rows]) -> Sample:
        """The same sample, seen by sweeps as `view(rows)`."""
        other = copy(self)
        other.rows = view(self.rows)
        return other

    def raise_nonfinite(self) -> None:
        """Raise an InputError that names the first NaN or infinity in a kept row, if any."""
        self.design.raise_nonfinite(self.outcome.keep)


def read_threads(threads: int | None) -> int:
    """The `threads` option as the kernels take it, where 0 means as many as are allowed."""
    if threads is None:
        return 0
    if not isinstance(threads, (int, Integral)) or isinstance(threads, bool) or threads < 1:
        raise InputError(f"threads must be a positive whole number or None, not {threads!r}.")
    return min(int(threads), 4096)


def read_intercept(intercept: object) -> bool:
    """The `intercept` option."""
    check_choice(intercept, "intercept", (True, False))
    return bool(intercept)


def read_vector(data: Any, what: str, n_rows: int, frame: Frame | None) -> Values:
    """An option that gives a value for each row, one for all, or the name of a column."""
    if not isinstance(data, str):
        return fill_rows(data, n_rows, what)
    if frame is None:
        raise InputError(f"{what}={data!r} names a column, but X is not a table. Pass the values.")
    return frame.values(data)


def frame_of(predictors: Design | Predictors | Frame) -> Frame | None:
    """The frame behind the predictors, unless they are an array or a sparse matrix."""
    if isinstance(predictors, Design):
        return predictors.source if isinstance(predictors.source, Frame) else None
    return predictors if isinstance(predictors, Frame) else predictors.frame


def start_outcome(
    predictors: Design | Predictors | Frame,
    y: Any,
    vectors: dict[str, Any],
    weight_type: str | None,
    missing: str,
) -> OutcomeReader:
    """Read y and the vectors against the rows of the predictors. y may be a formula's Response."""
    check_choice(missing, "missing", ("raise", "drop"))
    frame = frame_of(predictors)
    n_rows = (
        predictors.n_rows if isinstance(predictors, Design | Frame) else predictors.frame.n_rows
    )
    common_index({"y": y, **vectors}, None if frame is None else frame.index)
    if isinstance(y, Response):
        name, values = y.name, y.values
    else:
        if y is None or (np.isscalar(y) and not isinstance(y, str)):
            raise InputError(f"y must give the outcome of each row, but is {y!r}.")
        label = y if isinstance(y, str) else getattr(y, "name", None)
        name = label if isinstance(label, str) and label else "y"
        values = read_vector(y, "y", n_rows, frame)
    given = {
        what: read_vector(data, what, n_rows, frame)
        for what, data in vectors.items()
        if data is not None
    }
    return OutcomeReader(values, name, given, weight_type, missing == "drop")


def drop_incomplete(matrix: Matrix, reader: OutcomeReader) -> int:
    """Drop the rows that hold a NaN, if asked to, and return how many that was."""
    if not reader.drop_missing:
        return 0
    return reader.drop((matrix.flag_nonfinite() & HOLDS_NAN).view(bool))


def settle_outline(predictors: Predictors, reader: OutcomeReader) -> Outline:
    """Drop the incomplete rows, if asked to, and outline the terms from the rows that are left."""
    frame = predictors.frame
    while reader.n_kept:
        outline = predictors.outline(reader.keep, reader.frequencies())
        if not reader.drop_missing:
            return outline
        numeric, n_kept = [], reader.n_kept
        for expression in expressions_in(outline):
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
            "rename it, or pass intercept=False."
        )
    if not schema.is_plain and any("[" in name or ":" in name for name in schema.variables):
        name, count = Counter(schema.names).most_common(1)[0] if schema.names else ("", 0)
        if count > 1:
            raise InputError(
                f"the data has a column named {name!r}, a duplicate of the name of another term's "
                "coefficient. Drop or rename it."
            )
    return schema


def read_inputs(
    X: Any,
    y: Any,
    formula: str | None,
    context: Mapping[str, Any] | None,
    intercept: object,
    categorical: Any,
    vectors: Mapping[str, Any],
) -> tuple[Design | Predictors, Any, bool]:
    """The predictors, y, and whether there is an intercept. A formula has a say in all three."""
    reserved = [option for option in (y, *vectors.values()) if isinstance(option, str)]
    if formula is None:
        return read_predictors(X, categorical, reserved), y, read_intercept(intercept)
    from cylogit.data.formulas.predictors import FormulaPredictors

    predictors = FormulaPredictors(formula, X, categorical, reserved, context)
    return (
        predictors,
        predictors.response(),
        read_intercept(intercept) & predictors.parsed.intercept,
    )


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
) -> Sample:
    """Check the inputs of a fit. With `fractional`, y may be anything from 0 to 1 (or trials).

    A formula finds its functions and constants in `context`, by default the caller's variables.
    If `folds` names a column, that column is no predictor.
    With missing="raise", X is not scanned: the solver meets any NaN, and calls raise_nonfinite.
    """
    if (
        type(X) is ndarray
        and type(y) is ndarray
        and positive is categorical is reference is trials is None
        and weights is weight_type is offset is None
        and type(intercept) is bool
        and type(missing) is str
        and missing == "raise"
        and X.ndim == 2
        and y.ndim == 1
        and is_readable(X)
        and is_readable(y)
    ):
        # The commonest call, where the general route would cost as much as a small fit.
        n_rows, width = X.shape
        binary = binary_events(y)
        if binary is not None and 0 < binary[1] < n_rows == len(y) and width:
            design = Design(Matrix(n_rows, X), Schema(width), X)
            return Sample(design, Outcome(binary[0], binary_labels(y), "y", n_rows), intercept)
    vectors = {"weights": weights, "trials": trials, "offset": offset}
    by_row = {**vectors, "folds": folds}
    predictors, y, intercept = read_inputs(X, y, formula, context, intercept, categorical, by_row)
    reader = start_outcome(predictors, y, vectors, weight_type, missing)
    if isinstance(predictors, Design):
        design = predictors
        if reference is not None:  # There is no factor, so this refuses any that it names.
            code_terms({}, design.schema.named, intercept, penalised, reference)
        drop_incomplete(design.matrix, reader)
        reader.require_rows()
    else:
        outline = settle_outline(predictors, reader)
        reader.require_rows()
        schema = code_terms(outline, predictors.named, intercept, penalised, reference)
        design = encode(schema, predictors.frame, "nan", reader.keep)
        if not schema.n_columns:  # The solver would meet no NaN.
            design.raise_nonfinite(reader.keep)
    check_schema(design.schema, intercept)
    return Sample(design, reader.finish(positive, fractional).copy_if_small(), intercept)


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
    frame = frame_of(design)
    common_index({what: data}, None if frame is None else frame.index)
    return read_vector(data, what, design.n_rows, frame)


def read_offset(offset: Any, design: Design) -> ndarray[Any, Any]:
    """The offset of new rows, as values or the name of a column. It may hold NaN."""
    return as_vector(_read_beside(offset, "offset", design), "offset")


def read_groups(
    ids: Any, design: Design, keep: Mask | None, what: str = "clusters"
) -> tuple[ndarray[Any, Any], int]:
    """Each row's group from 0 to G - 1, and G, from ids of any kind or the name of a column.

    Only kept rows count towards G; the others are put in group 0.
    """
    try:
        values = _read_beside(ids, what, design)
    except UnusableTimeError:  # As ids, dates need no unit.
        frame = frame_of(design)
        times = frame.native(frame.position(ids)) if frame and isinstance(ids, str) else ids
        values = fill_rows(count_ticks(times, what), design.n_rows, what)
    if (row := first_row(find_missing(values), keep)) is not None:
        raise InputError(f"{what} has a missing value (NaN) in row {row}. Give every row an id.")
    if keep is None:
        codes, levels = factorise(as_ids(values))
    else:
        codes = np.zeros(len(keep), np.int32)
        codes[keep], levels = factorise(as_ids(values)[keep])
    return codes, len(levels)
