"""A checked data set to fit: design and outcome together."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np
from numpy import ndarray

from cylogit._core import Matrix, Rows, binary_events, is_readable
from cylogit.data.coding import code_terms
from cylogit.data.columns import Coded, Values, as_vector
from cylogit.data.design import HOLDS_NAN, Design, encode, fill_rows
from cylogit.data.frames import Frame, common_index
from cylogit.data.outcome import Outcome, OutcomeReader, binary_labels
from cylogit.data.predictors import Predictors, read_predictors
from cylogit.data.schema import Schema
from cylogit.errors import InputError


class Sample:
    """A design and its outcome. `rows` is the view that a sweep reads."""

    __slots__ = ("design", "intercept", "outcome", "rows")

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

    def raise_nonfinite(self) -> None:
        """Raise an InputError that names the first NaN or infinity in a kept row, if any."""
        self.design.raise_nonfinite(self.outcome.keep)


def read_threads(threads: int | None) -> int:
    """The `threads` option as the kernels take it, where 0 means as many as are allowed."""
    if threads is None:
        return 0
    if not isinstance(threads, Integral) or isinstance(threads, bool) or threads < 1:
        raise InputError(f"threads must be a positive whole number or None, not {threads!r}.")
    return min(int(threads), 4096)


def read_intercept(intercept: object) -> bool:
    """The `intercept` option."""
    if intercept not in (True, False):
        raise InputError(f"intercept must be True or False, not {intercept!r}.")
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


def named_columns(*options: Any) -> list[str]:
    """The columns that these options name."""
    return [option for option in options if isinstance(option, str)]


def start_outcome(
    predictors: Design | Predictors | Frame,
    y: Any,
    vectors: dict[str, Any],
    weight_type: str | None,
    missing: str,
) -> OutcomeReader:
    """Read y and the vectors against the rows of the predictors. y may be a formula's Response."""
    if missing not in ("raise", "drop"):
        raise InputError(f'missing must be "raise" or "drop", not {missing!r}.')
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
        name = y if isinstance(y, str) else str(getattr(y, "name", None) or "y")
        values = read_vector(y, "y", n_rows, frame)
    given = {
        what: read_vector(data, what, n_rows, frame)
        for what, data in vectors.items()
        if data is not None
    }
    return OutcomeReader(values, name, given, weight_type, missing == "drop")


class Response:
    """An outcome that a formula has already read."""

    def __init__(self, name: str, values: Values) -> None:
        self.name, self.values = name, values


def drop_incomplete(design: Design, reader: OutcomeReader) -> int:
    """Drop the rows that hold a NaN, if asked to, and return how many that was."""
    if not reader.drop_missing:
        return 0
    return reader.drop((design.matrix.flag_nonfinite() & HOLDS_NAN).view(bool))


def drop_missing_variables(predictors: Predictors, reader: OutcomeReader) -> None:
    """Drop the rows that lack a variable, if asked to, before anything is learned from them."""
    if not reader.drop_missing:
        return
    frame, dense, factors = predictors.frame, [], []
    for name in predictors.variables:
        try:
            values = frame.values(name)
        except InputError:
            continue  # Only a Python term can use it, and its result is checked.
        if isinstance(values, Coded):
            slots = np.array([-2 if level is None else -1 for level in values.levels], np.int32)
            factors.append((values.codes, slots, 1, None))
        else:
            dense.append(values)
    drop_incomplete(Design(Matrix(frame.n_rows, dense, factors), Schema(0), frame), reader)


def learn_sample(
    predictors: Design | Predictors,
    reader: OutcomeReader,
    intercept: bool,
    positive: object,
    reference: Any,
    penalised: bool,
    fractional: bool,
) -> Sample:
    """Settle which rows count, then learn the terms and labels from those rows."""
    if isinstance(predictors, Design):
        design = predictors
        if reference is not None:
            code_terms({}, design.schema.named, intercept, penalised, reference)
        drop_incomplete(design, reader)
        reader.require_rows()
    else:
        drop_missing_variables(predictors, reader)
        while True:  # Again only if a transform makes NaN, and so drops more rows.
            reader.require_rows()
            outline = predictors.outline(reader.keep, reader.frequencies())
            schema = code_terms(outline, predictors.named, intercept, penalised, reference)
            design = encode(schema, predictors.frame, "nan")
            if not drop_incomplete(design, reader):
                break
    schema = design.schema
    if not intercept and not schema.n_columns:
        raise InputError("the model is empty: it has no columns and no intercept.")
    if intercept and schema.named and any(name == "Intercept" for name in schema.variables):
        raise InputError(
            "the data has a column named 'Intercept', a duplicate of the model's own. Drop or "
            "rename it, or pass intercept=False."
        )
    return Sample(design, reader.finish(positive, fractional), intercept)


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
) -> Sample:
    """Check the inputs of a fit. With `fractional`, y may be anything from 0 to 1 (or trials).

    With missing="raise", X is not scanned: the solver meets any NaN, and calls raise_nonfinite.
    """
    if (
        type(X) is ndarray
        and type(y) is ndarray
        and positive is categorical is reference is trials is None
        and weights is weight_type is offset is None
        and intercept is True
        and missing == "raise"
        and X.ndim == 2
        and y.ndim == 1
        and is_readable(X)
        and is_readable(y)
    ):
        # The commonest call, where the general route would cost as much as a small fit.
        n_rows, width = X.shape
        binary = binary_events(y)
        if binary is not None and 0 < binary[1] < n_rows == len(y):
            design = Design(Matrix(n_rows, X), Schema(width), X)
            return Sample(design, Outcome(binary[0], binary_labels(y), "y", n_rows), True)
    predictors = read_predictors(X, categorical, named_columns(y, weights, trials, offset))
    vectors = {"weights": weights, "trials": trials, "offset": offset}
    reader = start_outcome(predictors, y, vectors, weight_type, missing)
    intercept = read_intercept(intercept)
    return learn_sample(predictors, reader, intercept, positive, reference, penalised, fractional)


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


def read_offset(offset: Any, design: Design) -> ndarray[Any, Any]:
    """The offset of new rows, as values or the name of a column. It may hold NaN."""
    frame = frame_of(design)
    common_index({"offset": offset}, None if frame is None else frame.index)
    return as_vector(read_vector(offset, "offset", design.n_rows, frame), "offset")
