"""Coefficients, and the scoring of new rows."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy import ndarray

from cylogit import data
from cylogit._core import LOG_ODDS, LOG_PROBABILITY, ODDS, PROBABILITY, is_readable, score
from cylogit.arguments import real_or_nan
from cylogit.data.columns import first_row
from cylogit.data.schema import UNKNOWN, Schema
from cylogit.errors import InputError
from cylogit.model.lazy import is_lazy, score_lazily

if TYPE_CHECKING:
    from os import PathLike

    from numpy.typing import ArrayLike, NDArray

    from cylogit._core import Floats
    from cylogit._scorer import Scorer
    from cylogit.data.labels import Labels


class Model:
    """A logistic model that scores new rows. It holds no training data.

    Build one from published coefficients, without the intercept among them. With
    `feature_names`, or coefficients in a dict or a pandas Series, tables are matched by name;
    otherwise by position.

    The scoring methods take an array, a sparse matrix, a table or a dict of columns, and give one
    value a row: NaN where a predictor is missing, and float32 if the predictors are. A 1-D X is
    one row, unless the model has one predictor. Dask data gives a lazy Dask collection. Their
    options are:

    offset: added to the log-odds; values, one number, or the name of a column.
    unknown: an unseen level is an error ("raise"), scores "nan", or adds "zero".
    out: a float32 or float64 array to fill.
    threads: the most threads to use.
    """

    __slots__ = ("_array_width", "_coef", "_intercept", "_labels", "_needs_offset", "_schema")

    def __init__(
        self,
        coef: ArrayLike | Mapping[str, float],
        intercept: float = 0.0,
        feature_names: Sequence[str] | None = None,
    ) -> None:
        from cylogit.model.published import read_coefficients, read_intercept

        values, names = read_coefficients(coef, feature_names)
        self._assign(Schema(len(values), names), values, read_intercept(intercept), (0, 1), False)

    @staticmethod
    def from_schema(
        schema: Schema,
        coef: Floats,
        intercept: float,
        labels: Labels = (0, 1),
        needs_offset: bool = False,
    ) -> Model:
        """A model with any terms. `labels` are (negative, positive)."""
        coef = np.array(coef, np.float64)
        if coef.shape != (schema.n_columns,):
            raise InputError(
                f"the terms have {schema.n_columns} columns, but coef has {coef.size}."
            )
        model = Model.__new__(Model)
        model._assign(schema, coef, float(intercept), labels, needs_offset)
        return model

    def _assign(
        self, schema: Schema, coef: Floats, intercept: float, labels: Labels, needs_offset: bool
    ) -> None:
        """Set every field, unchecked. `coef` is contiguous, and becomes read-only."""
        coef.setflags(write=False)
        self._schema = schema
        self._coef = coef
        self._intercept = intercept
        self._labels = labels
        self._needs_offset = needs_offset
        # The width of an array that can go straight to the kernel.
        self._array_width = schema.n_columns if schema.is_plain else -1

    @property
    def coef(self) -> Floats:
        """The coefficients, without the intercept; read-only."""
        return self._coef

    @property
    def intercept(self) -> float:
        """The log-odds where every column is 0."""
        return self._intercept

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each coefficient in `coef`."""
        return self._schema.names

    @property
    def schema(self) -> Schema:
        """The input variables, and the terms made of them."""
        return self._schema

    @property
    def labels(self) -> Labels:
        """The outcome's labels: the non-event, then the event."""
        return self._labels

    @property
    def needs_offset(self) -> bool:
        """Whether it was fitted with an offset, and so cannot score without one."""
        return self._needs_offset

    def probability(
        self,
        X: Any,
        *,
        offset: Any = None,
        unknown: str = "raise",
        out: NDArray[Any] | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The probability of the event in each row. The class describes the options."""
        return self._score(X, PROBABILITY, offset, unknown, out, threads)

    def odds(
        self,
        X: Any,
        *,
        offset: Any = None,
        unknown: str = "raise",
        out: NDArray[Any] | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The odds p / (1 - p) of the event in each row."""
        return self._score(X, ODDS, offset, unknown, out, threads)

    def log_odds(
        self,
        X: Any,
        *,
        offset: Any = None,
        unknown: str = "raise",
        out: NDArray[Any] | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The linear predictor of each row."""
        return self._score(X, LOG_ODDS, offset, unknown, out, threads)

    def log_probability(
        self,
        X: Any,
        *,
        offset: Any = None,
        unknown: str = "raise",
        out: NDArray[Any] | None = None,
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The logarithm of the probability, accurate where the probability underflows."""
        return self._score(X, LOG_PROBABILITY, offset, unknown, out, threads)

    def classify(
        self,
        X: Any,
        threshold: float = 0.5,
        *,
        offset: Any = None,
        unknown: str = "raise",
        threads: int | None = None,
    ) -> NDArray[Any]:
        """The event's label where its probability is at least `threshold`, else the other label.

        A row that scores NaN has no label, and is an error.
        """
        if not 0 <= real_or_nan(threshold) <= 1:
            raise InputError(f"threshold must be a probability from 0 to 1, not {threshold!r}.")
        if is_lazy(X):
            method = partial(self._bare().classify, threshold=threshold, unknown=unknown)
            return score_lazily(method, X, offset, threads)  # type: ignore[no-any-return]
        probability = self._score(X, PROBABILITY, offset, unknown, None, threads)
        if (row := first_row(np.isnan(probability))) is not None:
            raise InputError(
                f"row {row} has a missing value (NaN) or an unseen level, so it has no class. "
                "Remove such rows, or use probability(), which scores them NaN."
            )
        mixed = isinstance(self._labels[0], str) != isinstance(self._labels[1], str)
        labels = np.array(self._labels, dtype=object if mixed else None)
        return labels.take(probability >= threshold)

    def scorer(self, *, unknown: str = "raise") -> Scorer:
        """A compiled, thread-safe function from one row to its probability.

        The row is a dict, or an array, list or tuple in the order of the scorer's `variables`.
        """
        from cylogit.model.scorer import make_scorer

        return make_scorer(self, unknown)

    def to_onnx(self, *, unknown: str = "nan") -> Any:
        """The model as an `onnx.ModelProto`, in float64. It needs the "onnx" extra.

        A graph cannot raise an error, so an unseen level scores "nan" or adds "zero".
        """
        from cylogit.model.export import to_onnx

        return to_onnx(self, unknown)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it, without any training row, to a JSON file that `load` restores bit for bit."""
        from cylogit.storage import save

        save(self, path)

    def _score(
        self,
        X: Any,
        link: int,
        offset: Any,
        unknown: str,
        out: NDArray[Any] | None,
        threads: int | None,
    ) -> NDArray[Any]:
        if offset is None and self._needs_offset:
            raise InputError(
                "this model was fitted with an offset, so it needs one to score. Pass offset= "
                "with values or a column's name, or offset=0 to leave it out."
            )
        n_threads = 0 if threads is None else data.read_threads(threads)
        is_array = type(X) is ndarray and is_readable(X)
        if is_array and X.ndim == 1:
            X = X[:, None] if self._schema.n_variables == 1 else X[None] if len(X) else X
        if (
            is_array
            and X.ndim == 2
            and X.shape[1] == self._array_width
            and type(unknown) is str
            and unknown in UNKNOWN
            and (offset is None or _is_column(offset, len(X)))
        ):
            if out is None:
                return score(X, self._coef, self._intercept, link, offset, None, n_threads)
            matrix, n_rows = X, len(X)
        elif is_lazy(X):
            if out is not None:
                raise InputError("out= cannot hold the lazy scores of Dask data. Leave it out.")
            method = partial(self._bare()._score, link=link, unknown=unknown, out=None)
            return score_lazily(method, X, offset, threads)  # type: ignore[no-any-return]
        else:
            design = self._schema.design(X, unknown)
            matrix, n_rows = design.matrix, design.n_rows
            if offset is not None:
                offset = data.read_offset(offset, design)
            offset = design.scoring_offset(offset)
        if out is None:
            result = np.empty(n_rows, np.float32 if design.is_float32 else np.float64)
        else:
            _check_out(out, n_rows)
            result = np.empty_like(out) if _overlaps(X, out) or _overlaps(offset, out) else out
        score(matrix, self._coef, self._intercept, link, offset, result, n_threads)
        if out is None or out is result:
            return result
        out[:] = result
        return out

    def _bare(self) -> Model:
        """The Model alone, since pickling a Fit would work out its statistics."""
        return Model.from_schema(*Model.__reduce__(self)[1])

    def __reduce__(self) -> tuple[Any, ...]:
        fields = (self._schema, self._coef, self._intercept, self._labels, self._needs_offset)
        return Model.from_schema, fields

    def __repr__(self) -> str:
        return f"<cylogit.{type(self).__name__}: {len(self._coef):,} coefficients>"


def _is_column(values: Any, n_rows: int) -> bool:
    return type(values) is ndarray and values.shape == (n_rows,) and is_readable(values)


def _overlaps(values: object, out: NDArray[Any]) -> bool:
    return isinstance(values, ndarray) and np.may_share_memory(values, out)


def _check_out(out: object, n_rows: int) -> None:
    if not (
        isinstance(out, ndarray)
        and out.shape == (n_rows,)
        and out.dtype in (np.float32, np.float64)
        and out.flags.writeable
    ):
        raise InputError(f"out must be a writeable float32 or float64 array of shape ({n_rows},).")
