"""The results of statsmodels' own `fit_regularized`, made to match new rows' columns by name."""

from __future__ import annotations

from typing import Any

from statsmodels.base import elastic_net
from statsmodels.discrete import discrete_model

from cylogit.statsmodels.results import Corrections


class L1BinaryResults(Corrections, discrete_model.L1BinaryResults):  # type: ignore[misc]
    """The results of `Logit.fit_regularized`."""


class L1MultinomialResults(Corrections, discrete_model.L1MultinomialResults):  # type: ignore[misc]
    """The results of `MNLogit.fit_regularized`."""

    get_prediction = discrete_model.L1MultinomialResults.get_prediction


class RegularizedResults(Corrections, elastic_net.RegularizedResults):  # type: ignore[misc]
    """The results of `GLM.fit_regularized`."""


_CORRECTED = {
    ours.__bases__[1]: ours for ours in (L1BinaryResults, L1MultinomialResults, RegularizedResults)
}


def matching_by_name(wrapper: Any) -> Any:
    """The same results. If a table was fitted, they now predict from its columns by name."""
    results = getattr(wrapper, "_results", wrapper)
    exog = results.model.data.orig_exog
    if hasattr(exog, "columns") and not hasattr(results.model, "formula"):
        results.__class__ = _CORRECTED.get(type(results), type(results))
        results._columns = list(exog.columns)
    return wrapper
