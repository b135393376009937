"""Unpenalised fits against the fastest peer."""

import numpy as np
import pytest

import cylogit as cl
import peers
import workloads
from workloads import shape_id, shape_label

TARGETS = {
    (200, 5): 2,
    (5_000, 20): 10,
    (1_000_000, 20): 25,
    (200_000, 100): 13,
    (20_000, 500): 11,
}


@pytest.mark.parametrize("shape", TARGETS, ids=shape_id)
def test_fit_raw(race, shape):
    X, y = workloads.raw(*shape)
    race.against(
        f"fit, {shape_label(shape)}, raw",
        lambda: cl.fit(X, y),
        peers.unpenalised(X, y),
        **optimum_checks(X, y),
        target=TARGETS[shape],
    )


def optimum_checks(X, y):
    reached = peers.near_optimum(X, y, start=cl.fit(X, y).params)
    return {"reached": reached, "ours_reached": lambda fit: reached(fit.params)}


def test_firth(race):
    from firthmodels import FirthLogisticRegression

    def firthmodels(tol):
        return FirthLogisticRegression(backend="numba", gtol=tol, xtol=tol)

    X, y = workloads.raw(10_000, 20)
    tight = firthmodels(1e-7).fit(X, y)
    reached = peers.near(peers.params_of(tight), cl.fit(X, y, firth=True).std_errors)
    race.against(
        "Firth, 10,000 x 20, raw",
        lambda: cl.fit(X, y, firth=True),
        {"firthmodels": peers.ladder(firthmodels, X, y)},
        reached=reached,
        ours_reached=lambda fit: reached(fit.params),
        target=5,
    )


def factor_table(n_rows, n_levels):
    """(table, y) with one factor and five numeric columns."""
    import pandas as pd

    rng = np.random.default_rng(n_levels)
    X, _ = workloads.tidy(n_rows, 5)
    codes = rng.integers(n_levels, size=n_rows)
    table = workloads.as_table(X, pd)
    table.insert(0, "shop", pd.Categorical.from_codes(codes, [f"s{i}" for i in range(n_levels)]))
    return table, workloads.draw_outcome(rng, X.sum(axis=1) + rng.normal(size=n_levels)[codes])


def test_factor(race):
    from glum import GeneralizedLinearRegressor

    def glum(tol):
        return GeneralizedLinearRegressor(family="binomial", drop_first=True, gradient_tol=tol)

    table, y = factor_table(1_000_000, 1_000)
    answer = peers.params_of(glum(1e-10).fit(table, y))
    reached = peers.near(answer, cl.fit(table, y).std_errors)
    race.against(
        "fit, 1,000,000 rows, a factor of 1,000 levels",
        lambda: cl.fit(table, y),
        {"glum": peers.ladder(glum, table, y)},
        reached=reached,
        ours_reached=lambda fit: reached(fit.params),
        target=3,
    )


def diagnose(X, y):
    with pytest.raises(cl.SeparationError) as caught:
        cl.fit(X, y)
    return caught.value


@pytest.mark.parametrize("kind", ["complete", "quasi-complete"])
def test_separated(race, kind):
    X, y = workloads.raw(1_000_000, 20)
    if kind == "complete":
        log_odds = cl.fit(X, y).log_odds(X)
        separated, columns = log_odds > np.quantile(log_odds, 0.7), [f"x{j}" for j in range(20)]
    else:
        separated, columns = np.where(X[:, 1] == X[:, 5], y, X[:, 1]), ["x1", "x5"]
    fastest = "scikit-learn newton-cholesky"
    race.against(
        f"{kind} separation, 1,000,000 x 20, beside a healthy fit",
        lambda: diagnose(X, separated),
        {fastest: peers.unpenalised(X, y)[fastest]},
        reached=optimum_checks(X, y)["reached"],
        ours_reached=lambda error: error.columns == columns,
        target=1,
    )


def test_separated_levels(race):
    table, y = factor_table(1_000_000, 1_000)
    separated = np.where(table["shop"].isin(["s5", "s50", "s500"]), 0, y)
    race.within(
        "3 of 1,000 levels without events, 1,000,000 rows",
        lambda: diagnose(table, separated),
        "our healthy fit",
        lambda: cl.fit(table, y),
        limit=5,
    )


def test_multinomial(race):
    from statsmodels.discrete.discrete_model import MNLogit

    X, _ = workloads.tidy(100_000, 20)
    rng = np.random.default_rng(0)
    y = (X @ rng.normal(0, 0.2, (20, 5)) + rng.gumbel(size=(len(X), 5))).argmax(axis=1)
    with_ones = np.insert(X, 0, 1, axis=1)

    def ours():
        fit = cl.fit(X, y, family="multinomial")
        return fit.params, fit.std_errors

    def statsmodels(tol):
        results = MNLogit(y, with_ones).fit(disp=0, tol=tol)
        return results.params.T.ravel(), results.bse.T.ravel()

    params, errors = statsmodels(1e-10)
    race.against(
        "multinomial with errors, 100,000 x 20, 5 classes",
        ours,
        {"statsmodels": [lambda tol=tol: statsmodels(tol) for tol in (1e-2, 1e-4, 1e-8)]},
        reached=lambda found: (
            (abs(found[0] - params) < 1e-3 * errors).all()
            and np.allclose(found[1], errors, rtol=1e-4, atol=0)
        ),
        target=20,
    )
