"""`cylogit export` writes what the library's exports give."""

import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cylogit as cl
from support.shell import refuse, succeed

GROUPS = {"g": list("aaabbb"), "y": [0, 0, 1, 0, 1, 1]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cl.fit_formula("y ~ g", GROUPS).save("m.json")


def select(sql, level):
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute(f"SELECT {sql} FROM (SELECT ? AS g)", [level]).fetchone()


def test_sql_scores_in_a_database():
    export = ["export", "m.json", "--to", "sql", "--dialect", "sqlite"]
    assert_allclose(select(succeed(*export), "b"), [2 / 3])
    assert select(succeed(*export), "new") == (None,)
    assert_allclose(select(succeed(*export, "--unknown", "zero"), "new"), [1 / 3])
    classes = {"g": list("aaaabbb"), "y": list("pqrrpqr")}
    cl.fit_formula("y ~ g", classes, family="multinomial").save("m.json")
    assert_allclose(select(succeed(*export), "a"), [0.25, 0.25, 0.5])


def test_a_header_is_written_whole_and_never_over_the_model():
    succeed("export", "m.json", "--to", "c", "--name", "loan", "-o", "loan.h")
    assert Path("loan.h").read_text() == cl.load("m.json").to_c("loan")
    assert "overwrite" in refuse("export", "m.json", "--to", "c", "-o", "m.json")
    refuse("export", "m.json", "--to", "c", "--name", "not a name", "-o", "loan.h")
    assert "loan_probability" in Path("loan.h").read_text()


def test_a_graph_scores_in_onnxruntime():
    onnxruntime = pytest.importorskip("onnxruntime")
    succeed("export", "m.json", "--to", "onnx", "-o", "m.onnx")
    scores = onnxruntime.InferenceSession("m.onnx").run(
        ["probability"], {"g": np.array(["a", "b"])}
    )
    assert_allclose(scores[0], [1 / 3, 2 / 3])
