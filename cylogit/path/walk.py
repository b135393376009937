"""Solves one problem at ever weaker penalties, each from the optima before it."""

from __future__ import annotations

from collections.abc import Iterator
from copy import copy
from math import log
from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import ConvergenceError, InputError
from cylogit.solving.columns import penalised_columns
from cylogit.solving.penalised import solve_penalised, solve_without_columns
from cylogit.solving.routes import Trail

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.solving import Estimate, Problem

LEAST_L1_RATIO = 1e-3  # No ridge sets every coefficient to 0, so its path starts where this would.


def default_penalties(problem: Problem, l1_ratio: float, count: int) -> Floats:
    """From the least penalty that leaves every coefficient 0, evenly on a log scale."""
    gradient = solve_without_columns(problem).last_sweep()[3]
    pull = (
        np.abs(gradient[np.resize(penalised_columns(problem), len(gradient))]).max(initial=0)
        / problem.unit
    )
    if not pull > 0:
        raise InputError(
            "no column of X is related to y, so every penalty gives the same fit. Check that X "
            "varies, or list the penalties."
        )
    span = 1e-4 if problem.frame.n_rows > problem.width else 1e-2
    strongest = pull * (1 + 1e-6)  # The margin keeps rounding from letting a column in.
    return np.geomspace(
        strongest / max(l1_ratio, LEAST_L1_RATIO), span * strongest / max(l1_ratio, 0.1), count
    )


def walk(problem: Problem, l1_ratio: float, penalties: Floats) -> Iterator[Estimate]:
    """The optimum at each penalty in turn."""
    start, trail = None, Trail()
    for i, penalty in enumerate(penalties.tolist()):
        problem = copy(problem)
        problem.l1, problem.l2 = l1_ratio * penalty, (1 - l1_ratio) * penalty
        previous = trail.solution
        try:
            solution = solve_penalised(problem, start, trail)
        except ConvergenceError as error:
            error.add_note(f"The path had reached a penalty of {penalty:.6g}.")
            raise
        yield solution
        start = solution.params
        if previous is not None and i + 1 < len(penalties):
            ahead = log(penalties[i + 1] / penalty) / log(penalty / penalties[i - 1])
            if ahead < 2 and penalties[i + 1] > penalty / 2:
                start = start + ahead * (start - previous.params) * (start != 0)
