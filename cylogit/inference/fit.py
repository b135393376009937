"""A fitted model, and the questions that it can answer."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import LOG_ODDS, score, sigmoid
from cylogit.arguments import check_choice
from cylogit.data import read_offset
from cylogit.errors import InputError
from cylogit.inference import comparison, effects, ratios
from cylogit.inference.diagnostics import diagnose
from cylogit.inference.distributions import critical_value, normal_p_values, row_norms
from cylogit.inference.profile import Profiler
from cylogit.inference.record import Record, Totals
from cylogit.inference.robust import with_sandwich
from cylogit.inference.rows import FittedRows, read_totals
from cylogit.inference.summary import Summary, summarise
from cylogit.model import Model

if TYPE_CHECKING:
    from collections.abc import Mapping

    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.data import Sample
    from cylogit.inference.table import Table
    from cylogit.solving import Estimate


class Fit(Model):
    """A Model with the inference of its fit. Vectors follow `names`, with "Intercept" first.

    It refers to its data and never copies it. What has to read the data again first checks that
    it is unchanged, and refuses otherwise. An aliased column has coefficient 0 and NaN statistics.
    """

    __module__ = "cylogit"  # The name that pickles hold.
    __slots__ = ("_data", "_known")

    _data: tuple[Sample, Estimate] | None
    _known: Record | None

    def __init__(self) -> None:
        raise InputError("a Fit comes from fit() or fit_formula(). For coefficients, use Model.")

    @staticmethod
    def from_estimate(sample: Sample, solution: Estimate) -> Fit:
        """The Fit of a solution to these rows. All else is derived when first asked for."""
        fit = Fit.__new__(Fit)
        params, outcome = solution.params, sample.outcome
        coef, intercept = (params[1:], params.item(0)) if sample.intercept else (params, 0.0)
        fit._assign(
            sample.design.schema, coef, intercept, outcome.labels, outcome.offset is not None
        )
        fit._data = sample, solution
        fit._known = None
        return fit

    @staticmethod
    def from_record(model: Model, record: Record) -> Fit:
        """A Fit that holds no rows, from a record that is complete."""
        fit = Fit.__new__(Fit)
        fit._assign(*model._fields())
        fit._data = None
        fit._known = record
        return fit

    def to_record(self) -> Record:
        """The complete record: with `model`, all that the summary and default intervals need."""
        self._totals()
        if self._record.obstacle is None:
            self.conf_int()
            self._p_values(None)
        return self._record

    @property
    def model(self) -> Model:
        """The bare Model, for scoring."""
        return self._bare()

    def without_data(self) -> Fit:
        """A Fit that holds no rows. It keeps its summary, default intervals and Wald inference."""
        return Fit.from_record(self, self.to_record())

    def _describe_fit(self) -> dict[str, Any]:
        return self.to_record().to_json()

    def _restore_fit(self, data: Any, version: int) -> None:
        self._data, self._known = None, Record.from_json(data, len(self.coef))

    @property
    def _record(self) -> Record:
        if self._known is None:
            sample, solution = self._require_data("this")
            self._known = Record.of(solution, sample.outcome, sample.intercept)
        return self._known

    def _require_data(self, what: str) -> tuple[Sample, Estimate]:
        if self._data is None:
            raise InputError(
                f"{what} needs the rows, and this Fit holds no data: it was loaded, unpickled, "
                "fitted in batches or made by without_data(). Fit again in memory."
            )
        return self._data

    def _rows(self, what: str) -> FittedRows:
        return FittedRows(*self._require_data(what))

    def _totals(self) -> Totals:
        totals = self._record.totals
        if totals is None:
            totals = read_totals(*self._require_data("the null deviance"))
            self._known = self._record._replace(totals=totals)
        return totals

    def _root(self) -> Floats:
        """The root of the covariance, with rows of 0 where aliased."""
        record = self._record
        record.require_inference("standard errors")
        if record.root is None:
            rows = self._rows("a sandwich covariance")
            self._known = record = with_sandwich(record, rows, record.covariance_type)
        assert record.root is not None
        return record.root

    def _method(self, method: str | None) -> str:
        check_choice(method, "method", ("wald", "profile", None))
        return method or ("profile" if self.firth else "wald")

    def _profiler(self) -> Profiler:
        self._record.require_likelihood("profile intervals")
        return Profiler(self._rows("a new profile").solution)

    def _p_values(self, method: str | None) -> Floats:
        if self._method(method) == "wald":
            return normal_p_values(self.z_values)
        p_values = self._record.profile_p_values
        if p_values is None:
            p_values = self._profiler().p_values()
            self._known = self._record._replace(profile_p_values=p_values)
        return p_values.copy()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the coefficients."""
        names = self.feature_names
        return ("Intercept", *names) if self._record.has_intercept else names

    @property
    def params(self) -> Floats:
        """The estimates, on the scale of log-odds; read-only."""
        if not self._record.has_intercept:
            return self.coef
        params = np.concatenate(((self.intercept,), self.coef))
        params.setflags(write=False)
        return params

    @property
    def aliased(self) -> NDArray[np.bool_]:
        """True for each column that was left out as a combination of earlier ones."""
        return self._record.aliased.copy()

    @property
    def covariance(self) -> Floats:
        """The covariance matrix of the estimates."""
        root, aliased = self._root(), self._record.aliased
        covariance = root @ root.T
        covariance[aliased] = covariance[:, aliased] = np.nan
        return covariance

    @property
    def std_errors(self) -> Floats:
        """The standard errors of the estimates."""
        errors = row_norms(self._root())
        errors[self._record.aliased] = np.nan
        return errors

    @property
    def z_values(self) -> Floats:
        """The estimates over their standard errors."""
        with np.errstate(divide="ignore", invalid="ignore"):
            return self.params / self.std_errors

    @property
    def p_values(self) -> Floats:
        """Two-sided p-values: Wald, or for a Firth fit by the penalised likelihood ratio."""
        return self._p_values(None)

    @property
    def firth(self) -> bool:
        """Whether Firth's method was used."""
        return self._record.firth

    @property
    def n_obs(self) -> float:
        """The rows fitted, or the sum of their frequencies. A row of many trials counts once."""
        return self._record.n_obs

    @property
    def n_dropped(self) -> int:
        """The number of rows dropped for missing values."""
        return self._record.n_dropped

    @property
    def n_iter(self) -> int:
        """The number of iterations that the solver took."""
        return self._record.n_iter

    @property
    def df_residual(self) -> float:
        """The observations less the coefficients estimated."""
        return self.n_obs - self._n_estimated("df_residual")

    @property
    def log_likelihood(self) -> float:
        """The log-likelihood at the estimates, with binomial coefficients and without a penalty."""
        record = self._record
        return (self._totals().log_binomial if record.grouped else 0.0) - record.loss

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood's shortfall from that of the saturated model."""
        return max(2 * (self._record.loss - self._totals().saturated_loss), 0.0)

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept and the offset, as far as the model has them."""
        totals = self._totals()
        return max(2 * (totals.null_loss - totals.saturated_loss), 0.0)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self._n_estimated("aic") - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion."""
        return math.log(self.n_obs) * self._n_estimated("bic") - 2 * self.log_likelihood

    def _n_estimated(self, what: str) -> int:
        record = self._record
        if record.l1 or record.l2:
            record.require_inference(what)
        return record.rank

    def summary(self) -> Summary:
        """The coefficients and the fit's statistics, to print or to show in a notebook."""
        return summarise(self, self._method(None))

    def conf_int(self, *, level: float = 0.95, method: str | None = None) -> Floats:
        """The lower and upper bound of each coefficient, as a (k, 2) array of log-odds.

        `method` is "wald" or "profile". None is Wald, and for a Firth fit the penalised profile.
        """
        z = critical_value(level)
        if self._method(method) == "wald":
            return self.params[:, None] + self.std_errors[:, None] * (-z, z)
        if level != 0.95:
            return self._profiler().bounds(z)
        bounds = self._record.profile_bounds
        if bounds is None:
            bounds = self._profiler().bounds(z)
            self._known = self._record._replace(profile_bounds=bounds)
        return bounds.copy()

    def odds_ratios(
        self,
        *,
        level: float = 0.95,
        method: str | None = None,
        per: Mapping[str, float] | None = None,
    ) -> Table:
        """A Table of term, odds_ratio, lower, upper and p_value, by a method of `conf_int`.

        `per={"age": 10}` gives the ratio for ten units. The intercept and spline bases are left
        out, and a note marks the rows that hold only at an interaction's reference.
        """
        return ratios.odds_ratios(self, level, self._method(method), per)

    def contrast(
        self,
        values: Mapping[str, Any],
        versus: Mapping[str, Any],
        at: Mapping[str, Any] | None = None,
        *,
        level: float = 0.95,
    ) -> Table:
        """The odds ratio between two settings of some variables, with its Wald interval.

        `at` fixes the variables that they interact with; no others are needed.
        """
        return ratios.contrast(self, values, versus, at, level)

    def probability_interval(
        self, X: Any, *, level: float = 0.95, offset: Any = None, unknown: str = "raise"
    ) -> Floats:
        """Bounds on each row's probability, as an (n, 2) array: Wald's, on the log-odds."""
        from cylogit.solving.products import link_variances

        z, root = critical_value(level), self._root()
        if offset is None and self.needs_offset:
            raise InputError("this model was fitted with an offset, so it needs offset= here too.")
        design = self.schema.design(X, unknown)
        offset = design.scoring_offset(None if offset is None else read_offset(offset, design))
        log_odds = score(design.matrix, self.coef, self.intercept, LOG_ODDS, offset)
        bounds = np.empty((2, design.n_rows))
        with np.errstate(invalid="ignore"):
            margin = z * np.sqrt(link_variances(design.matrix, self._record.has_intercept, root, 0))
            np.subtract(log_odds, margin, out=bounds[0])
            np.add(log_odds, margin, out=bounds[1])
            sigmoid(bounds, out=bounds)
        return bounds.T

    def robust(self, kind: str | None = None, *, clusters: Any = None) -> Fit:
        """This Fit with a sandwich covariance, which all its Wald inference then uses.

        `kind` is "HC0" to "HC3" (the default); or with `clusters`, an id for each row or the name
        of a column, "CR0", "CR1" (the default) or "CR1S".
        """
        self._record.require_inference("robust errors")
        if kind is None:
            kind = "HC3" if clusters is None else "CR1"
        record = with_sandwich(self._record, self._rows("robust"), kind, clusters)
        fit = Fit.from_record(self, record)
        fit._data = self._data
        return fit

    def term_tests(self, method: str = "lr") -> Table:
        """A Table of term, df, statistic and p_value, by likelihood ratio ("lr") or "wald".

        Each variable is dropped in turn from every term that it enters, then each interaction.
        """
        return comparison.term_tests(self, method)

    def marginal_effects(self, *, level: float = 0.95) -> Table:
        """A Table of variable, level, estimate, std_error, lower, upper and p_value.

        An estimate is the mean over the data of the probability's derivative in a number, or of
        its change from a factor's reference to a level, through every term the variable enters.
        """
        return effects.marginal_effects(self, level)

    def diagnostics(self) -> Table:
        """A Table of the rows fitted, with their residuals and influence.

        Its columns are row, probability, deviance_residual, pearson_residual, leverage and
        cooks_distance.
        """
        self._record.require_inference("diagnostics")
        return diagnose(self._rows("diagnostics"), self._record.rank)


# doctest passes over a class that claims another module.
__test__ = {"Fit": Fit}
