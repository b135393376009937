"""Text, embeddings, images and genes, where peers take seconds to minutes.

So each peer runs once, at a tolerance that reaches the answer or comes near it. One that falls
short keeps its row, whose name for it says by how much.
"""

import time
import warnings
from functools import partial

import numpy as np
import path_peers
import pytest
import wide_workloads as data
from scipy.special import logsumexp

import cylogit as cl
from harness import PAUSE, Row

REACHED = 1e-9  # relative to the least objective


def newton_cg(tol, C):
    from sklearn.linear_model import LogisticRegression

    return "scikit-learn newton-cg", LogisticRegression(C=C, solver="newton-cg", tol=tol)


def skglm(tol, C, n_rows):
    from skglm import SparseLogisticRegression

    return "skglm", SparseLogisticRegression(alpha=1 / C / n_rows, tol=tol, max_iter=50)


# Each has its data, C, l1_ratio, the peer's tolerance, and the target.
FITS = {
    "embeddings, 30,700 x 384, 50 classes, C=1": (data.embeddings, 1, 0, 1e-6, 8),
    "embeddings, 30,700 x 384, 50 classes, C=100": (data.embeddings, 100, 0, 1e-8, 12),
    "digits / 255, 5,000 x 784, 10 classes, C=1": (data.digits, 1, 0, 1e-7, 4),
    "raw digits, 5,000 x 784, 10 classes, C=1": (data.raw_digits, 1, 0, None, None),
    "text, 30,700 x 62,800, 2 classes, C=1": (data.text_in_two_classes, 1, 0, 1e-7, 3),
    "text, 18,900 x 62,800, 20 classes, C=10": (data.text_in_twenty_classes, 10, 0, 1e-7, 6),
    "text lasso, 30,700 x 62,800, C=10": (data.text_in_two_classes, 10, 1, 1e-8, 2),
    "hashed text, 30,700 x 1,048,576, 2 classes, C=1": (data.hashed_text, 1, 0, None, None),
    "simulated, 10,000 x 768, 100 classes, C=100": (data.simulated_embeddings, 100, 0, None, None),
}

# Each has its data, the peer, its tolerance, and the target.
PATHS = {
    "markers, 1,000 x 20,000": (data.markers, path_peers.adelie, 1e-11, 2),
    "text, 30,700 x 62,800": (data.text_in_two_classes, path_peers.glmnet, 1e-11, 4),
    "tumours, 64 x 6,830": (data.tumours, path_peers.glmnet, 1e-12, 3),
}


def timed(call, seconds=0.0):
    """The least time of a call that is repeated for about this long, and its result."""
    time.sleep(PAUSE)
    times = []
    while not times or sum(times) < seconds:
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def objective(X, y, l1, l2, coef, intercept):
    coef = np.atleast_2d(coef).astype(float)
    log_odds = X @ coef.T + intercept
    if len(coef) == 1:
        log_odds = np.column_stack([np.zeros(len(y)), log_odds])
    loss = (logsumexp(log_odds, axis=1) - log_odds[np.arange(len(y)), y.astype(int)]).sum()
    return loss + l1 * np.abs(coef).sum() + l2 / 2 * np.square(coef).sum()


def with_shortfall(name, excess):
    assert excess > -REACHED, "cylogit missed the answer"
    return name if excess <= REACHED else f"{name}, {excess:.0e} short"


@pytest.mark.parametrize("label", FITS)
def test_wide_fit(race, pytestconfig, label):
    from sklearn.linear_model import LogisticRegression

    from cylogit.sklearn import LogisticRegression as DropIn

    load, C, l1_ratio, tol, target = FITS[label]
    X, y = load()
    l1, l2 = l1_ratio / C, (1 - l1_ratio) / C
    family = "multinomial" if y.max() > 1 else "binomial"
    ours, fit = timed(partial(cl.fit, X, y, family=family, l1=l1, l2=l2, progress=False), 1.5)
    drop_in, model = timed(partial(DropIn(C=C, l1_ratio=l1_ratio).fit, X, y), 1.0)
    exact = X.astype(float)  # In float32 no peer comes near the optimum.
    least = objective(exact, y, l1, l2, fit.coef, fit.intercept)
    assert objective(exact, y, l1, l2, model.coef_, model.intercept_) <= least * (1 + REACHED)

    def rival(name, estimator, X):
        with warnings.catch_warnings(action="ignore"):
            seconds, _ = timed(partial(estimator.fit, X, y), 0.5)
        reached = objective(exact, y, l1, l2, estimator.coef_, estimator.intercept_)
        return with_shortfall(name, reached / least - 1), seconds

    peer, defaults = ("", None), None
    if not pytestconfig.getoption("no_peers"):
        if l1:
            skglm(1, C, 200)[1].fit(X[:200].tocsc(), y[:200])  # Numba compiles it.
            peer = rival(*skglm(tol, C, len(y)), X.tocsc())
        else:
            peer = rival(*newton_cg(tol, C), exact) if tol else peer
            defaults = rival("scikit-learn's defaults", LogisticRegression(C=C), X)
    if tol or not defaults:
        race.record(Row(f"fit, {label}", ours, *peer, target))
        race.record(Row(f"drop-in, {label}", drop_in, *peer, target))
    if defaults:
        race.record(Row(f"drop-in, {label}", drop_in, *defaults, 1))


@pytest.mark.parametrize("label", PATHS)
def test_wide_path(race, pytestconfig, tmp_path, label):
    load, peer, tolerance, target = PATHS[label]
    X, y = load()
    ours, path = timed(partial(cl.fit_path, X, y, progress=False), 1.5)
    row = Row(f"lasso path, 100 penalties, {label}", ours, target=target)
    if pytestconfig.getoption("no_peers"):
        return race.record(row)
    if (result := peer(tmp_path, X, y, path.penalties, tolerance)) is None:
        row.remarks = [f"{peer.__name__} is not installed"]
        return race.record(row)
    row.other, params = result
    stops = zip(path.penalties, params, path.coef, path.intercepts, strict=True)
    excess = [
        objective(X, y, l1, 0, theirs[1:], theirs[0]) / objective(X, y, l1, 0, coef, intercept) - 1
        for l1, theirs, coef, intercept in stops
    ]
    assert min(excess) > -REACHED, "cylogit missed the answer"
    row.other_name = with_shortfall(peer.__name__, max(excess))
    return race.record(row)
