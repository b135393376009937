"""With aliased columns or empty cells, a result is either what the data says, or absent."""

import pickle
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

import cylogit as cl
from cylogit import plot
from support.generate import draw_outcome

pytestmark = pytest.mark.filterwarnings("ignore::cylogit.AliasedColumnWarning")

# No control had the high dose. The other two odds ratios follow from the counts.
CELLS = {
    "arm": ["ctl", "A", "A", "B", "B"],
    "dose": ["lo", "lo", "hi", "lo", "hi"],
    "events": [20, 30, 40, 25, 70],
    "n": [100] * 5,
}


def saved(fit):
    return pickle.loads(pickle.dumps(fit))


@pytest.mark.parametrize("arms", list(permutations(["ctl", "A", "B"])), ids="-".join)
@pytest.mark.parametrize("dose", ["lo", "hi"])
def test_the_order_of_levels_changes_no_contrast(arms, dose):
    data = pd.DataFrame(CELLS).assign(arm=pd.Categorical(CELLS["arm"], arms))
    fit = cl.fit_formula("events ~ arm * dose", data, trials="n", reference={"dose": dose})
    for own in (fit, saved(fit)):
        table = own.contrast({"dose": "hi"}, {"dose": "lo"}, at={"arm": ["ctl", "A", "B"]})
        assert_allclose(table["odds_ratio"], [np.nan, 14 / 9, 7], rtol=1e-7)
        assert_allclose(np.log(table["upper"][2] / 7), 1.959964 * np.sqrt(4 / 75 + 1 / 21), 1e-6)
        with pytest.raises(cl.InputError, match="cannot tell"):
            own.contrast({"dose": "hi"}, {"dose": "lo"}, at={"arm": "ctl"})
        bounds = own.probability_interval({"arm": ["ctl", "B"], "dose": ["hi"] * 2}, unknown="nan")
        assert_array_equal(np.isnan(bounds[:, 0]), [True, False])
    assert np.isnan(fit.marginal_effects(variables="dose")["estimate"]).all()
    margins = fit.margins(at={"dose": "hi"}, by="arm")
    by_arm = dict(zip(margins["arm"], margins["estimate"], strict=True))
    assert_allclose([by_arm[arm] for arm in ("ctl", "A", "B")], [np.nan, 0.4, 0.7], rtol=1e-7)
    assert np.isfinite(margins["std_error"]).sum() == 2
    # The row for dose is its odds ratio in the reference arm, or nothing.
    ratios = fit.odds_ratios(terms=["dose"])["odds_ratio"] ** (1 if dose == "lo" else -1)
    assert_allclose(ratios, {"ctl": np.nan, "A": 14 / 9, "B": 7}[arms[0]], rtol=1e-7)


@pytest.mark.parametrize("origin", [0, 2000, 1.7e9])
@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_a_sum_of_columns_is_estimable_only_along_its_relation(rng, unit, origin):
    start, length, other = origin + 500 * rng.normal(size=300), *rng.normal(size=(2, 300))
    data = pd.DataFrame({"start": start, "other": other, "length": length * unit})
    y = draw_outcome(rng, length + other)
    small = cl.fit(data, y)
    with pytest.warns(cl.AliasedColumnWarning, match="'end' is a combination of 'start', 'length'"):
        fit = cl.fit(data.assign(end=start + length), y)

    expected = small.contrast({"length": unit}, {"length": 0})
    rows = data[:2].assign(end=start[:2] + length[:2] + [0, 100])
    for own in (fit, saved(fit)):
        ours = own.contrast({"length": unit, "end": 1}, {"length": 0, "end": 0})
        assert_allclose(ours["lower"], expected["lower"], rtol=1e-6)
        for name in ("length", "end", "start"):
            with pytest.raises(cl.InputError, match="'end' is a combination"):
                own.contrast({name: 7 * (unit if name == "length" else 1)}, {name: 0})
        bounds = [small.probability_interval(data[:1])[0], [np.nan] * 2]
        assert_allclose(own.probability_interval(rows), bounds, rtol=1e-6)
    effects = [np.nan, small.marginal_effects()["estimate"][1], np.nan, np.nan]
    assert_allclose(fit.marginal_effects()["estimate"], effects, rtol=1e-6)
    assert_array_equal(np.isinf(fit.vif()["vif"]), [True, False, True, True])


