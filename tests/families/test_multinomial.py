"""The multinomial family through every way of fitting."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import softmax

import cylogit as cl
import cylogit.dask
from support.cases import cases_with, floats
from support.optimality import assert_optimal

FAMILY = {"family": "multinomial"}


def draw_classes(rng, n_rows=400, width=3, n_classes=4):
    X = rng.normal(size=(n_rows, width))
    noise = rng.gumbel(size=(n_rows, n_classes))
    return X, (X @ rng.normal(size=(width, n_classes)) / np.sqrt(width) + noise).argmax(axis=1)


def draw_table(rng, n_rows=600):
    X, y = draw_classes(rng, n_rows, 2, 3)
    site, grade = rng.choice(["a", "b", "c"], n_rows), np.array(["low", "mid", "high"])[y]
    return pd.DataFrame({"age": 50 + 10 * X[:, 0], "dose": X[:, 1], "site": site, "grade": grade})


def by_class(model):
    return np.c_[model.intercept, model.coef]


def in_pieces(table, size=70):
    return lambda: (table[at : at + size] for at in range(0, len(table), size))


def fit_by(route, formula, table, **options):
    if route == "batches":
        return cl.fit_batches(in_pieces(table), formula=formula, **FAMILY, **options)
    if route == "dask":
        return cylogit.dask.fit(dd.from_pandas(table, 3), formula=formula, **FAMILY, **options)
    return cl.fit_formula(formula, table, **FAMILY, **options)


@pytest.mark.parametrize("route", ["memory", "batches", "dask"])
@pytest.mark.parametrize("case", cases_with("multinomial"), ids=str)
def test_estimates_equal_those_of_r(case, route):
    expected, options = case["multinomial"], case.formula_options()
    if "weights" in options:
        options["weight_type"] = "frequency"
    fit = fit_by(route, case["formula"], case.frame, classes=expected["classes"], **options)
    errors = floats(expected["se"])
    assert (abs(by_class(fit)[1:] - floats(expected["coef"])) < 1e-7 * errors).all()
    assert not by_class(fit)[0].any()
    assert_allclose(fit.std_errors, errors.ravel(), rtol=1e-7)
    assert_allclose(fit.deviance, expected["deviance"], rtol=1e-9)
    assert_allclose(fit.null_deviance, expected["null_deviance"], rtol=1e-9)


def test_two_classes_give_the_binomial_fit(rng):
    X, y = draw_classes(rng, n_classes=2)
    assert_allclose(by_class(cl.fit(X, y, **FAMILY))[1], cl.fit(X, y).params, rtol=1e-7)


def test_the_order_of_classes_changes_no_probability(rng):
    table = draw_table(rng)
    plain = cl.fit(table, "grade", **FAMILY)
    listed = cl.fit(table, "grade", classes=["low", "mid", "high"], **FAMILY)
    assert plain.classes == ("high", "low", "mid") and listed.classes == ("low", "mid", "high")
    assert_allclose(listed.probability(table), plain.probability(table)[:, [1, 2, 0]], rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"l2": 2.0}, {"l1": 3.0, "l2": 1.0}, {"intercept": False}])
def test_weights_equal_repeated_rows(rng, options):
    X, y = draw_classes(rng)
    counts = rng.integers(0, 4, len(y))
    weighted = cl.fit(X, y, weights=counts, **FAMILY, **options)
    repeated = cl.fit(X.repeat(counts, axis=0), y.repeat(counts), **FAMILY, **options)
    assert_allclose(by_class(weighted), by_class(repeated), atol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("l1", "l2"), [(0, 5), (4, 0), (2, 2)])
def test_a_penalised_fit_is_optimal_and_symmetric(rng, form, l1, l2):
    X, y = draw_classes(rng, n_classes=5)
    fit = cl.fit(form(X + 3), y, l1=l1, l2=l2, **FAMILY)
    assert_optimal(by_class(fit), X + 3, y, l1, l2)
    assert fit.intercept.sum() == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("route", ["batches", "dask"])
@pytest.mark.parametrize("options", [{}, {"l2": 3.0}, {"l1": 2.0, "l2": 0.5}])
def test_parts_sorted_by_class_give_the_fit_in_memory(rng, monkeypatch, route, options):
    monkeypatch.setattr("cylogit.batches.reservoir.MOST_ROWS", 60)
    table = draw_table(rng).sort_values("grade", ignore_index=True)
    found, expected = (fit_by(r, "grade ~ age + site", table, **options) for r in (route, "memory"))
    assert found.classes == expected.classes
    assert_allclose(by_class(found), by_class(expected), atol=1e-6)


def test_batches_notice_classes_that_swap_between_passes(rng):
    X, y = draw_classes(rng)
    versions = iter([y, *[np.array([0, 2, 1, 3])[y]] * 20])
    with pytest.raises(cl.InputError, match="changed between passes"):
        cl.fit_batches(lambda: [(X, next(versions))], **FAMILY)


@pytest.mark.parametrize("route", ["memory", "batches"])
def test_an_aliased_column_is_left_out_of_every_class(rng, route):
    table = draw_table(rng).eval("total = age + dose")
    with pytest.warns(cl.AliasedColumnWarning, match="'total'"):
        fit = fit_by(route, "grade ~ age + dose + total", table)
    assert fit.aliased.tolist() == [False, False, False, True] * 2
    without = cl.fit_formula("grade ~ age + dose", table, **FAMILY)
    assert_allclose(by_class(fit), np.c_[by_class(without), np.zeros(3)], atol=1e-7)


@pytest.mark.parametrize("route", ["memory", "batches", "dask"])
def test_a_level_that_lacks_a_class_is_separated(rng, route):
    table = draw_table(rng).query("site != 'c' or grade != 'mid'")
    with pytest.raises(cl.SeparationError) as caught:
        fit_by(route, "grade ~ age + site", table)
    assert caught.value.columns == ["site[T.c]"]


def test_powers_of_the_year_fit_as_their_centred_forms_do(rng):
    X, y = draw_classes(rng, 2000, 1, 3)
    year = np.round(2000 + 3 * X[:, 0])
    raw, tidy = (np.c_[t, t**2, t**3] for t in (year, year - 2000))
    found, expected = (cl.fit(X, y, **FAMILY).probability(X) for X in (raw, tidy))
    assert_allclose(found, expected, atol=1e-6)


def test_a_path_equals_single_fits_and_validates_on_held_out_rows(rng):
    X, y = draw_classes(rng, 240, 6, 3)
    folds = np.arange(240) % 3
    path = cl.fit_path(X, y, penalties=[20, 5, 1], l1_ratio=0.5, cv=folds, **FAMILY)
    assert path.coef.shape == (3, 3, 6) and path.intercepts.shape == (3, 3)
    single = cl.fit(X, y, l1=2.5, l2=2.5, **FAMILY)
    assert_allclose(by_class(path.model(5)), by_class(single), atol=1e-6)
    losses = []
    for fold in range(3):
        out = folds == fold
        fit = cl.fit(X[~out], y[~out], l1=2.5 * 2 / 3, l2=2.5 * 2 / 3, **FAMILY)
        shares = softmax(X[out] @ fit.coef.T + fit.intercept, axis=1)
        losses.append(-np.log(shares[np.arange(80), y[out]]).mean())
    assert path.cv_loss[1] == pytest.approx(np.mean(losses), rel=1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(path)).coef_of("x2"), path.coef[:, :, 2])


def test_a_path_starts_where_the_first_coefficient_enters(rng):
    path = cl.fit_path(draw_table(rng), formula="grade ~ dose + site", cv=3, penalties=30, **FAMILY)
    assert path.n_nonzero[0] == 0 < path.n_nonzero[1]
    assert path.best_fit.classes == path.classes == ("high", "low", "mid")


def test_a_class_in_one_fold_is_named(rng):
    X, y = draw_classes(rng)
    with pytest.raises(cl.InputError, match="every row of class 2 is in one fold"):
        cl.fit_path(X, y, cv=np.where(y == 2, 0, np.arange(len(y)) % 3), **FAMILY)


@pytest.mark.parametrize(
    "option", [{"firth": True}, {"offset": 1.0}, {"trials": 3}, {"positive": 1}]
)
def test_what_it_cannot_do_is_refused_by_name(rng, option):
    X, y = draw_classes(rng)
    for call in (lambda **o: cl.fit(X, y, **o), lambda **o: cl.fit_batches(lambda: [(X, y)], **o)):
        with pytest.raises(cl.InputError, match=next(iter(option))):
            call(**FAMILY, **option)


def test_three_classes_are_told_about_family(rng):
    X, y = draw_classes(rng)
    with pytest.raises(cl.InputError, match='family="multinomial"'):
        cl.fit(X, y)
    with pytest.raises(cl.InputError, match='family="multinomial"'):
        cl.fit_batches(lambda: [(X[y == c], y[y == c]) for c in range(4)])
