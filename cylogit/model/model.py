"""Coefficients, and the scoring of new rows."""

from __future__ import annotations

import copyreg
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy import ndarray

from cylogit import data
from cylogit._core import LOG_ODDS, LOG_PROBABILITY, ODDS, PROBABILITY, is_readable, score
from cylogit.arguments import check_choice, real_or_nan
from cylogit.data.columns import first_row
from cylogit.data.schema import UNKNOWN, Schema
from cylogit.errors import InputError, ModelFileError
from cylogit.families.links import LINKS, Link
from cylogit.model.lazy import is_lazy, score_lazily

if TYPE_CHECKING:
    from os import PathLike

    from numpy.typing import ArrayLike, NDArray

    from cylogit._core import Floats
    from cylogit._scorer import Scorer
    from cylogit.data.columns import Level
    from cylogit.data.labels import Labels
    from cylogit.model.description import Description

_BINOMIAL = LINKS["binomial"]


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

    __module__ = "cylogit"  # The name that pickles hold.
    __slots__ = (
        "_array_width",
        "_classes",
        "_coef",
        "_constants",
        "_link",
        "_needs_offset",
        "_schema",
    )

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
        coef: ArrayLike,
        intercept: ArrayLike,
        labels: Sequence[Level] = (0, 1),
        needs_offset: bool = False,
        family: str = "binomial",
    ) -> Model:
        """Build a model of any family, with any terms.

        Parameters
        ----------
        schema : Schema
            The terms, such as another model's `schema`. They make p columns.
        coef : array_like
            Of shape (p,), or (K, p) for a multinomial model of K classes.
        intercept : float or array_like
            One number; K for a multinomial model; an ordinal model's K - 1 cutpoints; or 0 for
            a conditional model.
        labels : sequence
            The classes in order. Of two, the second is the event.
        needs_offset : bool
            Whether scoring needs an offset.
        family : {"binomial", "multinomial", "ordinal", "conditional"}

        Returns
        -------
        Model

        Raises
        ------
        InputError
            If the shapes do not agree, or cutpoints do not rise.

        Examples
        --------
        >>> schema = cl.Model({"dose": 0.0}).schema
        >>> model = cl.Model.from_schema(schema, [1.0], [-1, 1], "abc", family="ordinal")
        >>> model.probability({"dose": [0.0]}).round(2)
        array([[0.27, 0.46, 0.27]])
        """
        check_choice(family, "family", tuple(LINKS))
        link, classes = LINKS[family], tuple(labels)
        coef, constants = np.array(coef, np.float64, order="C"), np.array(intercept, np.float64)
        shapes = link.shapes(len(classes), schema.n_columns)
        if (coef.shape, constants.shape) != shapes:
            raise InputError(
                f"the terms have {schema.n_columns:,} columns, so a {family} model of "
                f"{len(classes):,} classes needs coef of shape {shapes[0]} and "
                f"{link.constants_name} of shape {shapes[1]}, not {coef.shape} and "
                f"{constants.shape}."
            )
        link.check(len(classes), constants)
        if needs_offset and not link.takes_offset:
            raise _no_offset(family)
        constants.setflags(write=False)
        model = Model.__new__(Model)
        numbers = constants if constants.ndim else float(constants)
        model._assign(schema, coef, numbers, classes, needs_offset, family)
        return model

    def _assign(
        self,
        schema: Schema,
        coef: Floats,
        constants: float | Floats,
        classes: tuple[Level, ...],
        needs_offset: bool,
        family: str = "binomial",
    ) -> None:
        """Set every field, unchecked. `coef` is contiguous, and becomes read-only."""
        coef.setflags(write=False)
        self._schema = schema
        self._coef = coef
        self._constants: Any = constants
        self._classes = classes
        self._needs_offset = needs_offset
        self._link: Link = LINKS[family]
        # The width of an array that can go straight to the kernel.
        self._array_width = schema.n_columns if schema.is_plain else -1

    def _fields(self) -> tuple[Schema, Floats, Any, tuple[Level, ...], bool, str]:
        """The arguments of `_assign` and `from_schema` that make this model again."""
        numbers = (self._coef, self._constants)
        return self._schema, *numbers, self._classes, self._needs_offset, self.family

    def _bare(self) -> Model:
        """The Model alone, without a Fit's rows or statistics."""
        model = Model.__new__(Model)
        model._assign(*self._fields())
        return model

    @property
    def family(self) -> str:
        """The family's name: "binomial", "multinomial", "ordinal" or "conditional"."""
        return self._link.family

    @property
    def coef(self) -> Floats:
        """The coefficients, without the intercept; a row for each class if multinomial."""
        return self._coef

    @property
    def intercept(self) -> Any:
        """The log-odds where every column is 0: a float, or an array of them if multinomial."""
        return self._link.intercept(self._constants)

    @property
    def cutpoints(self) -> Floats:
        """An ordinal model's K - 1 cutpoints: P(y <= k) is sigmoid(cutpoints[k] - log_odds)."""
        if self._link.constants_name != "cutpoints":
            raise AttributeError(f"a {self.family} model has no cutpoints.")
        cutpoints: Floats = self._constants
        return cutpoints

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The name of each coefficient in `coef`."""
        return self._schema.names

    @property
    def schema(self) -> Schema:
        """The input variables, and the terms made of them."""
        return self._schema

    @property
    def classes(self) -> tuple[Level, ...]:
        """The outcome's classes, in the order of the columns of `probability`."""
        return self._classes

    @property
    def labels(self) -> Labels:
        """The labels of an outcome of two classes: the non-event, then the event."""
        if len(self._classes) != 2:
            raise AttributeError(f"this model has {len(self._classes):,} classes. Use `classes`.")
        return self._classes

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
        if self._link.scores_each_class and threshold != 0.5:
            raise InputError(
                f"a {self.family} model gives the likeliest class, so it takes no threshold. "
                "Compare the columns of probability() yourself.",
                option="threshold",
            )
        if is_lazy(X):
            method = partial(self._bare().classify, threshold=threshold, unknown=unknown)
            return score_lazily(method, self._classes, X, offset, threads)  # type: ignore[no-any-return]
        probability = self._score(X, PROBABILITY, offset, unknown, None, threads)
        each_class = self._link.scores_each_class
        if (
            row := first_row(np.isnan(probability[:, 0] if each_class else probability))
        ) is not None:
            raise InputError(
                f"row {row} has a missing value (NaN) or an unseen level, so it has no class. "
                "Remove such rows, or use probability(), which scores them NaN.",
                row=row,
            )
        mixed = len({isinstance(label, str) for label in self._classes}) > 1
        labels = np.array(self._classes, dtype=object if mixed else None)
        return labels.take(probability.argmax(axis=1) if each_class else probability >= threshold)

    def scorer(self, *, unknown: str = "raise") -> Scorer:
        """A compiled, thread-safe function from one row to its probability.

        The row is a dict, or an array, list or tuple in the order of the scorer's `variables`.
        """
        from cylogit.model.scorer import make_scorer

        return make_scorer(self._bare(), unknown)

    def to_onnx(self, *, unknown: str = "nan") -> Any:
        """The model as an `onnx.ModelProto`, in float64. It needs the "onnx" extra.

        A graph cannot raise an error, so an unseen level scores "nan" or adds "zero".
        """
        from cylogit.model.export import to_onnx

        return to_onnx(self, unknown)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it, without any training row, to a JSON file that `load` restores bit for bit."""
        from cylogit.atomic import replacing
        from cylogit.model import file

        file.check_path(path)
        description = self._describe(self._schema.to_json())
        content = file.encode(description)
        try:
            self._restored(file.decode(content))
        except ModelFileError as error:
            advice = " To keep only what scoring needs, save fit.model." * bool(description["fit"])
            raise InputError(
                f"the model was not saved, because the file would not load: {error}{advice}"
            ) from None
        with replacing(path) as draft, open(draft, "wb") as written:
            written.write(content)

    def _score(
        self,
        X: Any,
        scale: int,
        offset: Any,
        unknown: str,
        out: NDArray[Any] | None,
        threads: int | None,
    ) -> NDArray[Any]:
        link = self._link
        if link is not _BINOMIAL:
            if scale in (PROBABILITY, LOG_PROBABILITY):
                link.require_probability()
            if offset is not None and not link.takes_offset:
                raise _no_offset(link.family)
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
            if out is None and link is _BINOMIAL:
                return score(X, self._coef, self._constants, scale, offset, None, n_threads)
            matrix, n_rows, design = X, len(X), None
        elif is_lazy(X):
            if out is not None:
                raise InputError("out= cannot hold the lazy scores of Dask data. Leave it out.")
            method = partial(self._bare()._score, scale=scale, unknown=unknown, out=None)
            return score_lazily(method, self._classes, X, offset, threads)  # type: ignore[no-any-return]
        else:
            design = self._schema.design(X, unknown)
            matrix, n_rows = design.matrix, design.n_rows
            if offset is not None:
                offset = data.read_offset(offset, design)
        shape = (n_rows, *link.row_shape(self._constants, scale))
        if out is None:
            is_float32 = X.dtype == np.float32 if design is None else design.is_float32
            result = np.empty(shape, np.float32 if is_float32 else np.float64)
        else:
            _check_out(out, shape)
            result = np.empty_like(out) if _overlaps(X, out) or _overlaps(offset, out) else out
        link.score(matrix, self._coef, self._constants, scale, offset, result, n_threads)
        if design is not None and (missing := design.missing_without_a_column()) is not None:
            result[missing] = np.nan
        if out is None or out is result:
            return result
        out[:] = result
        return out

    def _describe(self, schema: object) -> Description:
        """The versioned description, given that of the schema. A Fit adds its own part."""
        from cylogit.model.description import VERSION

        return {
            "version": VERSION,
            "family": self.family,
            "schema": schema,
            "classes": list(self._classes),
            "needs_offset": self._needs_offset,
            self._link.constants_name: np.asarray(self._constants),
            "coef": self._coef,
            "fit": self._describe_fit(),
        }

    def _describe_fit(self) -> dict[str, Any] | None:
        return None

    def _restore_fit(self, data: Any, version: int) -> None:
        """Take up what `_describe_fit` gave, in this or an earlier version."""

    @classmethod
    def _restored(cls, description: Description) -> Self:
        model = cls.__new__(cls)
        model.__setstate__(description)
        return model

    def __setstate__(self, description: Description) -> None:
        from cylogit.model.description import read_fields

        try:
            self._assign(*Model.from_schema(*read_fields(description))._fields())
        except InputError as error:
            raise ModelFileError(f"its content is not valid: {error}") from None
        self._restore_fit(description["fit"], description["version"])

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            schema: object = self._schema.to_json()
        except InputError:  # Python terms are no data, so the schema pickles them itself.
            schema = self._schema
        public = next(cls for cls in type(self).__mro__ if not _is_internal(cls))
        rebuild = copyreg._reconstructor  # type: ignore[attr-defined]
        return rebuild, (public, object, None), self._describe(schema)

    def __repr__(self) -> str:
        return f"<cylogit.{type(self).__name__}: {self._coef.size:,} coefficients>"


# doctest passes over a class that claims another module.
__test__ = {"Model": Model}


def _is_internal(cls: type) -> bool:
    return cls.__module__.startswith("cylogit.")


def _no_offset(family: str) -> InputError:
    return InputError(
        f"a {family} model takes no offset: one that is added to every class changes nothing.",
        option="offset",
    )


def _is_column(values: Any, n_rows: int) -> bool:
    return type(values) is ndarray and values.shape == (n_rows,) and is_readable(values)


def _overlaps(values: object, out: NDArray[Any]) -> bool:
    return isinstance(values, ndarray) and np.may_share_memory(values, out)


def _check_out(out: object, shape: tuple[int, ...]) -> None:
    if not (
        isinstance(out, ndarray)
        and out.shape == shape
        and out.dtype in (np.float32, np.float64)
        and out.flags.writeable
    ):
        raise InputError(f"out must be a writeable float32 or float64 array of shape {shape}.")
