"""Zero-copy views of the columns of pandas, polars and Arrow.

narwhals recognises the tables, but its conversions copy nulls and chunks, so the buffers are
reached through each library's own interface. A library is imported only once its data arrives.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import code_texts
from cylogit.data.columns import (
    BLOCK,
    Coded,
    Values,
    code_two_levels,
    coded,
    from_array,
    spread_out,
    unusable,
)
from cylogit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Piece

# The bytes of an offset in Arrow's string and large string, by the ids of these types.
_TEXT_OFFSETS = {13: 4, 34: 8}
_to_list = methodcaller("to_list")
_POLARS_READABLE = {"Boolean", "Float32", "Float64"}
_POLARS_READABLE |= {f"{sign}Int{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}


def _list_index(index: Any) -> list[Any]:
    """The items of a pandas Index. Arrow lists its text five times as fast as pandas does."""
    array = index.array
    if isinstance(array, sys.modules["pandas"].arrays.ArrowStringArray):
        return array.__arrow_array__().to_pylist()  # type: ignore[no-any-return]
    return index.tolist()  # type: ignore[no-any-return]


def pandas_columns(table: Any) -> tuple[list[str], list[Any]]:
    """The names of a pandas table's columns, and their arrays."""
    names = _list_index(table.columns)
    # The public route builds a Series a column, which costs more than scoring a small table.
    column = getattr(table, "_get_column_array", None) or (lambda j: table.iloc[:, j].array)
    return list(map(str, names)), list(map(column, range(len(names))))


def from_pandas(array: Any, what: str) -> Values:
    """The column that a pandas array holds."""
    if type(array) is np.ndarray:
        return from_array(array, what)
    pd = sys.modules["pandas"]
    if isinstance(array, pd.arrays.ArrowExtensionArray):
        return from_arrow(array.__arrow_array__(), what)
    dtype = array.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        levels = dtype.categories
        if isinstance(levels, pd.IntervalIndex):
            levels = levels.astype(str)
        return _categorical(array.codes, levels, levels.take, _list_index, what, declared=True)
    if isinstance(array, pd.arrays.IntegerArray | pd.arrays.FloatingArray | pd.arrays.BooleanArray):
        return [(array._data, array._mask)]
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        raise unusable(dtype, what)
    return from_array(np.asarray(array), what)


def from_polars(series: Any, what: str) -> Values:
    """The column that a polars Series holds."""
    pl = sys.modules["polars"]
    dtype = series.dtype
    kind = type(dtype).__name__
    if kind in _POLARS_READABLE:
        if not series.null_count():
            if series.n_chunks() == 1:
                return from_array(series.to_numpy(), what)
            return [chunk.to_numpy() for chunk in series.get_chunks()]
        # polars shows its validity bitmaps only to Arrow.
        if len(series) > BLOCK:
            with suppress(ImportError):
                chunks = [chunk.to_arrow() for chunk in series.get_chunks()]
                return from_arrow(sys.modules["pyarrow"].chunked_array(chunks), what)
        return [(series.fill_null(strategy="zero").to_numpy(), series.is_null().to_numpy())]
    if dtype.is_numeric() or dtype == pl.Null:
        if not dtype.is_float() and not getattr(dtype, "scale", 0):  # Ids must keep every digit.
            with suppress(pl.exceptions.PolarsError):
                return from_polars(series.cast(pl.Int64), what)
        return from_polars(series.cast(pl.Float64), what)
    if dtype == pl.Enum:
        levels = dtype.categories
        return _categorical(_codes(series), levels, levels.gather, _to_list, what, declared=True)
    if dtype == pl.Categorical:
        # Its codes index a list that the whole process shares.
        used = series.unique().drop_nulls()
        numbers = used.to_physical().to_numpy()
        renumber = np.full(int(numbers.max(initial=0)) + 2, -1, np.int32)
        renumber[numbers] = np.arange(len(used))
        return coded(renumber[_codes(series)], used.to_list(), what)
    if dtype == pl.String:
        return _from_polars_text(series, what)
    if dtype == pl.Object:
        return from_array(series.to_numpy(), what)
    raise unusable(dtype, what)


