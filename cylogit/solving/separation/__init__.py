"""The proof of separation. It loads SciPy, so it is imported only once a fit is in doubt."""

import numpy as np

from cylogit.data.columns import listing
from cylogit.errors import SeparationError
from cylogit.solving.problem import Problem
from cylogit.solving.separation.coordinates import Floats, Mask
from cylogit.solving.separation.preferences import (
    find_separation_in_strata,
    find_separation_of_classes,
)
from cylogit.solving.separation.verdict import Tally, find_separation

MOST_NAMED = 10


def raise_if_separated(problem: Problem, dropped: Mask, params: Floats) -> None:
    """Raise SeparationError if the likelihood has no maximum without the dropped columns."""
    source, is_binary = problem.source, problem.family.is_binary
    present = problem.by_param(~dropped, True)
    hint = params if np.isfinite(params).all() else None
    if is_binary:
        found = find_separation(source.rows, source.reduce, present, problem.threads, hint)
    elif problem.family.has_strata:
        found = find_separation_in_strata(problem, present, hint)
    else:
        found = find_separation_of_classes(problem, present, hint)
    if found is None:
        return
    diverging, tally = problem.by_equation(found[0]).any(axis=0), found[1]
    names = source.names
    columns = [names[j] for j in np.flatnonzero(diverging).tolist() if j >= source.intercept]
    kind = "complete" if tally.n_separated == tally.n_rows else "quasi-complete"
    describe = _of_strata if problem.family.has_strata else _of_classes
    detail = _of_events(columns, tally) if is_binary else describe(columns)
    error = SeparationError(f"{kind} separation: {detail}", columns, tally.n_separated)
    error.last_params = params
    raise error


def _of_events(columns: list[str], tally: Tally) -> str:
    share = "all" if tally.n_separated == tally.n_rows else f"{tally.n_separated:,} of the"
    rows = f"{share} {tally.n_rows:,} rows"
    if tally.n_separated_events in (0, tally.n_separated):
        rows += " (only events)" if tally.n_separated_events else " (no events)"
    names = listing(columns, MOST_NAMED) or "the intercept"
    if len(columns) > 1:
        cause = f"{names} predict the outcome perfectly in {rows}, so their coefficients have"
    else:
        cause = f"{names} predicts the outcome perfectly in {rows}, so its coefficient has"
    return (
        f"{cause} no finite estimate. Fit with firth=True or a penalty (l2=), merge rare levels, "
        "or drop a column that gives the outcome away."
    )


def _of_strata(columns: list[str]) -> str:
    return (
        "within strata, events can be ranked so that none falls below a non-event, so there are no "
        f"finite estimates for {listing(columns, MOST_NAMED)}. Add a penalty (l2=), merge rare "
        "levels, or drop a column that gives the outcome away."
    )


def _of_classes(columns: list[str]) -> str:
    return (
        "some classes can be ruled out perfectly, so there are no finite estimates for "
        f"{listing(columns, MOST_NAMED) or 'the intercepts'}. Add a penalty (l2=), or merge rare "
        "classes or levels."
    )
