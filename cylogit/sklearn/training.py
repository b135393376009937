"""From checked arrays to scikit-learn's coefficients: one row for two classes, else one a class."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit.data import Outcome, Sample, Schema, read_design, read_sample
from cylogit.data.columns import listing
from cylogit.errors import CylogitError, InputError, UnfinishedFitError
from cylogit.families import FAMILIES
from cylogit.inference.fit import Fit
from cylogit.solving import Problem, estimate
from cylogit.solving.stand_in import describe_failure, solve_with_faint_ridge
from cylogit.spec import FitSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats

MAX_ITER = 1000
FAINT_RIDGE = 1e-4
NEVER = -40.0  # The log-odds of a class with no weight, at which its complement rounds to 1.
# Without a penalty, more coefficients than this take minutes unless rows abound.
MOST_UNPENALISED = 1200
ROWS_PER_COEFFICIENT = 10


class Task(NamedTuple):
    """The data and objective of a fit. `codes` are places in `classes`."""

    X: Any
    names: tuple[str, ...] | None
    classes: NDArray[Any]
    codes: NDArray[Any]
    weights: Floats | None
    reweighted: bool  # By class, so that even whole weights are not counts.
    intercept: bool
    l1: float
    l2: float


class Trained(NamedTuple):
    """Rows of coefficients, each after its intercept if any, and why they are not the optimum."""

    params: Floats
    n_iter: int
    fit: Fit | None = None
    trouble: str | None = None


def train(task: Task, start: Floats | None) -> Trained:
    """The optimum, or a finite stand-in if there is none."""
    n_classes = len(task.classes)
    n_vectors = 1 if n_classes == 2 else n_classes
    with_inference = n_classes == 2 and not (task.l1 or task.l2)
    if task.weights is not None:
        present = np.bincount(task.codes, task.weights, n_classes) > 0
        if not present.any():
            raise InputError("every row's weight is zero, so there is nothing to fit.")
        if not present.all() and task.intercept:
            return _train_present(task, present)
        with_inference &= bool(present.all())
    return _train(task, n_vectors, start, with_inference)


def _train(task: Task, n_vectors: int, start: Floats | None, with_inference: bool) -> Trained:
    sample = _read(task, with_inference)
    spec = FitSpec(l1=task.l1, l2=task.l2, max_iter=MAX_ITER)
    if n_vectors > 1:
        sample.outcome.labels = tuple(range(n_vectors))
        spec = spec._replace(family=FAMILIES["multinomial"])
    problem = Problem(sample, spec)
    try:
        if not (task.l1 or task.l2):
            _check_size(problem)
        if start is not None:
            spec = spec._replace(start=_pin(start, problem).ravel())
        solution = estimate(sample, spec)
    except (UnfinishedFitError, InputError) as error:
        sample.raise_nonfinite()
        return _stand_in(task, problem, error)
    fit = Fit.from_estimate(sample, solution) if with_inference else None
    return Trained(_centre(solution.params, problem, task), solution.n_iter, fit)


def _read(task: Task, with_inference: bool) -> Sample:
    if with_inference and task.weights is not None:
        counts = not task.reweighted and (task.weights == np.floor(task.weights)).all()
        weight_type = "frequency" if counts else "sampling"
        sample = read_sample(
            task.X,
            task.codes,
            intercept=task.intercept,
            weights=task.weights,
            weight_type=weight_type,
        )
    else:
        outcome = Outcome(task.codes, (0, 1), "y", len(task.codes))
        outcome.weights = task.weights
        sample = Sample(read_design(task.X), outcome, task.intercept)
    if with_inference:
        sample.outcome.labels = tuple(task.classes.tolist())
    if task.names is not None:
        sample.design.schema = Schema(len(task.names), task.names)
    return sample


def _check_size(problem: Problem) -> None:
    size = problem.width * max(problem.source.rows.n_classes - 1, 1)
    if size > max(MOST_UNPENALISED, problem.frame.n_rows / ROWS_PER_COEFFICIENT):
        raise InputError(f"{size:,} coefficients are too many for a fit without a penalty.")


def _stand_in(task: Task, problem: Problem, error: CylogitError) -> Trained:
    view = partial(problem.family.view, n_classes=problem.source.rows.n_classes, penalised=True)
    problem.source = problem.source.viewed(view)
    params, n_iter = solve_with_faint_ridge(problem, FAINT_RIDGE)
    trouble = (
        f"{describe_failure(error)} The model returned has a faint ridge penalty instead. "
        "Choose a smaller C, or drop columns."
    )
    return Trained(_centre(params, problem, task), n_iter, None, trouble)


def _pin(start: Floats, problem: Problem) -> Floats:
    """The same model, with zeros where the solver holds a multinomial's reference."""
    if len(start) == 1:
        return start
    if not (problem.l1 or problem.l2):
        return np.asarray(start[1:] - start[0])
    if problem.source.intercept:
        centre = problem.frame.centre
        start[:, 0] -= start[-1, 0] + start[-1, 1 : 1 + len(centre)] @ centre
    return start


def _centre(params: Floats, problem: Problem, task: Task) -> Floats:
    """A copy in rows. What no penalty identifies is made to sum to 0 over the classes."""
    by_class = params.reshape(-1, problem.width).copy()
    if problem.source.rows.reference and len(by_class) < problem.source.rows.n_classes:
        by_class = np.vstack([np.zeros(problem.width), by_class])
    if len(by_class) > 1:
        free = slice(int(task.intercept) if task.l1 else None)
        by_class[:, free] -= by_class[:, free].mean(axis=0)
    return by_class


def _train_present(task: Task, present: NDArray[np.bool_]) -> Trained:
    """Fit the classes that have weight. The others' intercepts would fall for ever."""
    count = int(present.sum())
    params, n_iter, trouble = np.zeros((len(present), 1 + task.X.shape[1])), 1, ""
    if count > 1:
        codes = np.maximum(np.cumsum(present) - 1, 0).take(task.codes)
        trained = _train(task._replace(codes=codes), count, None, False)
        params[present], n_iter, trouble = trained.params, trained.n_iter, trained.trouble or ""
        params[~present] = trained.params.mean(axis=0)
    params[~present, 0] += NEVER
    params[:, 0] -= params[:, 0].mean()
    if len(present) == 2:
        params = params[1:] - params[:1]
    empty = listing(task.classes[~present].tolist())
    return Trained(params, n_iter, None, f"No row of class {empty} has weight. {trouble}".strip())
