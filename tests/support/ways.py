"""The ways of fitting a formula to a table."""

import dask.dataframe as dd

import cylogit as cl
import cylogit.dask

WAYS = ["memory", "batches", "dask"]


def fit_by(way, formula, table, size=70, **options):
    """Fit in memory, in batches of this size, or in Dask partitions of it."""
    pieces = [table[at : at + size] for at in range(0, len(table), size)]
    if way == "batches":
        return cl.fit_batches(lambda: iter(pieces), formula=formula, **options)
    if way == "dask":
        frame = dd.from_map(lambda number: pieces[number], range(len(pieces)), meta=table[:0])
        return cylogit.dask.fit(frame, formula=formula, **options)
    return cl.fit_formula(formula, table, **options)
