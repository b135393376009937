"""Sandwich covariances, with the conventions of R's sandwich package."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.data.columns import as_coded, first_row
from cylogit.data.frames import common_index
from cylogit.data.sample import frame_of, read_vector
from cylogit.errors import InputError
from cylogit.inference.diagnostics import FULL_LEVERAGE
from cylogit.inference.record import SANDWICHES, Record
from cylogit.inference.rows import FittedRows, kept

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats


def with_sandwich(record: Record, rows: FittedRows, kind: str, clusters: Any = None) -> Record:
    """The record with its covariance replaced by a sandwich of this kind."""
    _check_request(record, kind, clusters)
    n_clusters, factor = 0, 1.0
    if clusters is None:
        root = rows.solution.sandwich_root(rows.spread(_squared_scores(rows, kind)))
    else:
        codes, n_clusters = _read_clusters(rows, clusters)
        scores = rows.spread(rows.weights * rows.residuals)
        root = rows.solution.clustered_root(scores, rows.spread(codes), n_clusters)
    if kind in ("CR1", "CR1S"):
        factor *= n_clusters / (n_clusters - 1)
    if kind in ("HC1", "CR1S"):
        factor *= (record.n_obs - (kind == "CR1S")) / (record.n_obs - record.rank)
    return record._replace(
        root=root * math.sqrt(factor),
        covariance_type=kind,
        n_clusters=n_clusters,
        profile_bounds=None,
        profile_p_values=None,
    )


def _check_request(record: Record, kind: str, clusters: Any) -> None:
    if not isinstance(kind, str) or kind not in SANDWICHES:
        raise InputError(f"kind must be one of {', '.join(SANDWICHES)}, not {kind!r}.")
    if kind.startswith("CR") and clusters is None:
        raise InputError(f"{kind} needs clusters=, with the cluster of each row.")
    if kind.startswith("HC") and clusters is not None:
        raise InputError(f'{kind} takes rows as independent. With clusters=, ask for "CR1".')
    if record.firth:
        raise InputError(
            "a Firth fit has no robust errors: on the sparse data that calls for it, a sandwich "
            "is far too small. Use its profile intervals, or fit without firth."
        )
    if record.n_obs <= record.rank:
        raise InputError(
            "robust errors need more observations than coefficients, but there are "
            f"{record.n_obs:,} for {record.rank:,}. Give grouped data one row for each trial."
        )


def _squared_scores(rows: FittedRows, kind: str) -> Floats:
    """Each row's weight in the meat of the sandwich."""
    squares: Floats = np.square(rows.residuals) * (rows.weights * rows.own_weights)
    if kind in ("HC2", "HC3"):
        row = first_row(rows.leverages > FULL_LEVERAGE)
        if row is not None:
            raise InputError(
                f"{kind} divides by 1 - leverage, but row {rows.positions()[row]} has leverage 1: "
                "a coefficient rests on that row alone. Merge its level with another, or give "
                "grouped data one row for each trial."
            )
        squares /= 1 - rows.leverages if kind == "HC2" else np.square(1 - rows.leverages)
    return squares


def _read_clusters(rows: FittedRows, clusters: Any) -> tuple[NDArray[np.intp], int]:
    """The cluster of each row that counts, numbered from 0, and how many there are."""
    design = rows.sample.design
    frame = frame_of(design)
    common_index({"clusters": clusters}, None if frame is None else frame.index)
    column = as_coded(read_vector(clusters, "clusters", design.n_rows, frame), "clusters")
    numbers = {level: n for n, level in enumerate(column.observed(rows.outcome.keep))}
    per_level = [-1 if level is None else numbers.get(level, -1) for level in column.levels]
    codes = kept(rows.outcome, column.spread(per_level, -1, np.intp))
    if (row := first_row(codes < 0)) is not None:
        raise InputError(
            f"clusters has a missing value in row {rows.positions()[row]}. Give every row fitted "
            "a cluster."
        )
    if len(numbers) < 2:
        raise InputError("clustered errors need at least two clusters, but all rows are in one.")
    return codes, len(numbers)
