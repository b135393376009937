"""The drop-ins against their originals. bench_penalties.py has their binary penalised fits."""

import platform
from functools import partial

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import sparse
from scipy.special import log_softmax
from sklearn import datasets, linear_model, preprocessing
from sklearn.feature_extraction.text import TfidfTransformer

import peers
import workloads
from cylogit.sklearn import LogisticRegression, LogisticRegressionCV
from cylogit.statsmodels import GLM, Logit, MNLogit
from workloads import shape_id, shape_label


def with_classes(X, n_classes):
    """(X, y) where the classes' scores have a standard deviation of 1.2."""
    rng = np.random.default_rng(n_classes)
    scores = X @ rng.standard_normal((X.shape[1], n_classes))
    scores -= scores.mean(axis=0)
    return X, (1.2 * scores / scores.std() + rng.gumbel(size=scores.shape)).argmax(axis=1)


def documents(n_rows, n_words):
    """tf-idf rows of 60 words each, drawn by Zipf's law."""
    words = (n_words ** np.random.default_rng(0).random(60 * n_rows)).astype(np.int32)
    rows = np.arange(n_rows, dtype=np.int32).repeat(60)
    counts = sparse.csr_matrix((np.ones(len(words)), (rows, words)), (n_rows, n_words))
    return TfidfTransformer(sublinear_tf=True).fit_transform(counts)


def normals(n_rows, n_columns):
    return workloads.tidy(n_rows, n_columns)[0]


def test_multinomial_ridge(race):
    X, y = with_classes(workloads.standardised(100_000, 50)[0], 5)
    original = partial(linear_model.LogisticRegression, max_iter=1000)

    def objective(model):
        log_probabilities = log_softmax(X @ model.coef_.T + model.intercept_, axis=1)
        return (model.coef_**2).sum() / 2 - log_probabilities[np.arange(len(y)), y].sum()

    def fit(make, tol):
        return make(tol=tol).fit(X, y)

    makers = {
        f"scikit-learn {solver}": partial(original, solver=solver)
        for solver in ("newton-cholesky", "lbfgs", "newton-cg")
    }
    least = objective(fit(makers["scikit-learn newton-cholesky"], 1e-10))
    if platform.machine() == "x86_64":
        from sklearnex.linear_model import LogisticRegression as Accelerated

        makers = {"scikit-learn-intelex": partial(Accelerated, max_iter=1000), **makers}
    tolerances = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8)
    race.against(
        "drop-in: multinomial ridge, 100,000 x 50, 5 classes",
        lambda: LogisticRegression().fit(X, y),
        {name: [partial(fit, make, tol) for tol in tolerances] for name, make in makers.items()},
        reached=lambda model: objective(model) <= least * (1 + 1e-9),
        target=3,
    )


@pytest.mark.parametrize("shape", [(200, 5), (1_000_000, 20)], ids=shape_id)
def test_statsmodels(race, shape):
    X, y = workloads.raw(*shape)
    exog = peers.with_ones(X)
    race.against(
        f"drop-in: Logit(...).fit(), {shape_label(shape)}, raw",
        lambda: Logit(y, exog).fit(disp=0).params,
        {"statsmodels": lambda: sm.Logit(y, exog).fit(disp=0).params},
        reached=peers.near_optimum(X, y, start=Logit(y, exog).fit(disp=0).params),
        target=5 if len(y) == 1_000_000 else 1,
    )


def test_glm(race):
    X, y = workloads.raw(200_000, 20)
    arguments = y, peers.with_ones(X), sm.families.Binomial()
    race.against(
        "drop-in: GLM(...).fit(), 200,000 x 20, raw",
        lambda: GLM(*arguments).fit().params,
        {"statsmodels": lambda: sm.GLM(*arguments).fit().params},
        reached=peers.near_optimum(X, y, start=GLM(*arguments).fit().params),
        target=5,
    )


def test_mnlogit(race):
    X, y = with_classes(normals(100_000, 20), 5)
    exog = peers.with_ones(X)
    best = MNLogit(y, exog).fit(disp=0)
    race.against(
        "drop-in: MNLogit(...).fit(), 100,000 x 20, 5 classes",
        lambda: MNLogit(y, exog).fit(disp=0).params,
        {"statsmodels": lambda: sm.MNLogit(y, exog).fit(disp=0).params},
        reached=lambda params: (np.abs(params - best.params) < 1e-4 * best.bse).all(),
        target=5,
    )


def tumours():
    X, y = datasets.load_breast_cancer(return_X_y=True)
    return preprocessing.scale(X), y


SEARCHES = {
    "breast cancer, 569 x 30": tumours,
    "50,000 x 50": lambda: workloads.standardised(50_000, 50),
    "10,000 x 30, 5 classes": lambda: with_classes(workloads.standardised(10_000, 30)[0], 5),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("data", SEARCHES)
def test_cross_validation(race, data):
    """The original keeps its defaults, although they stop short of each optimum."""
    X, y = SEARCHES[data]()
    race.against(
        f"drop-in: LogisticRegressionCV, {data}",
        lambda: LogisticRegressionCV().fit(X, y),
        {"scikit-learn's defaults": lambda: linear_model.LogisticRegressionCV().fit(X, y)},
        reached=lambda search: True,
        target=10,
    )


AWKWARD = [
    (normals, (20, 2), 2),
    (normals, (100, 20_000), 2),
    (normals, (2_000, 3_000), 2),
    (normals, (10_000, 20), 100),
    (documents, (10_000, 50_000), 2),
    (documents, (4_000, 20_000), 20),
]


@pytest.mark.parametrize("method", ["fit", "predict_proba"])
@pytest.mark.parametrize(("make", "shape", "n_classes"), AWKWARD, ids=shape_id)
def test_never_slower_than_the_defaults(race, make, shape, n_classes, method):
    """The original stops at its default tolerance, whether or not it has reached the answer."""
    X, y = with_classes(make(*shape), n_classes)
    ours, theirs = (
        partial(getattr(model.fit(X, y), method), *((X, y) if method == "fit" else (X,)))
        for model in (LogisticRegression(), linear_model.LogisticRegression())
    )
    label = f"drop-in: {method}, {shape_label(shape)} {make.__name__}, {n_classes} classes"
    race.within(label, ours, "scikit-learn's defaults", theirs, limit=1)
