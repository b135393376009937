"""`fit` and `fit_formula`."""

from __future__ import annotations

from typing import Any, Unpack

from cylogit.data.samples.sample import read_formula_sample, read_sample
from cylogit.inference.fit import Fit
from cylogit.solving import estimate
from cylogit.spec import Options, lists_options, read_options


@lists_options()
def fit(X: Any, y: Any, **options: Unpack[Options]) -> Fit:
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
    weight_type : "frequency" or "sampling". Estimates need none, but inference does.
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
    spec, reading = read_options(options)
    sample = read_sample(X, y, penalised=spec.is_penalised, **reading)
    return Fit.from_estimate(sample, estimate(sample, spec))


@lists_options()
def fit_formula(formula: str, data: Any, **options: Unpack[Options]) -> Fit:
    """Fit a formula, such as "low ~ age + C(race) * smoke", to a table. The options are `fit`'s.

    A formula is Python code, so it must come from someone you trust.
    """
    spec, reading = read_options(options)
    sample = read_formula_sample(formula, data, penalised=spec.is_penalised, **reading)
    return Fit.from_estimate(sample, estimate(sample, spec))
