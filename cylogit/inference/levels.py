"""Which variables have only the values 0 and 1, and how many rows stand behind each level."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import Rows, indicator_sums
from cylogit.data.columns import UnusableTimeError
from cylogit.inference.rows import FittedRows, kept, own_columns, times
from cylogit.solving.problem import user_order

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data import Sample

_ROWS_SCREENED = 6


def two_valued(sample: Sample, names: list[str]) -> set[str]:
    """Those of the numeric variables that take both 0 and 1 and no other value in any row."""
    design, outcome = sample.design, sample.outcome
    schema, matrix, own = design.schema, design.matrix, own_columns(design.schema)
    # A few rows rule most columns out. They never rule one in.
    rows = np.arange(0, matrix.n_rows, matrix.n_rows // _ROWS_SCREENED + 1)
    some = matrix.take(rows if outcome.keep is None else rows[outcome.keep[rows]])
    possible = ((some == 0) | (some == 1)).all(axis=0).tolist()
    candidates = [n for n in names if (possible[own[n]] if n in own else n not in schema.factors)]
    if candidates and matrix.sparse is not None:
        is_binary = _binary_sparse_columns(sample)
        return {name for name in candidates if is_binary[own[name]]}
    found = set()
    if plain := [name for name in candidates if name in own]:  # One pass serves all of these.
        rows_kept, order = Rows(matrix, None, False, keep=outcome.keep), user_order(matrix, False)
        columns = np.argsort(order)[[own[name] for name in plain]].astype(np.int64)
        *_, ones, others = indicator_sums(rows_kept, np.zeros(len(order)), columns)
        n_rows = matrix.n_rows if outcome.keep is None else np.count_nonzero(outcome.keep)
        found = set(compress(plain, (others == 0) & (ones > 0) & (ones < n_rows)))
    for name in (name for name in candidates if name not in own):
        try:
            x = kept(outcome, design.variable(name))
        except UnusableTimeError:
            continue
        if x.dtype == object:
            continue
        n_zeros, n_ones = np.count_nonzero(x == 0), np.count_nonzero(x == 1)
        if n_zeros and n_ones and n_zeros + n_ones + np.count_nonzero(np.isnan(x)) == len(x):
            found.add(name)
    return found


def _binary_sparse_columns(sample: Sample) -> list[bool]:
    """The same for every column of a sparse matrix, in one pass over its entries."""
    matrix, keep = sample.design.matrix, sample.outcome.keep
    assert matrix.sparse is not None
    values, columns, starts, width = matrix.sparse
    values, columns = values[starts[0] : starts[-1]], columns[starts[0] : starts[-1]]
    counts = True if keep is None else keep.repeat(np.diff(starts))
    ones = np.bincount(columns[counts & (values == 1)], minlength=width)
    stored = np.bincount(columns[counts & (values != 0)], minlength=width)
    n_rows = matrix.n_rows if keep is None else np.count_nonzero(keep)
    return ((ones == stored) & (ones > 0) & (ones < n_rows)).tolist()  # type: ignore[no-any-return]


def indicator_columns(sample: Sample) -> list[int]:
    """The columns that mark one level: those of a factor by itself, and variables of 0 and 1."""
    schema = sample.design.schema
    own = own_columns(schema)
    columns = [own[name] for name in two_valued(sample, list(own))]
    for term in () if schema.is_plain else schema.terms:
        if not term.is_interaction and term.factors and not term.factors[0].contrasts:
            columns.extend(term.columns)
    return columns


def count_levels(rows: FittedRows, columns: list[int]) -> Floats:
    """The trials in each of these columns, then the events of each block that has a class.

    The other columns get NaN, and a last one holds the totals. Sampling weights are not applied.
    """
    events, trials, _ = rows.counts
    classes = (c for c in rows.layout.blocks.values() if c is not None)
    tallies = [trials, *(rows.family.response.observed(events, c) for c in classes)]
    first = int(rows.sample.intercept)
    counts = np.full((len(tallies), rows.layout.n_columns + 1), np.nan)
    for own, tally in zip(counts, tallies, strict=True):
        weights = times(np.full(rows.n_rows, tally, np.float64), rows.copies)
        own[columns], own[-1] = rows.column_sums(weights)[first:][columns], weights.sum()
    return counts
