"""cylogit.statsmodels against the original and against R."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from statsmodels.base._penalized import PenalizedMixin
from statsmodels.tools import sm_exceptions

from cylogit.statsmodels import Logit, logit
from support.cases import floats, load_case
from support.generate import overlapping_classes, separated_classes

LAYOUTS = {
    "constant first": lambda X: sm.add_constant(X),
    "constant last": lambda X: sm.add_constant(X, prepend=False),
    "constant of 2.5 in the middle": lambda X: np.insert(X, 2, 2.5, axis=1),
    "implicit constant": lambda X: np.column_stack([X[:, 1:], X[:, 0] > 0, X[:, 0] <= 0]),
    "no constant": lambda X: X,
    "constant alone": lambda X: np.ones(len(X)),
    "integers": lambda X: sm.add_constant(3 * X).astype(int),
    "table": lambda X: sm.add_constant(pd.DataFrame(X).add_prefix("c")),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("with_offset", [False, True])
def test_results_equal_the_originals(rng, layout, with_offset):
    X, y = overlapping_classes(rng)
    exog, offset = LAYOUTS[layout](X), rng.normal(size=len(y)) if with_offset else None
    ours, theirs = (model(y, exog, offset=offset).fit(disp=0) for model in (Logit, sm.Logit))
    assert type(ours) is type(theirs) and type(ours.params) is type(theirs.params)
    assert ours.model.exog_names == theirs.model.exog_names
    for name in ("params", "bse", "llf", "llnull", "aic", "df_model", "df_resid", "k_constant"):
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-6, err_msg=name)
    for name in ("fopt", "score", "Hessian", "converged"):
        assert_allclose(ours.mle_retvals[name], theirs.mle_retvals[name], atol=1e-8, err_msg=name)
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(), theirs.predict(), rtol=1e-7)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC0", "cluster"])
def test_formulas_summaries_and_marginal_effects_go_on_working(rng, cov_type):
    frame = load_case("birthwt_plain").frame.copy()
    options = {"cov_kwds": {"groups": np.arange(len(frame)) % 20}} if cov_type == "cluster" else {}

    def decades(years):
        return years / 10

    formula = "low ~ decades(age) + C(race) * smoke"
    ours = logit(formula, frame).fit(disp=0, cov_type=cov_type, **options)
    theirs = smf.logit(formula, frame).fit(disp=0, cov_type=cov_type, **options)
    assert str(ours.summary().tables[1]) == str(theirs.summary().tables[1])
    assert_allclose(ours.get_margeff().margeff_se, theirs.get_margeff().margeff_se, rtol=1e-6)
    assert_allclose(ours.predict(frame[:9]), theirs.predict(frame[:9]), rtol=1e-7)


def test_fractional_outcomes_give_the_binomial_glm(rng):
    X, _ = overlapping_classes(rng)
    exog, y = sm.add_constant(X), expit(X[:, 0] + rng.normal(size=len(X))).round(1)
    ours, glm = Logit(y, exog).fit(disp=0), sm.GLM(y, exog, sm.families.Binomial()).fit(tol=1e-13)
    assert_allclose([ours.params, ours.bse], [glm.params, glm.bse], rtol=1e-6)


def test_raw_years_and_their_squares_match_r():
    case = load_case("weekly_year_squared")
    X, y, _ = case.arrays()
    results = Logit(y, sm.add_constant(X)).fit(disp=0)
    assert_allclose([results.params, results.bse], [case["ml"]["coef"], case["ml"]["se"]], 1e-6)
    assert results.df_resid == case["ml"]["df_resid"]


@pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ConvergenceWarning")
class TestWithoutAMaximum:
    def test_the_other_estimates_are_at_their_limit(self, rng):
        X, y = overlapping_classes(rng)
        leak = (y == 1) & (np.arange(len(y)) < 40)
        exog = sm.add_constant(pd.DataFrame(X).add_prefix("c"))
        with pytest.warns(sm_exceptions.PerfectSeparationWarning, match="for 'leak'[.]"):
            ours = Logit(y, exog.assign(leak=leak * 1.0)).fit(disp=0)
        limit = sm.Logit(y[~leak], exog[~leak]).fit(disp=0)
        assert_allclose([ours.params[:-1], ours.bse[:-1]], [limit.params, limit.bse], atol=1e-6)
        assert ours.bse["leak"] > 100 and not ours.converged

    def test_separation_can_be_an_error(self, rng):
        X, y = separated_classes(rng)
        model = Logit(y, sm.add_constant(X))
        model.raise_on_perfect_prediction = True
        with pytest.raises(sm_exceptions.PerfectSeparationError, match="'x1'"):
            model.fit()

    @pytest.mark.parametrize("kind", ["separated", "one outcome", "wide"])
    def test_the_model_is_finite_and_predicts_its_rows(self, rng, kind):
        X, y = separated_classes(rng, *((20, 50) if kind == "wide" else (300, 4)))
        y *= kind != "one outcome"
        with pytest.warns(sm_exceptions.ModelWarning):
            results = Logit(y, sm.add_constant(X)).fit(disp=0)
        assert np.isfinite(floats([results.params, results.bse])).all()
        assert_allclose(results.predict(), y, atol=1e-3)


def test_a_low_maxiter_stops_early_with_a_warning(rng):
    X, y = overlapping_classes(rng)
    start = [0.1, 0.2, 0.3, 0.4]
    with pytest.warns(sm_exceptions.ConvergenceWarning):
        unmoved, one_step = (Logit(y, X).fit(start, maxiter=n, disp=0) for n in (0, 1))
    assert_array_equal(unmoved.params, start)
    assert_allclose(unmoved.cov_params(), np.linalg.inv(-sm.Logit(y, X).hessian(start)))
    assert unmoved.llf < one_step.llf and not one_step.converged


def test_a_subclass_keeps_its_own_likelihood(rng):
    X, y = overlapping_classes(rng)
    ours, theirs = (
        type("Penalised", (PenalizedMixin, base), {})(y, X, pen_weight=50).fit(disp=0)
        for base in (Logit, sm.Logit)
    )
    assert_allclose(ours.params, theirs.params)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_nonfinite_predictors_are_refused_or_dropped(rng, value):
    X, y = overlapping_classes(rng)
    X[0, 1] = value
    with pytest.raises(sm_exceptions.MissingDataError):
        Logit(y, X)
    if np.isnan(value):
        dropped = Logit(y, X, missing="drop").fit(disp=0)
        assert_allclose(dropped.params, sm.Logit(y[1:], X[1:]).fit(disp=0).params, rtol=1e-7)