@pytest.mark.parametrize("seed", range(12))
def test_estimable_rows_are_those_in_the_row_space(seed):
    rng = np.random.default_rng(seed)
    mixing = np.c_[np.eye(4), rng.integers(-2, 3, (4, 3)) * (rng.random((4, 3)) < 0.6)]
    mixing = mixing[:, rng.permutation(7)] * 10.0 ** rng.integers(-3, 4, 7)
    shift = rng.integers(0, 2, 7) * np.abs(mixing).sum(axis=0)
    X = rng.normal(size=(200, 4)) @ mixing + shift
    store = [np.asarray, sparse.csr_array, np.float32][seed % 3]
    y, family = rng.integers(0, 2 + seed % 2, 200), ["binomial", "multinomial"][seed % 2]
    fit = cl.fit(store(X), y, family=family)
    assert np.isfinite(fit.probability_interval(store(X))).all()
    inside = 30 * rng.normal(size=(20, 4)) @ mixing + shift
    assert np.isfinite(fit.probability_interval(inside)).all()
    steps = np.diag(np.where(mixing.any(axis=0), np.abs(mixing).max(axis=0), 1))
    scaled = mixing / steps.diagonal()
    free = [np.linalg.matrix_rank(np.vstack([scaled, unit])) == 4 for unit in np.eye(7)]
    assert_array_equal(
        np.isfinite(fit.probability_interval(X[0] + steps)).reshape(7, -1)[:, 0], free
    )
    assert_array_equal(np.isfinite(fit.marginal_effects()["estimate"]).reshape(7, -1)[:, 0], free)


def test_each_kind_of_relation_is_named(rng):
    x = rng.normal(size=100)
    data = {"x": x, "none": 0 * x, "twice": 2 * x, "same": 0 * x + 7, "moved": x + 1}
    fit = cl.fit(data, draw_outcome(rng, x))
    assert fit.summary().table.notes[1] == (
        "Aliased, and left out: 'none' is 0 in every row; 'twice' is a multiple of 'x'; 'same' is "
        "a multiple of 'Intercept'; 'moved' is a combination of 'Intercept', 'x'."
    )
    with pytest.raises(cl.InputError, match="cannot tell the curve"):
        plot.s_curve(fit, "x", ax=Figure().subplots())


def test_a_variable_aliased_with_itself_keeps_its_effect(rng):
    x = rng.normal(size=200)
    data = {"x": x, "y": draw_outcome(rng, x)}
    twice, once = (cl.fit_formula(f"y ~ {terms}", data) for terms in ("x + I(2 * x + 1)", "x"))
    for ask in (cl.Fit.marginal_effects, lambda fit: fit.contrast({"x": 1}, {"x": 0})):
        assert_allclose(ask(twice)["lower"], ask(once)["lower"], rtol=1e-7)


@pytest.mark.parametrize("options", [{}, {"firth": True}], ids=str)
def test_a_factor_has_no_effect_beside_one_nested_in_it(rng, options):
    town = rng.integers(0, 6, 400)
    data = {"region": town // 3, "town": town, "x": rng.normal(size=400)}
    fit = cl.fit(data, draw_outcome(rng, data["x"]), categorical=["region", "town"], **options)
    assert np.isnan(fit.odds_ratios(terms=["region"])["odds_ratio"]).all()
    assert_array_equal(fit.term_tests()["df"], [0, 4, 1])
    assert_array_equal(np.isnan(fit.term_tests()["p_value"]), [True, False, False])
    table = fit.contrast({"town": [1, 2, 4]}, {"town": 0})
    assert_array_equal(np.isnan(table["odds_ratio"]), [False, False, True])
    assert np.isfinite(fit.contrast({"town": 4, "region": 1}, {"town": 0, "region": 0})["lower"])


def test_batches_find_the_same_relations(rng):
    X = rng.normal(size=(300, 3))
    X[:, 2], y = X[:, 0] - 3, draw_outcome(rng, X[:, 1])
    fit = cl.fit_batches(lambda: [(X[:100], y[:100]), (X[100:], y[100:])])
    assert "'x2' is a combination of 'Intercept', 'x0'" in fit.summary().table.notes[1]
    assert np.isfinite(fit.probability_interval(X)).all()
    assert np.isnan(fit.probability_interval(X + np.array([1, 0, 0]))).all()


def test_a_file_without_relations_says_so():
    fit = cl.load(Path(__file__).parents[1] / "model_files" / "1" / "aliased.json")
    assert "without its aliasing relations" in " ".join(fit.contrast({"z": 2}, {"z": 1}).notes)
    with pytest.raises(cl.InputError, match="aliased"):
        fit.contrast({"x": 2}, {"x": 1})
