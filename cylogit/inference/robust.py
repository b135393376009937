"""Sandwich covariances, with the conventions of R's sandwich package."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.arguments import check_choice
from cylogit.data import read_groups
from cylogit.data.columns import first_row
from cylogit.errors import InputError
from cylogit.inference.diagnostics import FULL_LEVERAGE
from cylogit.inference.record import SANDWICHES, Record
from cylogit.inference.rows import FittedRows, times
from cylogit.solving.products import clustered_root, sandwich_root

if TYPE_CHECKING:
    from cylogit._core import Floats


def with_sandwich(record: Record, rows: FittedRows, kind: str, clusters: Any = None) -> Record:
    """The record with its covariance replaced by a sandwich of this kind."""
    _check_request(record, kind, clusters)
    n_clusters, factor = 0, 1.0
    if clusters is None:
        root = sandwich_root(rows.solution, rows.spread(_squared_scores(rows, kind)))
    else:
        codes, n_clusters = read_groups(clusters, rows.sample.design, rows.outcome.keep)
        if n_clusters < 2:
            raise InputError("clustered errors need at least two clusters, but there is only one.")
        scores = rows.spread(times(rows.residuals, rows.weights))
        root = clustered_root(rows.solution, scores, codes, n_clusters)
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
    check_choice(kind, "kind", SANDWICHES)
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
    squares = times(np.square(rows.residuals), rows.weights * rows.own_weights)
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
