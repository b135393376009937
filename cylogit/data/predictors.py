"""Predictors whose terms are still to be learned from the rows that count."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence, Sized
from functools import lru_cache
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from cylogit._core import Matrix, is_readable
from cylogit.data.columns import Coded, Mask, Values, as_numbers, listing
from cylogit.data.design import Design, encode
from cylogit.data.frames import (
    Frame,
    array_frame,
    index_of,
    is_series,
    read_array,
    read_column,
    read_table,
)
from cylogit.data.outline import Levels, Outline
from cylogit.data.schema import Schema, array_names
from cylogit.data.sparse import is_sparse, read_sparse
from cylogit.data.terms import Numeric
from cylogit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Predictors(Protocol):
    """A frame, and a way to outline the model's terms from some of its rows."""

    frame: Frame
    named: bool
    n_rows: int

    @property
    def variables(self) -> Sequence[str]:
        """The columns that the terms read."""

    def outline(self, keep: Mask | None, frequencies: NDArray[Any] | None) -> Outline:
        """The terms, with levels and transforms learned from the kept rows."""


class Response(NamedTuple):
    """An outcome that a formula has already read. One like x > x.mean() `is_learned`."""

    name: str
    values: Values
    is_learned: bool = False


class TablePredictors:
    """Columns of a frame, each a term of its own."""

    def __init__(self, frame: Frame, named: bool, drafts: dict[str, Numeric | Levels]) -> None:
        self.frame, self.named, self.drafts = frame, named, drafts
        self.n_rows, self.variables = frame.n_rows, list(drafts)

    def outline(self, keep: Mask | None, frequencies: NDArray[Any] | None) -> Outline:
        """The terms, with the levels of the kept rows."""
        return {
            name: (draft.observe(self.frame, keep) if isinstance(draft, Levels) else draft,)
            for name, draft in self.drafts.items()
        }


def names_among(options: Iterable[Any]) -> list[str]:
    """The columns that some options name."""
    return [option for option in options if isinstance(option, str)]


def outcome_as_predictor(name: str) -> InputError:
    """The error for a model that would predict the outcome from itself."""
    return InputError(
        f"the outcome {name!r} is among the predictors too, so it would predict itself. Leave it "
        "out of them.",
        column=name,
    )


def read_categorical(categorical: Any, frame: Frame) -> set[str]:
    """The names of the columns that `categorical` lists by name or position."""
    if categorical is None:
        return set()
    many = isinstance(categorical, Iterable) and not isinstance(categorical, str)
    names = set()
    for key in categorical if many else [categorical]:
        if str(key) not in frame and not isinstance(key, str):
            position = isinstance(key, Integral) and not isinstance(key, bool)
            if not (position and 0 <= key < len(frame.names)):
                raise InputError(
                    f"categorical lists {key!r}, which is neither the name nor the position of "
                    f"one of the {len(frame.names):,} columns.",
                    option="categorical",
                )
            key = frame.names[key]
        names.add(frame.names[frame.position(str(key))])
    return names


@lru_cache(maxsize=4096)
def _numeric(name: str) -> Numeric:
    return Numeric(name, ("column", name))


def draft_column(frame: Frame, name: str, listed: Collection[str]) -> Numeric | Levels:
    """A column as a number, or as a factor if it is listed as one, categorical, or text."""
    values = frame.values(name)
    if name in listed or (type(values) is Coded and values.order()):
        return Levels(name, ("column", name))
    if type(values) is not Coded:
        return _numeric(name)
    if len({type(level) is str for level in values.levels if level is not None}) > 1:
        numbers = [level for level in values.levels if not isinstance(level, str | None)]
        texts = [level for level in values.levels if isinstance(level, str)]
        raise InputError(
            f"column {name!r} mixes numbers ({listing(numbers, 2)}) and text "
            f"({listing(texts, 2)}). Convert it to numbers, or list it in categorical=.",
            column=name,
            option="categorical",
        )
    return Levels(name, ("column", name), is_guessed=True)


def read_predictors(X: Any, categorical: Any, by_row: Iterable[Any]) -> Design | Predictors:
    """X, already a Design if it has no factors. Columns that `by_row` names are left out."""
    frame, named = None, True
    if type(X) is np.ndarray or not (is_sparse(X) or is_series(X)):
        frame = read_table(X)
    elif is_sparse(X):
        if categorical is not None and (not isinstance(categorical, Sized) or len(categorical)):
            raise InputError(
                "a sparse X cannot have categorical columns. Pass a table.", option="categorical"
            )
        matrix = read_sparse(X)
        return Design(matrix, Schema(matrix.n_columns), X)
    else:
        name = getattr(X, "name", None)
        named = name is not None and name != ""
        frame = Frame([str(name) if named else "x0"], len(X), lambda _: X, read_column, index_of(X))
    is_array = frame is None
    if frame is None:
        array, named = read_array(X), False
        if categorical is None and type(array) is np.ndarray and is_readable(array):
            return Design(Matrix(len(array), array), Schema(array.shape[1]), array)
        frame = array_frame(array, array_names(array.shape[1]))
    reserved = names_among(by_row)
    listed = read_categorical(categorical, frame)
    variables = [name for name in frame.names if not named or name not in reserved]
    if is_array and array.dtype.kind in "UT" and len(variables) > 1:
        # Stacking text beside numbers turns the numbers into text.
        for name in sorted(set(variables) - listed):
            as_numbers(frame.values(name), f"column {name!r}, which is not listed in categorical=,")
    if listed or Coded in map(type, map(frame.values, variables)):
        drafts = {name: draft_column(frame, name, listed) for name in variables}
        if Levels in map(type, drafts.values()):
            return TablePredictors(frame, named, drafts)
    return encode(Schema(len(variables), tuple(variables) if named else None), frame, "raise")
