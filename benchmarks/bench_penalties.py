"""Penalised fits and paths against the fastest peer."""

import platform
from functools import partial

import numpy as np
import pytest
from scipy import sparse

import cylogit as cl
import peers
import workloads
from workloads import shape_id, shape_label

RIDGE_TARGETS = {(1_000_000, 20): 5, (200_000, 100): 3, (33_000, 330): 3, (20_000, 500): 3}


def objective(X, y, l1, l2, params):
    log_odds, coef = X @ params[1:] + params[0], params[1:]
    loss = np.logaddexp(0, np.where(y, -log_odds, log_odds)).sum()
    return loss + l1 * np.abs(coef).sum() + l2 / 2 * (coef**2).sum()


def glum_model(**options):
    from glum import GeneralizedLinearRegressor

    return GeneralizedLinearRegressor(family="binomial", **options)


def penalised_peers(X, y, l1, l2, solvers):
    """glum and these solvers of scikit-learn's, for a lasso or a ridge."""
    from sklearn.linear_model import LogisticRegression

    tolerances, ratio = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8), float(l1 > 0)
    makers = {
        "glum": lambda tol: glum_model(alpha=(l1 + l2) / len(y), l1_ratio=ratio, gradient_tol=tol)
    }
    for solver in solvers:
        makers[f"scikit-learn {solver}"] = partial(
            LogisticRegression, C=1 / (l1 + l2), l1_ratio=ratio, solver=solver, max_iter=500
        )
    if l2 and not sparse.issparse(X) and platform.machine() == "x86_64":
        from sklearnex.linear_model import LogisticRegression as Accelerated

        makers = {"scikit-learn-intelex": partial(Accelerated, C=1 / l2, max_iter=500), **makers}
    return {name: peers.ladder(make, X, y, tolerances) for name, make in makers.items()}


def fit_params(X, y, l1, l2):
    return cl.fit(X, y, l1=l1, l2=l2).params


def drop_in_params(X, y, l1, l2):
    from cylogit.sklearn import LogisticRegression

    return peers.params_of(LogisticRegression(C=1 / (l1 + l2), l1_ratio=l1 / (l1 + l2)).fit(X, y))


CALLS = {"fit": fit_params, "drop-in": drop_in_params}
through_each_call = pytest.mark.parametrize("through", CALLS)


def race_penalised(race, through, label, X, y, l1, l2, solvers, target):
    """A contestant reaches the answer within 1e-9 of the least objective that glum or we find."""
    tight = glum_model(alpha=(l1 + l2) / len(y), l1_ratio=float(l1 > 0), gradient_tol=1e-6)
    answers = peers.params_of(tight.fit(X, y)), fit_params(X, y, l1, l2)
    least = min(objective(X, y, l1, l2, params) for params in answers)
    race.against(
        f"{through}, {label}",
        partial(CALLS[through], X, y, l1, l2),
        penalised_peers(X, y, l1, l2, solvers),
        reached=lambda params: objective(X, y, l1, l2, params) <= least * (1 + 1e-9),
        target=target,
    )


@pytest.mark.parametrize("shape", RIDGE_TARGETS, ids=shape_id)
@through_each_call
def test_ridge(race, through, shape):
    label, solvers = f"ridge, {shape_label(shape)}, tidy", ["lbfgs", "newton-cholesky"]
    race_penalised(
        race, through, label, *workloads.tidy(*shape), 0.0, 1.0, solvers, RIDGE_TARGETS[shape]
    )


@through_each_call
def test_lasso(race, through):
    X, y = workloads.standardised(50_000, 200)
    active = np.count_nonzero(cl.fit(X, y, l1=570.0).coef)
    race_penalised(
        race, through, f"lasso, 50,000 x 200, {active} active", X, y, 570.0, 0.0, ["saga"], 8
    )


@through_each_call
def test_one_hot_ridge(race, through):
    rng, n_rows = np.random.default_rng(0), 500_000
    columns = (rng.integers(200, size=(n_rows, 10)) + 200 * np.arange(10)).astype(np.int32)
    starts = 10 * np.arange(n_rows + 1, dtype=np.int32)
    X = sparse.csr_matrix((np.ones(columns.size), columns.ravel(), starts))
    y = workloads.draw_outcome(rng, X @ rng.standard_normal(2000))
    label = "ridge, 500,000 rows, ten one-hot factors of 200 levels, CSR"
    race_penalised(race, through, label, X, y, 0.0, 1.0, ["newton-cg", "lbfgs"], 6)


def test_path(race):
    X, y = workloads.standardised(20_000, 100)
    penalties = cl.fit_path(X, y).penalties

    def ours():
        path = cl.fit_path(X, y)
        return np.c_[path.intercepts, path.coef]

    def glum(tol):
        alphas = penalties / len(y)
        model = glum_model(l1_ratio=1, alpha_search=True, alphas=alphas, gradient_tol=tol).fit(X, y)
        return np.c_[model.intercept_path_, model.coef_path_]

    def objectives(path):
        stops = zip(penalties, path, strict=True)
        return np.array([objective(X, y, l1, 0, params) for l1, params in stops])

    least = np.minimum(objectives(ours()), objectives(glum(1e-5)))
    race.against(
        "lasso path, 100 penalties, 20,000 x 100",
        ours,
        {"glum": [partial(glum, tol) for tol in (1e-4, 1e-5, 1e-6)]},
        reached=lambda path: bool((objectives(path) <= least * (1 + 1e-9)).all()),
        target=3,
    )
