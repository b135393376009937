"""Separation that counting by level shows, before a factor of many levels costs a Hessian."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from cylogit._core import FIRST_CLASS, LOG_ODDS, Matrix, score
from cylogit.data.columns import listing
from cylogit.errors import SeparationError
from cylogit.solving.problem import user_order

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Rows
    from cylogit.families import Family
    from cylogit.solving.problem import Problem

MOST_NAMED = 5


def raise_if_a_level_separates(problem: Problem) -> None:
    """Raise SeparationError if some level of a factor lacks a class.

    Moving that level's coefficient away from the class then improves its rows and changes no other.
    The error tells of the factor with the most such rows; other columns may separate more.
    """
    source, matrix = problem.source, problem.source.rows.matrix
    if all(multiplier is not None for *_, multiplier in matrix.factors):
        return
    count = partial(_count_by_level, problem.family, len(problem.frame.totals[FIRST_CLASS:]))
    tables = source.reduce(count, lambda a, b: [x + y for x, y in zip(a, b, strict=True)])
    order, first, found = user_order(matrix, source.intercept), 0, []
    for (_, _, width, _), table in zip(matrix.factors, tables, strict=True):
        sizes = table[:, -1]
        is_lacking = (table == 0).any(axis=1) & (sizes > 0)
        is_lacking[0] &= source.intercept  # Without one, the reference level has no coefficient.
        # Every other level is measured against the reference, and diverges if that does.
        diverging = (sizes[1:] > 0) if is_lacking[0] else is_lacking[1:]
        columns = order[first : first + width][diverging]
        found.append((int(sizes[is_lacking].sum()), int(is_lacking.sum()), columns))
        first += width
    n_rows, n_levels, columns = max(found, key=lambda entry: entry[0])
    if not (n_rows and len(columns)):
        return
    source.raise_nonfinite()
    all_names, total = source.names, int(problem.frame.n_rows)
    names = [all_names[j] for j in columns.tolist()]
    term = next(t for t in source.schema.terms if columns[0] - source.intercept in t.columns)
    is_complete = n_rows == total and problem.family.is_binary
    raise SeparationError(
        f"{'complete' if is_complete else 'quasi-complete'} separation: some outcome never occurs "
        f"in {n_levels:,} of the levels of {term.label!r}, which hold {n_rows:,} of the {total:,} "
        f"rows, so there is no finite estimate for {listing(names, MOST_NAMED)}. Drop the column "
        "if it is an id, merge its rare levels, or add a penalty (l2=).",
        names,
        n_rows,
    )


def _count_by_level(family: Family, n_classes: int, rows: Rows) -> list[NDArray[np.intp]]:
    """For each factor, a table of levels, the reference first, by classes and then all rows.

    A factor that multiplies a number gets an empty table, since the number's sign also matters.
    """
    responses, tables = family.responses(rows), []
    for factor in rows.matrix.factors:
        width = factor[2]
        table = np.zeros((1 + width, n_classes + 1), np.intp)
        if factor[3] is None:
            alone = Matrix(rows.matrix.n_rows, (), [factor])
            levels = score(alone, np.arange(1.0, 1 + width), 0.0, LOG_ODDS)
            counts = np.isfinite(levels + responses)
            cells = levels[counts].astype(np.intp) * (n_classes + 1)
            # A row of several trials may hold both classes, and its response is then a fraction.
            for column in np.floor(responses[counts]), np.ceil(responses[counts]), n_classes:
                places = cells + np.asarray(column, np.intp)
                table += np.bincount(places, minlength=table.size).reshape(table.shape)
        tables.append(table)
    return tables
