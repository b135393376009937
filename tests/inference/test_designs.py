"""Clusters and strata: their degrees of freedom, and what they cannot support."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import cylogit as cl
from support.generate import draw_outcome, overlapping_classes


def test_every_interval_of_a_clustered_fit_uses_t(rng):
    x = rng.normal(size=300)
    fit = cl.fit(x, draw_outcome(rng, x)).robust(clusters=np.arange(300) % 4)
    reach, (error, estimate) = stats.t.isf(0.025, 3), (fit.std_errors[1], fit.params[1])
    for own in (fit, pickle.loads(pickle.dumps(fit))):
        assert_allclose(own.p_values, 2 * stats.t.sf(abs(fit.z_values), 3))
        assert_allclose(own.term_tests()["p_value"], own.p_values[1:])
        for table in (own.odds_ratios(), own.contrast({"x0": 1}, {"x0": 0})):
            assert_allclose(np.log(table["upper"]), estimate + reach * error)
            assert "t on 3 df" in table["interval"][0]
        assert_allclose(cl.logit(own.probability_interval([0.0]))[0], own.conf_int()[0])
    for table in (fit.margins(), fit.marginal_effects()):
        assert_allclose(table["upper"], table["estimate"] + reach * table["std_error"])
    assert fit.robust("HC0").df_t == np.inf


def test_a_joint_test_keeps_its_size_with_few_clusters():
    """Chi-square would reject about 40% of these true hypotheses."""
    rng, rejected = np.random.default_rng(0), 0
    for _ in range(150):
        arm = np.tile(np.arange(5), 160)
        fit = cl.fit(arm, rng.integers(0, 2, 800), categorical=[0])
        rejected += fit.robust(clusters=np.arange(800) // 100).term_tests()["p_value"][0] < 0.05
    assert rejected <= stats.binom.isf(0.001, 150, 0.05)


def test_clusters_cannot_test_their_own_dummies(rng):
    site, x = np.arange(600) % 6, rng.normal(size=600)
    data = {"site": site, "x": x, "y": draw_outcome(rng, x)}
    tests = cl.fit_formula("y ~ C(site) + x", data).robust(clusters="site").term_tests()
    assert_array_equal(np.isnan(tests["p_value"]), [True, False])
    assert "refused" in tests["note"][0]
    alone = cl.fit_formula("y ~ C(site)", data).robust(clusters="site")
    assert np.isnan([alone.p_values, alone.std_errors]).all()
    assert np.isnan(alone.contrast({"site": 2}, {"site": 1})["p_value"]).all()
    assert np.isnan(alone.probability_interval({"site": [1]})).all()


@pytest.mark.parametrize("n_clusters", [3, 40, 1400])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_clustered_covariance_equals_its_formula(rng, n_clusters, n_classes):
    level, x = np.arange(1500) // 30, rng.normal(size=1500)
    y, ids = rng.integers(0, n_classes, 1500), np.arange(1500) % n_clusters
    family = "multinomial" if n_classes > 2 else "binomial"
    fit = cl.fit_formula("y ~ x + C(level)", {"x": x, "level": level, "y": y}, family=family)
    p = fit.probability({"x": x, "level": level}).reshape(1500, -1)[:, 1 - n_classes :]
    design = np.c_[np.ones(1500), x, np.eye(50)[level, 1:]]
    scores = ((np.eye(n_classes)[y, 1:] - p)[:, :, None] * design[:, None]).reshape(1500, -1)
    pulls = np.eye(n_clusters)[ids].T @ scores @ fit.covariance
    assert_allclose(fit.robust("CR0", clusters=ids).covariance, pulls.T @ pulls, atol=1e-9)


def test_one_stratum_is_plain_clustering(rng):
    fit, ids = cl.fit(*overlapping_classes(rng, n_rows=300)), np.arange(300) % 9
    survey, plain = fit.robust(clusters=ids, strata=1), fit.robust(clusters=ids)
    assert_allclose(survey.conf_int(), plain.conf_int(), rtol=1e-7)


def test_frequencies_in_strata_equal_repeated_rows(rng):
    X, y = overlapping_classes(rng, n_rows=200)
    copies, strata = rng.integers(1, 4, 200), np.arange(200) % 5
    weighted = cl.fit(X, y, weights=copies, weight_type="frequency").robust(strata=strata)
    repeated = cl.fit(X.repeat(copies, 0), y.repeat(copies)).robust(strata=strata.repeat(copies))
    assert_allclose(weighted.conf_int(), repeated.conf_int(), rtol=1e-6)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"clusters": np.arange(60) % 3 == 0, "strata": list("nss") * 20}, "'n', 's' has only one"),
        ({"strata": ["west"] + ["east"] * 59}, "stratum 'west' has only one cluster"),
        ({"clusters": [np.arange(60)] * 2, "strata": 1}, "one column"),
        ({"strata": [None] + ["east"] * 59}, "row 0"),
        ({"clusters": []}, "1 to 6 ways"),
        ({"clusters": [np.arange(60), np.ones(60)]}, "two clusters"),
        ({"kind": "HC1", "strata": 1}, "independent"),
    ],
)
def test_a_bad_design_names_its_fault(rng, design, message):
    with pytest.raises(cl.InputError, match=message):
        cl.fit(*overlapping_classes(rng, n_rows=60, n_features=1)).robust(**design)


def test_whole_weights_need_their_type_too(rng):
    X, y = overlapping_classes(rng)
    fit = cl.fit(X, y, weights=np.where(y, 1, 20))
    for ask in ("std_errors", "bic", "aic", "df_residual"):
        with pytest.raises(cl.InputError, match="weight_type"):
            getattr(fit, ask)
    for ask in (fit.robust, fit.margins, fit.vif, fit.term_tests):
        with pytest.raises(cl.InputError, match="weight_type"):
            ask()
