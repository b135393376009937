"""The ways out of a fitted estimator: `model_`, `to_sklearn()` and pickle."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.exceptions import NotFittedError

import cylogit as cl
from cylogit.sklearn import LogisticRegression, LogisticRegressionCV
from support.drop_ins import draw

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")
KINDS = {
    "ridge": (LogisticRegression, {}, 2),
    "unpenalised": (LogisticRegression, {"C": np.inf}, 2),
    "classes": (LogisticRegression, {}, 3),
    "searched": (LogisticRegressionCV, {"Cs": 2}, 3),
}


@pytest.fixture(params=KINDS)
def fitted(request, rng):
    estimator, options, n_classes = KINDS[request.param]
    X, y = draw(rng, n_classes)
    table = pd.DataFrame(X, columns=list("abcd"))
    return estimator(**options).fit(table, np.take(["p", "q", "r"], y)), table


def test_the_model_scores_by_name_and_saves(fitted, tmp_path):
    estimator, table = fitted
    estimator.model_.save(tmp_path / "model.json")
    model, expected = cl.load(tmp_path / "model.json"), estimator.predict_proba(table)
    expected = expected[:, 1] if expected.shape[1] == 2 else expected
    assert_allclose(model.probability(table[list("dcba")]), expected, rtol=1e-12)
    assert_allclose(model.scorer()(table.iloc[0].to_dict()), expected[0], rtol=1e-12)
    assert_array_equal(model.classify(table), estimator.predict(table))


def test_pickles_name_only_public_classes(fitted):
    estimator, table = fitted
    data = pickle.dumps(estimator, protocol=0).decode("latin-1").splitlines()
    assert {line[line.index("cylogit") :] for line in data if "ccylogit" in line} <= {
        "cylogit",
        "cylogit.sklearn",
    }
    assert_array_equal(pickle.loads(pickle.dumps(estimator)).coef_, estimator.coef_)
    assert b"cylogit" not in pickle.dumps(estimator.to_sklearn())
    assert_allclose(estimator.to_sklearn().predict_proba(table), estimator.predict_proba(table))


@pytest.mark.slow
def test_skl2onnx_converts_the_plain_estimator(fitted):
    runtime, skl2onnx = pytest.importorskip("onnxruntime"), pytest.importorskip("skl2onnx")
    estimator, table = fitted
    rows = table.to_numpy(np.float32)
    graph = skl2onnx.to_onnx(estimator.to_sklearn(), rows[:1], options={"zipmap": False})
    _, probabilities = runtime.InferenceSession(graph.SerializeToString()).run(None, {"X": rows})
    assert_allclose(probabilities, estimator.predict_proba(table), atol=1e-6)


@pytest.mark.slow
def test_skops_trusts_the_plain_estimator(fitted):
    skops = pytest.importorskip("skops.io")
    estimator, table = fitted
    loaded = skops.loads(skops.dumps(estimator.to_sklearn()))
    assert type(loaded) in (linear_model.LogisticRegression, linear_model.LogisticRegressionCV)
    assert loaded.get_params() == estimator.get_params()
    assert_allclose(loaded.predict_proba(table), estimator.predict_proba(table))


def test_there_is_no_way_out_before_a_fit():
    assert not hasattr(LogisticRegression(), "model_")
    with pytest.raises(NotFittedError):
        LogisticRegression().to_sklearn()
