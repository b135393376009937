"""Ordinal and conditional fits. The peers need an `Rscript` on the path, with rms and survival."""

import shutil
import subprocess

import numpy as np
import pytest

import cylogit as cl
import workloads
from harness import Row, best_time

# It prints the least of three times, then the coefficients and their standard errors.
SCRIPT = """
suppressMessages(library({package}))
rows <- matrix(readBin("rows.bin", "double", {size}), {n_rows}, byrow = TRUE)
y <- rows[, 1]; set <- rows[, 2]; X <- rows[, -(1:2)]
seconds <- Inf
for (round in 1:3) seconds <- min(seconds, system.time(fit <- {call})[["elapsed"]])
cat(format(c(seconds, tail(coef(fit), ncol(X)), tail(sqrt(diag(vcov(fit))), ncol(X))), digits = 15))
"""


@pytest.fixture
def against_r(race, tmp_path, pytestconfig):
    def run(label, target, package, call, X, y, **options):
        row = Row(label, best_time(lambda: cl.fit(X, y, **options).std_errors), target=target)
        if shutil.which("Rscript") and not pytestconfig.getoption("no_peers"):
            rows = np.column_stack([y, options.get("strata", y), X])
            rows.tofile(tmp_path / "rows.bin")
            script = SCRIPT.format(package=package, call=call, size=rows.size, n_rows=len(rows))
            (tmp_path / "fit.R").write_text(script)
            command = {"args": ["Rscript", "fit.R"], "cwd": tmp_path, "text": True}
            seconds, *found = map(float, subprocess.check_output(**command).split())
            row.other, row.other_name = seconds, f"R's {package}"
            fit, (coef, errors) = cl.fit(X, y, **options), np.reshape(found, (2, -1))
            assert (abs(fit.coef - coef) < 1e-3 * errors).all()
            assert np.allclose(fit.std_errors[-len(errors) :], errors, rtol=1e-4, atol=0)
        race.record(row)

    return run


def test_ordinal(against_r):
    X, _ = workloads.tidy(100_000, 20)
    rng = np.random.default_rng(0)
    y = np.digitize(X @ rng.normal(0, 0.2, 20) + rng.logistic(size=len(X)), [-1.5, -0.5, 0.5, 1.5])
    label = "ordinal with errors, 100,000 x 20, 5 classes"
    against_r(label, 20, "rms", "lrm.fit(X, y, compstats = FALSE)", X, y, family="ordinal")


def test_conditional(against_r):
    X, _ = workloads.tidy(200_000, 5)
    rng = np.random.default_rng(0)
    strata = rng.permutation(len(X)) // 20
    log_odds = X @ rng.normal(0, 0.5, 5) + rng.normal(-0.5, 1, 10_000)[strata]
    y = rng.random(len(X)) < cl.sigmoid(log_odds)
    label = "conditional with errors, 10,000 unsorted strata of 20, 5 columns"
    against_r(label, 30, "survival", "clogit(y ~ X + strata(set))", X, y, strata=strata)
