"""The model class: statsmodels' own, but for the steps that take the time."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

import numpy as np
from statsmodels.base.model import LikelihoodModelResults
from statsmodels.discrete import discrete_model
from statsmodels.tools import sm_exceptions

from cylogit._core import Matrix, sigmoid
from cylogit.errors import SeparationError
from cylogit.solving.stand_in import describe_failure
from cylogit.spec import read_start
from cylogit.statsmodels.estimation import (
    Estimate,
    Likelihood,
    find_constant,
    find_rank,
    readable,
    spans_constant,
)

if TYPE_CHECKING:
    from collections.abc import Callable

    from cylogit._core import Floats

DEFAULT_MAXITER = 35  # statsmodels' own. From this up, a limit never cuts the solver short.
LIKELIHOOD_METHODS = ("loglike", "score", "hessian", "cdf", "predict")
INFERENCE_OPTIONS = ("cov_type", "cov_kwds", "use_t")


class Logit(discrete_model.Logit):  # type: ignore[misc]
    """statsmodels' Logit model. `fit` uses cylogit's solver, and returns statsmodels' results."""

    def _handle_data(self, endog: Any, exog: Any, missing: str, hasconst: Any, **kw: Any) -> Any:
        """As the original, whose search for a constant alone takes longer than our fit."""
        data = super()._handle_data(endog, exog, missing, False, **kw)
        if hasconst is False or data.exog is None:
            return data
        exog = readable(data.exog)
        if not exog.size:
            data._handle_constant(hasconst)  # It raises the original's error.
        if not exog.size or Matrix(len(exog), exog).flag_nonfinite().any():
            raise sm_exceptions.MissingDataError("exog contains inf or nans")
        data.const_idx = find_constant(exog)
        explicit = data.const_idx is not None or bool(hasconst)
        data.k_constant = int(explicit or spans_constant(exog))
        return data

    def initialize(self) -> None:
        """Set the degrees of freedom, from the rank of exog unless `check_rank=False`."""
        n_rows, rank = self.exog.shape
        if self._check_rank:
            rank = find_rank(readable(self.exog), self.data.const_idx)
        self.df_model, self.df_resid = float(rank - 1), float(n_rows - rank)

    def cdf(self, X: Any) -> Any:
        """The logistic function, without overflow. Complex steps go to the original."""
        X = np.asarray(X)
        return sigmoid(X) if X.dtype == np.float64 else super().cdf(X)

    def fit(
        self,
        start_params: Any = None,
        method: str = "newton",
        maxiter: int = DEFAULT_MAXITER,
        full_output: Any = 1,
        disp: Any = 1,
        callback: Callable[[Floats], object] | None = None,
        **kwargs: Any,
    ) -> Any:
        """Maximise the likelihood, and return statsmodels' LogitResults.

        `cov_type`, `cov_kwds`, `use_t`, `warn_convergence` and `disp` are as in statsmodels.
        `method` and its options make no difference, `maxiter` counts only if below its default,
        and `callback` is called once, with the estimates. Separation gives a
        PerfectSeparationWarning that names the columns, and finite estimates.
        """
        if self._has_own_likelihood():
            options = start_params, method, maxiter, full_output, disp, callback
            return super().fit(*options, **kwargs)
        width = self.exog.shape[1]
        if start_params is None:
            start_params = getattr(self, "start_params", None)
        start = None if start_params is None else read_start(np.ravel(start_params), width, False)
        likelihood = Likelihood(self)
        estimate = likelihood.maximise(start, int(maxiter) if maxiter < DEFAULT_MAXITER else None)
        self._warn_of_failure(estimate, kwargs.pop("warn_convergence", True))

        mlefit = self._with_covariance(estimate, kwargs)
        start = np.zeros(width) if start is None else start
        mlefit.mle_retvals = report = _report(likelihood, estimate, len(self.endog))
        if kwargs.get("retall"):
            report["allvecs"] = [start, estimate.params]
        mlefit.mle_settings = {
            "optimizer": method,
            "start_params": start,
            "maxiter": maxiter,
            "full_output": full_output,
            "disp": disp,
            "callback": callback,
            **kwargs,
        }
        if callback is not None:
            callback(estimate.params)
        if disp:
            ending = "terminated successfully" if report["converged"] else "did not converge"
            print(f"Optimization {ending}.")
            print(f"         Current function value: {report['fopt']:f}")
            print(f"         Iterations {estimate.n_iter}")
        return discrete_model.BinaryResultsWrapper(discrete_model.LogitResults(self, mlefit))

    def _has_own_likelihood(self) -> bool:
        """Whether a subclass or mixin has changed the objective, which our solver cannot see."""
        return any(
            getattr(getattr(self, name), "__func__", None) is not getattr(Logit, name)
            for name in LIKELIHOOD_METHODS
        )

    def _warn_of_failure(self, estimate: Estimate, warn_convergence: bool) -> None:
        if estimate.failure is None:
            return
        cause = describe_failure(estimate.failure)
        if isinstance(estimate.failure, SeparationError):
            if self.raise_on_perfect_prediction:
                raise sm_exceptions.PerfectSeparationError(cause)
            advice = "Drop such columns, or use cylogit.fit with firth=True."
            warnings.warn(f"{cause} {advice}", sm_exceptions.PerfectSeparationWarning, stacklevel=3)
        if warn_convergence:
            advice = "The estimates shown do not maximise the likelihood."
            warnings.warn(f"{cause} {advice}", sm_exceptions.ConvergenceWarning, stacklevel=3)

    def _with_covariance(self, estimate: Estimate, options: dict[str, Any]) -> Any:
        """The bare results. An aliased column has variance 0, as if it were held at 0."""
        inference = {key: options[key] for key in INFERENCE_OPTIONS if key in options}
        params, covariance = estimate.params, estimate.covariance
        if estimate.aliased is None or inference.get("cov_type", "nonrobust") == "nonrobust":
            return LikelihoodModelResults(self, params, covariance, **inference)
        # statsmodels' sandwiches invert the Hessian, so they must not see the aliased columns.
        kept = np.flatnonzero(~estimate.aliased)
        square = np.ix_(kept, kept)
        model = type(self)(self.endog, self.exog[:, kept], getattr(self, "offset", None))
        results = LikelihoodModelResults(model, params[kept], covariance[square], **inference)
        robust = np.zeros_like(covariance)
        robust[square] = results.cov_params()
        results.model, results.params = self, params
        results.normalized_cov_params, results.cov_params_default = covariance, robust
        return results


def _report(likelihood: Likelihood, estimate: Estimate, n_rows: int) -> dict[str, Any]:
    """What statsmodels' Newton method leaves in `mle_retvals`."""
    sums = likelihood.sums(estimate.params)
    return {
        "fopt": sums.loss / n_rows,
        "iterations": estimate.n_iter,
        "score": sums.gradient / n_rows,
        "Hessian": sums.hessian / n_rows,
        "warnflag": int(estimate.failure is not None),
        "converged": estimate.failure is None,
    }
