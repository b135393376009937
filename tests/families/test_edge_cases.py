"""Outcomes with no stated order, and models with nothing left to estimate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import logit

import cylogit as cl

GRADES = ["low", "mid", "high"]
GRADED = pd.DataFrame({"y": np.repeat(GRADES, [2, 3, 5])})
FITTERS = [
    lambda formula, table, **options: cl.fit_formula(formula, table, **options),
    lambda formula, table, **options: cl.fit_batches(
        lambda: (table[:4], table[4:]), formula=formula, **options
    ),
]


@pytest.mark.parametrize("fit", FITTERS)
@pytest.mark.parametrize("outcome", ["y", "C(y)", "y.fillna('low')"])
def test_an_unordered_categorical_does_not_rank_ordinal_text(fit, outcome):
    with pytest.raises(cl.InputError, match="order cannot be guessed"):
        fit(f"{outcome} ~ 1", GRADED.astype("category"), family="ordinal")


@pytest.mark.parametrize("fit", FITTERS)
@pytest.mark.parametrize(
    ("outcome", "y", "classes"),
    [
        ("y", pd.Categorical(GRADED["y"], GRADES, ordered=True), None),
        ("y", pd.Categorical(GRADED["y"]), GRADES),
        (f"C(y, levels={GRADES})", pd.Categorical(GRADED["y"]), None),
        ("y", pd.Categorical(np.repeat([1, 2, 3], [2, 3, 5]), [3, 1, 2]), None),
    ],
)
def test_a_stated_or_numeric_order_gives_the_cumulative_log_odds(fit, outcome, y, classes):
    found = fit(f"{outcome} ~ 1", pd.DataFrame({"y": y}), family="ordinal", classes=classes)
    assert_allclose(found.cutpoints, logit([0.2, 0.5]), atol=1e-9)


def test_an_unordered_categorical_still_gives_a_multinomial_its_reference():
    table = GRADED.astype(pd.CategoricalDtype(GRADES))
    assert list(cl.fit_formula("y ~ 1", table, family="multinomial").classes) == GRADES


@pytest.mark.parametrize(
    ("x", "options", "n_choices"),
    [
        ([5, 5, 7, 7, 8, 8], {"strata": [0, 0, 1, 1, 2, 2]}, 3),
        ([0] * 6, {"intercept": False}, 6),
    ],
)
def test_a_fit_whose_every_column_is_aliased_is_the_null_model(x, options, n_choices, tmp_path):
    with pytest.warns(cl.AliasedColumnWarning):
        fit = cl.fit({"x": np.array(x, float)}, [0, 1] * 3, **options)
    fit.save(tmp_path / "fit.json")
    for each in (fit, cl.load(tmp_path / "fit.json"), fit.robust("HC0")):
        assert each.log_likelihood == pytest.approx(n_choices * np.log(0.5))
        assert np.isnan([each.std_errors, each.odds_ratios()["odds_ratio"]]).all()
        assert np.isnan(each.term_tests(method="wald")["p_value"]).all()
        assert "aliased" in str(each.summary()).lower()
    assert np.isnan(fit.conf_int(method="profile")).all()


def test_strata_given_as_several_names_are_told_to_be_joined():
    table = {"x": [1.0, 2, 4, 3], "y": [0, 1, 0, 1], "site": [1] * 4, "pair": [1, 1, 2, 2]}
    with pytest.raises(cl.InputError, match="join them into one id"):
        cl.fit_formula("y ~ x", table, strata=["site", "pair"])
