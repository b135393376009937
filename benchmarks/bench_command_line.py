"""`cylogit score` as a whole process, against DuckDB copying the same file."""

import os
import subprocess
import sys

import duckdb
import numpy as np
import pytest

import cylogit as cl
from harness import Row

NAMES = [f"x{j}" for j in range(8)]
COPY = """
import duckdb
duckdb.sql("SET enable_progress_bar = false")
duckdb.sql("COPY (SELECT *, x0 AS probability FROM 'rows.parquet') TO 'out.parquet'")
"""
SCORE = ["-m", "cylogit", "score", "model.json", "rows.parquet", "-o"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.path.dirname(os.path.dirname(cl.__file__)))
    monkeypatch.chdir(tmp_path)
    cl.Model(np.linspace(-1, 1, len(NAMES)), 0.5, NAMES).save("model.json")
    yield
    for path in tmp_path.iterdir():
        path.unlink()


def write_rows(n_rows):
    """An id, a text column, and predictors of which half are continuous and half are counts."""
    values = ["random()", "(random() * 50)::INTEGER"]
    columns = ", ".join(f"{values[j % 2]} AS {name}" for j, name in enumerate(NAMES))
    rows = f"SELECT range AS id, 'shop ' || range % 97 AS shop, {columns} FROM range({n_rows})"
    duckdb.sql(f"COPY ({rows}) TO 'rows.parquet'")


def run(*arguments):
    subprocess.run([sys.executable, *arguments], check=True)


def peak_memory(*arguments):
    """In bytes. A small process in between keeps this one's own peak out of the figure."""
    code = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = subprocess.check_output([sys.executable, "-c", code, sys.executable, *arguments])
    return int(peak) * (1 if sys.platform == "darwin" else 1024)


def test_score_parquet_to_parquet(race):
    write_rows(20_000_000)
    race.within(
        "`cylogit score`, Parquet, 20,000,000 x 10",
        lambda: run(*SCORE, "out.parquet"),
        "DuckDB's copy",
        lambda: run("-c", COPY),
        limit=1.25,
    )


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_score_memory_is_independent_of_rows(race, kind):
    peaks = []
    for n_rows in (20_000_000, 2_000_000):
        write_rows(n_rows)
        peaks.append(peak_memory(*SCORE, f"out.{kind}"))
    label = f"`cylogit score` to .{kind}, peak memory, 20,000,000 rows"
    race.record(Row(label, peaks[0], "2,000,000 rows", peaks[1], limit=1.1, unit="B"))
