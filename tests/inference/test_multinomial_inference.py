"""Inference for several classes, against R, statsmodels and the binomial family."""

import pickle

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from sklearn import metrics

import cylogit as cl
from reference.inference.figures import table
from support.cases import cases_with, floats


@pytest.fixture(scope="module")
def women():
    return cl.fit_formula("partic ~ hincome + children", table("women"), family="multinomial")


@pytest.mark.parametrize("case", cases_with("multinomial"), ids=str)
def test_wald_inference_equals_rs(case):
    r = case["multinomial"]
    fit = cl.fit_formula(
        case["formula"], case.frame, family="multinomial", **case.formula_options()
    )
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        assert own.names == tuple(f"{c} ~ {n}" for c in r["classes"][1:] for n in case["names"])
        assert_allclose(own.std_errors, floats(r["se"]).ravel(), rtol=1e-7)
        assert_allclose(own.z_values, floats(r["z"]).ravel(), rtol=1e-7)
        assert_allclose([own.log_likelihood, own.aic], [r["loglik"], r["aic"]], rtol=1e-9)
        ratios = own.odds_ratios()
        assert_allclose(np.log(ratios["odds_ratio"]), floats(r["coef"])[:, 1:].ravel(), rtol=1e-7)
        assert list(dict.fromkeys(ratios["class"])) == r["classes"][1:]
        assert str(own.summary()) == str(fit.summary())


def test_two_classes_give_the_binomial_results():
    formula, births = "low ~ np.log(age) * smoke + lwt + C(race)", table("births")

    def results(fit, rows):
        effects, margins = fit.marginal_effects(scale="ratio"), fit.margins(by="race")
        return np.r_[
            fit.conf_int(method="profile").ravel(),
            fit.robust("HC1").std_errors,
            fit.term_tests()["statistic"],
            fit.contrast({"age": [30, 40]}, {"age": 20}, at={"smoke": 1})["lower"],
            fit.probability_interval(births[:3]).reshape(3, -1, 2)[:, -1].ravel(),
            fit.marginal_effects()["std_error"][rows],
            effects["lower"][rows],
            margins["std_error"][-3:],
            fit.vif()["vif"],
            fit.odds_ratios()["events"],
            [fit.null_deviance, fit.bic],
        ]

    multinomial = cl.fit_formula(formula, births, family="multinomial")
    expected = results(cl.fit_formula(formula, births), slice(None))
    assert_allclose(results(multinomial, slice(1, None, 2)), expected, rtol=1e-6)


def test_slopes_and_statistics_equal_statsmodels(rng):
    X, y = rng.normal(size=(400, 3)), rng.integers(0, 4, 400)
    fit = cl.fit(X, y, family="multinomial")
    theirs = sm.MNLogit(y, sm.add_constant(X)).fit(disp=0, tol=1e-12)
    effects, expected = fit.marginal_effects(), theirs.get_margeff()
    assert_allclose(effects["estimate"], expected.margeff.ravel(), rtol=1e-7)
    assert_allclose(effects["std_error"], expected.margeff_se.ravel(), rtol=1e-6)
    assert_allclose([fit.bic, fit.null_deviance], [theirs.bic, -2 * theirs.llnull], rtol=1e-7)
    assert f"on {theirs.df_model:.0f} df, p-value {theirs.llr_pvalue:.4f}" in str(fit.summary())


@pytest.mark.parametrize("clusters", [None, np.arange(300) % 4])
def test_probability_intervals_of_an_array_follow_the_delta_method(rng, clusters):
    X = rng.normal(size=(300, 2))
    fit = cl.fit(X, rng.integers(0, 4, 300), family="multinomial")
    fit = fit if clusters is None else fit.robust(clusters=clusters)
    p = fit.probability(X[:1])[0]
    gradients = np.kron((np.eye(4) - p)[:, 1:] / (1 - p)[:, None], np.r_[1, X[0]])
    errors = np.sqrt(np.diag(gradients @ fit.covariance @ gradients.T))
    expected = cl.logit(p) + stats.t.isf(0.025, fit.df_t) * errors
    assert_allclose(cl.logit(fit.probability_interval(X[:1])[0, :, 1]), expected, rtol=1e-7)


def test_sampling_weights_give_the_same_sandwich_in_batches(rng):
    data = {"X": rng.normal(size=(300, 2)), "y": rng.integers(0, 3, 300), "w": rng.random(300)}
    options = {"family": "multinomial", "weight_type": "sampling"}
    whole = cl.fit(data["X"], data["y"], weights=data["w"], **options)
    alone = whole.robust("CR0", clusters=np.arange(300))
    assert_allclose(whole.covariance, alone.covariance, atol=1e-10)
    batches = [
        {"X": data["X"][rows], "y": data["y"][rows], "weights": data["w"][rows]}
        for rows in (slice(100), slice(100, None))
    ]
    assert_allclose(
        cl.fit_batches(lambda: batches, **options).std_errors, whole.std_errors, rtol=1e-6
    )


def test_evaluate_equals_scikit_learn(rng):
    X, y, weights = rng.normal(size=(300, 2)), rng.integers(0, 3, 300), rng.random(300)
    fit = cl.fit(X, y, family="multinomial", l2=1)
    ours, p = cl.evaluate(fit, X, y, weights=weights), fit.probability(X)
    expected = [
        metrics.log_loss(y, p, sample_weight=weights),
        np.average(((np.eye(3)[y] - p) ** 2).sum(axis=1), weights=weights),
        metrics.roc_auc_score(y, p, multi_class="ovr", sample_weight=weights),
    ]
    assert_allclose(ours[:3], expected, rtol=1e-12)
    assert list(ours.calibration["class"]) == [0] * 10 + [1] * 10 + [2] * 10


def test_a_penalised_fit_has_a_block_for_every_class():
    fit = cl.fit_formula("partic ~ hincome", table("women"), family="multinomial", l2=1)
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        assert own.names[:2] == ("fulltime ~ Intercept", "fulltime ~ hincome")
        assert_allclose(own.summary().table["estimate"], np.c_[fit.intercept, fit.coef].ravel())


def test_terms_name_columns_or_single_coefficients(women):
    assert_allclose(women.conf_int(terms=["hincome"]), women.conf_int()[[1, 4]])
    assert_allclose(women.conf_int(terms=["parttime ~ hincome"]), women.conf_int()[[4]])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.diagnostics(), "multinomial fit has no diagnostics"),
        (lambda fit: fit.robust("HC3"), "HC3 needs leverages"),
        (lambda fit: fit.probability_interval(table("women"), offset=0), "takes no offset"),
        (lambda fit: cl.evaluate(fit, table("women"), "partic").auc_interval, "by_class"),
        (lambda fit: cl.evaluate(fit, table("women"), "region"), "labels|classes"),
    ],
)
def test_what_several_classes_lack_is_refused_by_name(women, call, message):
    with pytest.raises(cl.InputError, match=message):
        call(women)