def _from_polars_text(series: Any, what: str) -> Values:
    if len(series) <= 256:
        return from_array(np.array(series.to_list(), dtype=object), what)
    n_present = len(series) - series.null_count()
    sample = series[spread_out(len(series))].to_list()
    if two := code_two_levels(sample, lambda v: series.eq_missing(v).to_numpy(), n_present, what):
        return two
    # Finding the levels costs as much as coding, so try those of a sample first.
    for rows in (series.gather_every(len(series) // BLOCK | 1), series):
        levels = rows.unique().drop_nulls()
        codes = series.cast(sys.modules["polars"].Enum(levels), strict=False)
        if codes.null_count() == series.null_count():
            break
    return coded(_codes(codes), levels.to_list(), what)


def _codes(series: Any) -> Any:
    codes = series.to_physical()
    if codes.null_count():
        codes = codes.cast(sys.modules["polars"].Int32).fill_null(-1)
    return codes.to_numpy()


def from_arrow(array: Any, what: str) -> Values:
    """The column that an Arrow array, chunked or not, holds."""
    pa = sys.modules["pyarrow"]
    kind, types = array.type, pa.types
    if not len(array):
        return np.empty(0)
    if kind.id in _TEXT_OFFSETS and not array.null_count:
        chunks = array.chunks if isinstance(array, pa.ChunkedArray) else [array]
        if len(chunks) == 1 and (column := _from_arrow_text(chunks[0], kind.id, what)):
            return column
    if not isinstance(array, pa.ChunkedArray):
        array = pa.chunked_array([array])
    if types.is_decimal(kind) and kind.scale == 0:  # Ids must keep every digit.
        with suppress(pa.ArrowException):
            return from_arrow(array.cast(pa.int64()), what)
    if types.is_decimal(kind) or types.is_null(kind) or types.is_float16(kind):
        return from_arrow(array.cast(pa.float64()), what)
    if types.is_integer(kind) or types.is_floating(kind):
        dtype = np.dtype(kind.to_pandas_dtype())
        pieces = [_piece(chunk, dtype) for chunk in array.chunks if len(chunk)]
        return pieces[0] if len(pieces) == 1 and isinstance(pieces[0], np.ndarray) else pieces
    if types.is_boolean(kind):
        values = array.fill_null(False).to_numpy()
        return (
            [(values, array.is_null().to_numpy())] if array.null_count else from_array(values, what)
        )
    if types.is_string(kind) or types.is_large_string(kind) or str(kind) == "string_view":
        array = array.dictionary_encode()
    elif not types.is_dictionary(kind):
        raise unusable(kind, what)
    try:
        array = array.combine_chunks() if array.num_chunks > 1 else array.chunk(0)
    except pa.ArrowException as error:
        raise InputError(f"the chunks of {what} cannot be joined: {error}") from error
    codes = array.indices
    if codes.null_count:
        codes = codes.cast(pa.int32()).fill_null(-1)
    levels, to_list = array.dictionary, methodcaller("to_pylist")
    return _categorical(codes.to_numpy(), levels, levels.take, to_list, what, array.type.ordered)


def _from_arrow_text(chunk: Any, type_id: int, what: str) -> Coded | None:
    """Text of few levels, coded without the fixed costs of Arrow's compute functions."""
    _, offsets, texts = chunk.buffers()
    found = code_texts(texts or b"", offsets, _TEXT_OFFSETS[type_id], chunk.offset, len(chunk))
    return found and coded(found[0], map(bytes.decode, found[1]), what, all_occur=True)


def _categorical(
    codes: NDArray[Any],
    levels: Any,
    take: Callable[[Any], Any],
    to_list: Callable[[Any], list[Any]],
    what: str,
    declared: bool,
) -> Coded:
    """A library's codes and levels. Of far more levels than rows, only those used are read."""
    if len(levels) <= max(len(codes), 64):
        return coded(codes, to_list(levels), what, declared)
    used = np.sort(codes[codes >= 0])
    used = used[np.diff(used, prepend=-1) > 0]
    renumbered = np.where(codes < 0, -1, used.searchsorted(codes))
    column = coded(renumbered, to_list(take(used)), what, declared)
    return column._replace(all_levels=partial(to_list, levels))


def _piece(chunk: Any, dtype: np.dtype[Any]) -> Piece:
    validity, data = chunk.buffers()
    values = np.frombuffer(data, dtype, len(chunk), chunk.offset * dtype.itemsize)
    if not chunk.null_count:
        return values
    return values, np.frombuffer(validity, np.uint8), chunk.offset
