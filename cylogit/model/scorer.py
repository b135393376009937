"""The Python side of a Scorer: unusual rows, and every error."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._scorer import Scorer
from cylogit.data.columns import as_floats, is_masked, listing
from cylogit.data.design import match
from cylogit.data.frames import Frame, index_of, read_column, read_table
from cylogit.data.schema import check_unknown
from cylogit.errors import InputError
from cylogit.model.program import Program

if TYPE_CHECKING:
    from cylogit.model.model import Model


def make_scorer(model: Model, unknown: str) -> Scorer:
    """The scorer of a model."""
    check_unknown(unknown)
    if model.family != "binomial":
        raise InputError(f"a {model.family} model has no scorer.")
    return Scorer(RowReader(model, unknown))


class RowReader:
    """Reads what compiled code does not, and scores it as a table of one row if need be."""

    def __init__(self, model: Model, unknown: str) -> None:
        self.model = model
        self.unknown = unknown
        try:
            self.program: Program | None = Program(model)
        except InputError:
            self.program = None

    def require_program(self) -> Program:
        """The program, or the error that names the term in its way."""
        return self.program or Program(self.model)

    def keys(self) -> tuple[str, ...]:
        """The variables, interned so that a dict written in code matches them by identity."""
        return tuple(map(sys.intern, map(str, self.model.schema.variables)))

    def values(self, row: Any) -> list[Any]:
        """The row's value of each variable."""
        schema = self.model.schema
        fields = _fields(row, schema.variables)
        if fields is not None:
            is_unordered = isinstance(row, Mapping) and not schema.named
            if is_unordered and not all(name in fields for name in schema.variables):
                raise InputError(
                    "the model's columns have no names, so a dict must have the keys "
                    f"{listing(schema.variables)}. Give the row as a list, or fit on a table."
                )
            frame = match(schema, fields)
            assert isinstance(frame, Frame)
            return [frame.native(frame.position(name)) for name in schema.variables]
        values = _in_order(row)
        if len(values) != schema.n_variables:
            names = f" ({listing(schema.variables)})" if schema.named else ""
            raise InputError(
                f"the row has {len(values):,} values, but the model takes "
                f"{schema.n_variables:,}{names}."
            )
        return values

    def offset(self, row: Any, offset: Any) -> float:
        """An offset that is not a plain number."""
        if offset is None:
            raise InputError(
                "this model was fitted with an offset, so it needs one to score. Call "
                "score(row, offset=...) with a number or a field's name, or 0 to leave it out."
            )
        if isinstance(offset, str):
            fields = _fields(row, (offset,))
            if fields is None:
                raise InputError(f"offset={offset!r} names a field, so the row must be a dict.")
            offset = fields.native(fields.position(offset))
        return float(as_floats(read_column(_single(offset, "offset"), "offset"), "offset")[0])

    def log_odds(self, values: list[Any]) -> float:
        """The log-odds, without an offset, of what `values` gave."""
        pairs = zip(self.model.schema.variables, values, strict=True)
        table = {name: _single(value, repr(name)) for name, value in pairs}
        return float(self.model.log_odds(table, offset=0, unknown=self.unknown, out=np.empty(1))[0])


def _single(value: Any, what: str) -> list[Any]:
    """A column of one value."""
    if not isinstance(value, str) and getattr(value, "ndim", hasattr(value, "__len__")):
        raise InputError(
            f"{what} must be one number or text, not a {type(value).__name__}. For many rows, "
            "use model.probability."
        )
    return [None if is_masked(value) and value.mask else value]


def _fields(row: Any, wanted: Sequence[str]) -> Frame | None:
    """A row's values under their names, if it has names."""
    if isinstance(row, np.ndarray | np.void) and row.dtype.names and not row.ndim:
        names, values = row.dtype.names, [row[name] for name in row.dtype.names]
    elif isinstance(row, Sequence) and hasattr(row, "_fields"):  # A named tuple.
        names, values = row._fields, list(row)
    elif isinstance(row, Mapping):
        names, values = tuple(row), list(row.values())
    elif read_table(row) is not None:
        raise InputError("a scorer takes one row, not a table. For tables, use model.probability.")
    elif (index := index_of(row)) is not None:
        names, values = index.tolist(), row.tolist()
        if not any(isinstance(n, str) for n in names) and set(wanted) - set(map(str, names)):
            return None
    elif hasattr(row, "keys"):  # A database row.
        names = tuple(row.keys())
        values = [row[name] for name in names]
    else:
        return None
    return Frame([str(name) for name in names], 1, values.__getitem__, read_column)


def _in_order(row: Any) -> list[Any]:
    if isinstance(row, Sequence) and not isinstance(row, str | bytes):
        return list(row)
    array = np.asanyarray(row)
    if not array.ndim and array.dtype.kind == "O" and row is not None:
        raise InputError(f"a row is an array, list, tuple or dict, not a {type(row).__name__}.")
    if array.shape[:-1] not in ((), (1,)):
        raise InputError(
            f"a scorer takes one row, but this has shape {array.shape}. For many rows, use "
            "model.probability."
        )
    if is_masked(array) and array.dtype.kind not in "mM":
        return [None if value is np.ma.masked else value for value in array.ravel()]
    return list(np.asarray(array).ravel())
