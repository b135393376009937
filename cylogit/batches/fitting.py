"""A fit to parts, from the census to the Fit."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.batches.digest import MODULUS
from cylogit.batches.pilot import check_learned_terms, find_start, gather, make_pilot
from cylogit.batches.reading import Encoder, Reader
from cylogit.batches.source import NullSource, PartedSource, Parts, without_predictors
from cylogit.data import Outcome, read_threads
from cylogit.data.labels import Labels, one_class
from cylogit.errors import InputError
from cylogit.fitting import warn_of_aliasing
from cylogit.inference.fit import Fit
from cylogit.inference.profile import Profiler
from cylogit.inference.record import Record, Totals
from cylogit.model import Model
from cylogit.options import read_max_iter, read_objective, read_start
from cylogit.progress import Progress
from cylogit.solving import Problem, Solution, solve_problem
from cylogit.solving.null import base_rate_loss
from cylogit.solving.products import sampling_root

if TYPE_CHECKING:
    from cylogit.batches.census import Census


class FirthFit(Fit):
    """A Fit that keeps its source, and reads it again for profile intervals and p-values."""

    __slots__ = ("_solution",)

    def __init__(self, model: Model, record: Record, solution: Solution) -> None:
        self._assign(model.schema, model.coef, model.intercept, model.labels, model.needs_offset)
        self._data, self._known, self._solution = None, record, solution

    def _profiler(self) -> Profiler:
        self._record.require_likelihood("profile intervals")
        return Profiler(self._solution)


def fit_parts(
    parts: Parts,
    *,
    formula: str | None = None,
    intercept: bool = True,
    positive: object = None,
    categorical: Any = None,
    reference: Mapping[Any, Any] | None = None,
    trials: Any = None,
    weights: Any = None,
    weight_type: str | None = None,
    offset: Any = None,
    l1: float = 0.0,
    l2: float = 0.0,
    firth: bool | str = False,
    missing: str = "raise",
    start: Any = None,
    max_iter: int = 100,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """The fit that `fit` or `fit_formula` would give to all of the parts together."""
    l1, l2, firth = read_objective(l1, l2, firth)
    max_iter, threads = read_max_iter(max_iter), read_threads(threads)
    vectors = {"weights": weights, "trials": trials, "offset": offset}
    for name, vector in vectors.items():
        if vector is not None and not np.isscalar(vector):
            raise InputError(
                f"{name}= must be a column's name or one number. Values for each row belong in "
                f'the batches, as {{"X": X, "y": y, "{name}": {name}}}.'
            )
    reader = Reader(
        formula, _context_of(formula), intercept, categorical, vectors, weight_type, missing
    )
    with Progress("pass 1", progress) as bar:
        census = parts.census(reader, bar)
        survey = census.survey
        schema = survey.schema(reference=reference, penalised=bool(l1 or l2))
        labels = _choose_labels(census, positive)
        intercept = survey.intercept  # A formula has a say in it.
        reader = reader._replace(intercept=intercept)
        start = read_start(start, schema.n_columns + intercept, intercept)
        outcome = _describe_outcome(census, labels, weight_type)
        factor = outcome.weight_factor

        excerpt, multiples = gather(census, labels)
        if formula is not None and census.n_parts > 1:
            check_learned_terms(census, reader, excerpt)
        pilot = make_pilot(excerpt, multiples, schema, labels, intercept)
        rows, classes = pilot.rows, census.by_class(labels)
        needs_scan = isinstance(survey.terms, dict)
        source = PartedSource(
            parts,
            Encoder(reader, schema, labels, survey.variables, needs_scan, rows.matrix.n_scattered),
            rows,
            pilot.names,
            np.r_[census.totals, [sum(s.weight for s in strata) for strata in classes]],
            tuple(sum(s.digest for s in strata) % MODULUS for strata in classes),
            bar,
            threads,
        )
        # A penalty weighs against all of the rows, but Firth's against the evidence of the sample.
        pilot_factor = factor if l1 or l2 else factor / multiples.mean()
        if start is None:
            start = find_start(
                pilot, rows, pilot_factor, threads, l1=l1, l2=l2, firth=firth is True
            )
        if rows.offset is not None:
            null_rows = without_predictors(rows)
            source.null_params = (
                find_start(pilot, null_rows, factor, threads) if intercept else np.zeros(0)
            )

        problem = Problem(source, factor, l1, l2, firth is True, max_iter, threads)
        solution = solve_problem(problem, start, firth == "if_separated")
        record = _complete_record(solution, source, census, outcome)
    if solution.has_aliased:
        warn_of_aliasing(solution)
    params = solution.params
    coef, constant = (params[1:], params[0]) if intercept else (params, 0.0)
    model = Model.from_schema(schema, coef, constant, labels, rows.offset is not None)
    if not solution.firth:
        return Fit.from_record(model, record)
    source.bar = Progress("", False)
    return FirthFit(model, record, solution)


def _context_of(formula: object) -> dict[str, Any]:
    """Those of the caller's variables that a formula may name. Workers need no others."""
    if not isinstance(formula, str):
        return {}
    from cylogit.data.formulas.predictors import callers_names

    names = callers_names()
    return {word: names[word] for word in re.findall(r"\w+", formula) if word in names}


def _choose_labels(census: Census, positive: object) -> Labels:
    if "trials" in census.form:
        if positive is not None:
            raise InputError("positive= has no meaning when y counts successes. Leave it out.")
        for label, other in enumerate(("success", "failure")):
            if not census.strata[label].weight:
                raise one_class(census.survey.name, f"every trial is a {other}")
    return census.survey.labels(positive)


def _describe_outcome(census: Census, labels: Labels, weight_type: str | None) -> Outcome:
    """The outcome of all the rows, with empty vectors."""
    weight, empty = float(census.sums[0]), np.zeros(0)
    if not weight < np.inf:
        raise InputError(f"the weights sum to {weight}, which is out of range. Rescale them.")
    outcome = Outcome(empty, labels, census.survey.name, census.n_rows)
    outcome.n_dropped = census.n_dropped
    outcome.trials = empty if "trials" in census.form else None
    outcome.weights = empty if "weights" in census.form else None
    if weight_type == "sampling":
        outcome.weight_type, outcome.weight_factor = weight_type, census.n_rows / weight
    elif outcome.weights is not None and census.whole_weights:
        outcome.weight_type = "frequency"
        outcome.n_obs = int(weight) if weight.is_integer() else weight
    return outcome


def _complete_record(
    solution: Solution, source: PartedSource, census: Census, outcome: Outcome
) -> Record:
    factor, threads = outcome.weight_factor, solution.problem.threads
    record = Record.of(solution, outcome, source.intercept)
    if record.root is None and record.obstacle is None:
        record = record._replace(root=sampling_root(solution))
    if source.pilot.offset is None:
        null_loss = factor * base_rate_loss(source.totals, source.intercept)
    elif source.null_loss is not None:
        null_loss = factor * source.null_loss
    else:
        problem = Problem(NullSource(source), factor, threads=threads)
        null_loss = solve_problem(problem, source.null_params).loss
    return record._replace(totals=Totals(float(null_loss), *(factor * census.sums[1:]).tolist()))
