"""The ways of fitting a formula to a table."""

import dask.dataframe as dd

import cylogit as cl
import cylogit.dask

WAYS = ["memory", "batches", "dask"]


def fit_by(way, formula, table, size=70, by=None, **options):
    """Fit in memory, in batches of this size, or in Dask partitions of it.

    With `by`, there are three pieces, and the rows that share a value of that column stay together.
    """
    pieces = [table[at : at + size] for at in range(0, len(table), size)]
    if by is not None:
        pieces = [piece for _, piece in table.groupby(table[by].factorize()[0] % 3)]
    if way == "batches":
        return cl.fit_batches(lambda: iter(pieces), formula=formula, **options)
    if way == "dask":
        frame = dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=table[:0])
        return cylogit.dask.fit(frame, formula=formula, **options)
    return cl.fit_formula(formula, table, **options)
