"""scikit-learn's parameters in our terms, as each version from 1.6 on reads them."""

from __future__ import annotations

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn import linear_model

from cylogit.solving.ridge_fallback import AMPLE_MAX_ITER
from cylogit.spec import FitSpec

CALLER = 4  # The stack level of whoever called `fit`, from a function that it calls.
L1_RATIOS = {"l2": 0.0, "l1": 1.0}
LEAST_C = 1e-200  # The coefficients have long since vanished, and 1 / C is still finite.
DEFAULT_TOL, DEFAULT_MAX_ITER = 1e-4, 100
# scikit-learn's tol bounds the mean gradient, and our tolerance the next step's change in any
# log-odds. That step is still taken, so this many times tol leaves a gradient within tol.
TOLERANCE_PER_TOL = 10
LOOSEST_TOLERANCE = 0.25
# From version 1.8, l1_ratio and C alone say what the penalty is.
IS_PENALTY_DEPRECATED = getattr(linear_model.LogisticRegression(), "penalty", None) != "l2"


def deprecated(what: str, version: str, instead: str, stacklevel: int = CALLER) -> None:
    """Give the original's FutureWarning, in fewer words."""
    message = f"{what} was deprecated in version {version} of scikit-learn. {instead}"
    warnings.warn(message, FutureWarning, stacklevel=stacklevel + 1)


def is_older_scheme(estimator: Any, n_classes: int) -> bool:
    """Whether versions before 1.8 would fit one class against the rest, or two as a multinomial.

    Those are other models than ours, so the original fits them and gives their probabilities.
    """
    scheme = getattr(estimator, "multi_class", None)
    if scheme is None or IS_PENALTY_DEPRECATED:
        return False
    if n_classes == 2:
        return bool(scheme == "multinomial")
    return bool(scheme == "ovr" or estimator.solver == "liblinear")


def read_controls(estimator: Any) -> FitSpec:
    """When to stop. Only a looser `tol` or a lower `max_iter` than the default stops early."""
    if getattr(estimator, "multi_class", "deprecated") != "deprecated":
        deprecated("'multi_class'", "1.5", "Leave it at its default.")
    max_iter, tol = int(estimator.max_iter), float(estimator.tol)
    spec = FitSpec(max_iter=max_iter if max_iter < DEFAULT_MAX_ITER else AMPLE_MAX_ITER)
    if tol > DEFAULT_TOL:
        spec = spec._replace(tolerance=min(TOLERANCE_PER_TOL * tol, LOOSEST_TOLERANCE))
    return spec


def penalised(spec: FitSpec, C: float, l1_ratio: float) -> FitSpec:
    """The spec with scikit-learn's penalty."""
    C = max(C, LEAST_C)
    return spec._replace(l1=l1_ratio / C, l2=(1 - l1_ratio) / C)


def read_penalty(estimator: Any) -> tuple[float, float]:
    """LogisticRegression's C and l1_ratio. Where it has a `penalty`, that overrides the ratio."""
    penalty, ratio = getattr(estimator, "penalty", "deprecated"), estimator.l1_ratio
    C = _inverse_strength(estimator)
    if IS_PENALTY_DEPRECATED:
        if penalty != "deprecated":
            deprecated("'penalty'", "1.8", "Use l1_ratio, or C=np.inf for no penalty.")
        elif ratio is None:
            deprecated("'l1_ratio=None'", "1.8", "Use 0.")
        if getattr(estimator, "n_jobs", None) is not None:
            deprecated("'n_jobs'", "1.8", "It has no effect.")
    if penalty is None:
        if C not in (1, np.inf):
            warnings.warn("Setting penalty=None will ignore the C given.", stacklevel=CALLER)
        return np.inf, 0.0
    if penalty == "elasticnet" and ratio is None:
        raise ValueError("l1_ratio must be specified when penalty is elasticnet.")
    if penalty in L1_RATIOS and ratio not in (None, L1_RATIOS[penalty]):
        warnings.warn(
            f"Inconsistent values: penalty={penalty} with l1_ratio={ratio}. The penalty is used.",
            stacklevel=CALLER,
        )
    return C, L1_RATIOS.get(penalty, float(ratio or 0))


def _inverse_strength(estimator: Any) -> float:
    """`C`, or 1 / `alpha`, which replaces it from scikit-learn 1.10 on."""
    C = getattr(estimator, "C", "deprecated")
    if C == "deprecated":
        return 1 / float(estimator.alpha) if estimator.alpha else np.inf
    if hasattr(estimator, "alpha"):
        if estimator.alpha != 1:
            raise ValueError("You must set either 'alpha' or the deprecated 'C', but not both.")
        deprecated("'C'", "1.10", "Use alpha=1/C.", CALLER + 1)
    return float(C)


def read_ratios(estimator: Any) -> tuple[list[Any] | None, list[float]]:
    """LogisticRegressionCV's `l1_ratios` as given, or None, and the ratios to fit."""
    penalty, given = getattr(estimator, "penalty", "deprecated"), estimator.l1_ratios
    if isinstance(given, str):
        deprecated("Leaving 'l1_ratios' unset", "1.8", "Its default will be l1_ratios=(0,).")
        given = None
    elif given is None and penalty == "deprecated":
        deprecated("'l1_ratios=None'", "1.8", "Use l1_ratios=(0,).")
    if IS_PENALTY_DEPRECATED and penalty != "deprecated":
        deprecated("'penalty'", "1.8", "Use l1_ratios.")
    given = None if given is None else list(given)
    if penalty in L1_RATIOS:
        if given is not None:
            message = f"l1_ratios is only used when penalty is 'elasticnet', not {penalty!r}."
            warnings.warn(message, stacklevel=CALLER)
        return given, [L1_RATIOS[penalty]] * len(given or [None])
    ratios = [0.0] if given is None and penalty != "elasticnet" else given
    if not ratios or not all(isinstance(r, Real) and 0 <= float(r) <= 1 for r in ratios):
        raise ValueError(f"l1_ratios must be an array-like of numbers between 0 and 1: {given!r}.")
    return given, [float(ratio) for ratio in ratios]


def read_grid(Cs: Any) -> Any:
    """The values of C to try: a list, or how many to spread from 1e-4 to 1e4."""
    grid = np.logspace(-4, 4, int(Cs)) if isinstance(Cs, Integral) else np.array(Cs, np.float64)
    if grid.ndim != 1 or not grid.size or not (grid > 0).all():
        raise ValueError(f"Cs must be a count, or a list of positive numbers, not {Cs!r}.")
    return grid
