"""Pickles written by a release open in every later one, and give the answers they gave then."""

import json
import pickle
from pathlib import Path

import pandas as pd
import pytest
from numpy.testing import assert_allclose

FILES = Path(__file__).parents[1] / "model_files"
ROWS = json.loads((FILES / "1.json").read_text())["rows"]
NUMBERS = pd.DataFrame(ROWS)[["x", "z"]]
ANSWERS = json.loads((FILES / "pickles-0.1.0.json").read_text())

# For each kind of object, how to ask for each of the answers kept beside it.
QUESTIONS = {
    "model": {
        "probability": lambda model: model.probability(ROWS, offset=0),
        "deviance": lambda fit: fit.deviance,
        "conf_int": lambda fit: fit.conf_int()[~fit.aliased],
    },
    "scorer": {
        "probability": lambda score: [
            score({name: values[i] for name, values in ROWS.items()}) for i in range(4)
        ],
    },
    "estimator": {
        "probability": lambda estimator: estimator.predict_proba(NUMBERS),
        "std_errors": lambda estimator: estimator.fit_.std_errors,
    },
    "statsmodels": {
        "probability": lambda results: results.predict(NUMBERS.to_numpy()),
        "bse": lambda results: results.bse,
    },
    "path": {"coef": lambda path: path.coef, "penalties": lambda path: path.penalties},
    "table": {"odds_ratio": lambda table: table["odds_ratio"]},
}


@pytest.mark.filterwarnings("ignore:Trying to unpickle estimator")
@pytest.mark.parametrize("name", ANSWERS)
def test_a_released_pickle_gives_its_answers_and_pickles_again(name):
    opened = pickle.loads((FILES / "pickles-0.1.0" / f"{name}.pickle").read_bytes())
    questions = QUESTIONS[name.partition("-")[0]]
    for restored in (opened, pickle.loads(pickle.dumps(opened))):
        for question, answer in ANSWERS[name].items():
            assert_allclose(questions[question](restored), answer, rtol=1e-12)
