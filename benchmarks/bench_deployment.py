"""A model inside an application: one row, small batches, and the time to start."""

import subprocess
import sys
import timeit

import numpy as np
import pytest
from scipy.special import expit

import cylogit as cl
import workloads
from harness import Row

REPEATS = 1000


@pytest.fixture(scope="module")
def plain():
    X, y = workloads.raw(5000, 20)
    fit = cl.fit(X, y)
    return cl.Model(fit.coef, fit.intercept, [f"field_{j}" for j in range(20)]), X


def race_statements(benchmark, race, label, ours, peer_name, peer, target, **names):
    """Time two statements in turn. Wrapping each in a function would add half to ours."""
    assert np.allclose(eval(ours, names), eval(peer, names), rtol=1e-10, atol=0)
    timers = [timeit.Timer(statement, globals=names) for statement in (ours, peer)]
    times = []
    benchmark(lambda: times.append([timer.timeit(REPEATS) / REPEATS for timer in timers]))
    best = np.min(times, axis=0).tolist()
    race.record(Row(label, best[0], peer_name, best[1], target=target))


def test_scorer_array(benchmark, race, plain):
    @pytest.importorskip("numba").njit
    def by_hand(x, w, b):
        for j in range(len(x)):
            b += x[j] * w[j]
        return 1 / (1 + np.exp(-b))

    model, X = plain
    names = {"score": model.scorer(), "x": X[0], "w": model.coef.copy(), "b": model.intercept}
    label = "scorer, one array row of 20"
    race_statements(
        benchmark, race, label, "score(x)", "Numba", "by_hand(x, w, b)", 4, by_hand=by_hand, **names
    )


@pytest.mark.parametrize("kind", ["list", "dict"])
def test_scorer_objects(benchmark, race, plain, kind):
    model, X = plain
    row = X[0].tolist()
    if kind == "dict":  # Fresh keys, as a parsed request has.
        row = {f"field_{j}": value for j, value in enumerate(row)}
    names = {"score": model.scorer(), "row": row, "x": X[0], "w": model.coef, "b": model.intercept}
    label, peer = f"scorer, one {kind} of 20", "expit(x @ w + b)"
    race_statements(benchmark, race, label, "score(row)", peer, peer, 1, expit=expit, **names)


def test_scorer_formula(race):
    rng = np.random.default_rng(0)
    table = {"age": rng.uniform(18, 90, 2000), "income": rng.lognormal(10, 1, 2000)}
    table |= {"town": rng.choice(list("abcdefgh"), 2000), "y": rng.integers(0, 2, 2000)}
    model = cl.fit_formula("y ~ bs(age, df=5) + np.log(income) * town", table)
    score, row = model.scorer(), {"age": 40, "income": 25_000.0, "town": "c"}
    race.against(
        "scorer, a dict with a spline, a factor and an interaction",
        lambda: score(row),
        {},
        reached=lambda result: np.isclose(result, model.probability(row)[0], rtol=1e-10),
    )


@pytest.mark.parametrize("n_rows", [1, 10, 100, 1000])
def test_small_batches(benchmark, race, plain, n_rows):
    model, X = plain
    names = {"model": model, "X": X[:n_rows], "w": model.coef, "b": model.intercept, "expit": expit}
    label, peer = f"probability, {n_rows:,} x 20", "expit(X @ w + b)"
    race_statements(benchmark, race, label, "model.probability(X)", peer, peer, 1, **names)


def test_start_up(benchmark, race, plain, tmp_path, monkeypatch):
    # Both sides get cached bytecode, as installed packages have.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    plain[0].save(tmp_path / "model.json")
    ours = "import numpy, cylogit; cylogit.load('model.json').probability(numpy.ones((1, 20)))"

    def seconds(code):
        script = f"from time import perf_counter as now; t = now(); {code}; print(now() - t)"
        return float(subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path))

    times = []
    benchmark.pedantic(lambda: times.append([seconds(ours), seconds("import numpy")]), rounds=15)
    best = np.min(times, axis=0).tolist()
    race.record(Row("import, load and score", best[0], "import numpy", best[1], limit=1.3))
