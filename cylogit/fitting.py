"""`fit` and `fit_formula`."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from cylogit.data.sample import read_formula_sample, read_sample, read_threads
from cylogit.errors import AliasedColumnWarning
from cylogit.inference.fit import Fit
from cylogit.options import read_max_iter, read_objective, read_start
from cylogit.progress import Progress
from cylogit.solving import solve

if TYPE_CHECKING:
    from cylogit.data.sample import Sample
    from cylogit.solving import Solution

MOST_NAMED = 20
QUICK_VALUES = 100_000  # A fit of fewer is over long before a progress bar would appear.


def fit(
    X: Any,
    y: Any,
    *,
    intercept: bool = True,
    positive: object = None,
    categorical: Sequence[str | int] | None = None,
    reference: Mapping[Any, Any] | None = None,
    trials: Any = None,
    weights: Any = None,
    weight_type: Literal["frequency", "sampling"] | None = None,
    offset: Any = None,
    l1: float = 0.0,
    l2: float = 0.0,
    firth: bool | Literal["if_separated"] = False,
    missing: Literal["raise", "drop"] = "raise",
    start: Any = None,
    max_iter: int = 100,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a logistic regression by minimising -loglik + l1 |coef|_1 + l2 / 2 |coef|^2.

    Parameters
    ----------
    X : an array, nested lists, a SciPy sparse matrix, or a pandas, polars or Arrow table.
    y : 0/1, -1/1, booleans, yes/no or true/false; with `trials`, counts of successes.
    intercept : whether to add one. It is never penalised.
    positive : the label that is the event, for any other pair of labels.
    categorical : numeric columns to treat as factors, as text columns always are.
    reference : the reference level of any factor, as {"race": "white"}.
    trials, weights, offset : a value for each row, or the name of a column. Weight 0 deletes a row.
    weight_type : "frequency" or "sampling". Left out, whole numbers are frequencies.
    l1, l2 : the lasso and ridge penalties. Columns are not standardised.
    firth : use Firth's bias reduction, always or only "if_separated".
    missing : "raise" at the first missing value, or "drop" such rows and count them.
    start : first values, in the order of `params`. They affect only the time taken.
    max_iter : the most iterations over all of the rows.
    threads : how many to use. The result is the same, bit for bit, at any number.
    progress : whether to show a bar. None shows one on a terminal after two seconds.

    Raises
    ------
    InputError : the data or an option cannot be used.
    SeparationError : some estimates are infinite.
    ConvergenceError : the optimum was not reached.
    """
    sample = read_sample(
        X,
        y,
        intercept=intercept,
        positive=positive,
        categorical=categorical,
        reference=reference,
        trials=trials,
        weights=weights,
        weight_type=weight_type,
        offset=offset,
        missing=missing,
        penalised=_is_penalised(l1, l2),
    )
    return fit_sample(sample, l1, l2, firth, start, max_iter, threads, progress)


def fit_formula(
    formula: str,
    data: Any,
    *,
    intercept: bool = True,
    positive: object = None,
    categorical: Sequence[str] | None = None,
    reference: Mapping[Any, Any] | None = None,
    trials: Any = None,
    weights: Any = None,
    weight_type: Literal["frequency", "sampling"] | None = None,
    offset: Any = None,
    l1: float = 0.0,
    l2: float = 0.0,
    firth: bool | Literal["if_separated"] = False,
    missing: Literal["raise", "drop"] = "raise",
    start: Any = None,
    max_iter: int = 100,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit a formula, such as "low ~ age + C(race) * smoke", to a table. The options are `fit`'s.

    A formula is Python code, so it must come from someone you trust.
    """
    sample = read_formula_sample(
        formula,
        data,
        intercept=intercept,
        positive=positive,
        categorical=categorical,
        reference=reference,
        trials=trials,
        weights=weights,
        weight_type=weight_type,
        offset=offset,
        missing=missing,
        penalised=_is_penalised(l1, l2),
    )
    return fit_sample(sample, l1, l2, firth, start, max_iter, threads, progress)


def _is_penalised(l1: Any, l2: Any) -> bool:
    if type(l1) is type(l2) is float:
        return l1 > 0 or l2 > 0
    return any(read_objective(l1, l2, False))


def fit_sample(
    sample: Sample,
    l1: float = 0.0,
    l2: float = 0.0,
    firth: bool | str = False,
    start: Any = None,
    max_iter: int = 100,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Fit data that has been read and checked."""
    if l1 or l2 or firth is not False:
        l1, l2, firth = read_objective(l1, l2, firth)
    if type(max_iter) is not int or max_iter != 100:
        max_iter = read_max_iter(max_iter)
    matrix = sample.design.matrix
    if start is not None:
        start = read_start(start, matrix.n_columns + sample.intercept, sample.intercept)
    count = 0 if threads is None else read_threads(threads)
    if progress is None and matrix.n_rows * matrix.n_columns < QUICK_VALUES:
        solution = solve(sample, l1, l2, firth, start, max_iter, count)
    else:
        with Progress("fitting", progress) as bar:
            solution = solve(sample, l1, l2, firth, start, max_iter, count, bar.advance)
    if solution.has_aliased:
        warn_of_aliasing(solution)
    return Fit.from_solution(sample, solution)


def warn_of_aliasing(solution: Solution) -> None:
    """Name the columns that were left out, in a warning that points at the user's call."""
    names = solution.problem.source.names
    aliased = [repr(names[j]) for j in np.flatnonzero(solution.aliased).tolist()]
    listed = ", ".join(aliased[:MOST_NAMED])
    if len(aliased) > MOST_NAMED:
        listed += f" and {len(aliased) - MOST_NAMED:,} more"
    warnings.warn(
        f"left out as aliased: {listed}. Each is a linear combination of earlier columns, so it "
        "gets coefficient 0 and no statistics. Drop it, or put it before those it duplicates.",
        AliasedColumnWarning,
        stacklevel=_depth_of_caller(),
    )


def _depth_of_caller() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, depth = frame.f_back, depth + 1
    return depth
