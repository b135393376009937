"""Many fits in one call. The row for R's rms needs an `Rscript` on the path that has it."""

import shutil
import subprocess

import numpy as np
import pytest

import cylogit as cl
import peers
import workloads
from harness import Row, best_time

N_GROUPS, N_ROWS = 10_000, 200

RMS = """
suppressMessages(library(rms))
rows <- read.csv(commandArgs(TRUE)[1], header = FALSE)
fit <- lrm(V1 ~ ., rows, x = TRUE, y = TRUE)
seconds <- system.time(found <- validate(fit, B = 1000))[["elapsed"]]
cat(seconds, (found["Dxy", 5] + 1) / 2, found[c("B", "Slope"), 5])
"""


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_groups(race, order):
    """The loop is given its column of ones, but has to find each group's rows as we do."""
    import fastlr

    X, y = workloads.raw(N_GROUPS * N_ROWS, 5)
    by, design = np.arange(len(y)) // N_ROWS, peers.with_ones(X)
    if order == "shuffled":
        by = np.random.default_rng(0).permutation(by)

    def loop(tol):
        rows = np.argsort(by.astype(np.int16), kind="stable") if order == "shuffled" else None
        columns, outcome = (design, y) if rows is None else (design.take(rows, axis=0), y[rows])
        groups = zip(
            columns.reshape(N_GROUPS, N_ROWS, -1), outcome.reshape(-1, N_ROWS), strict=True
        )
        return [fastlr.fastlr(*group, tol=tol).coefficients for group in groups]

    checks = {
        g: peers.near_optimum(X[by == g], y[by == g], cl.fit(X[by == g], y[by == g]).params)
        for g in range(0, N_GROUPS, 500)
    }

    def reached(params):
        params = np.reshape(params, (N_GROUPS, -1))
        return all(is_near(params[g]) for g, is_near in checks.items())

    race.against(
        f"fit_groups, 10,000 groups of 200 x 5, {order}",
        lambda: cl.fit_groups(X, y, by=by),
        {"fastlr in a loop": [lambda tol=tol: loop(tol) for tol in (1e-2, *peers.TOLERANCES)]},
        reached=reached,
        ours_reached=lambda fits: reached(fits.table()["estimate"]),
        target=6,
    )


def test_validate(race, tmp_path, pytestconfig):
    X, y = workloads.raw(2000, 10)
    fit = cl.fit(X, y)
    row = Row("validate, 1,000 resamples of 2,000 x 10", best_time(lambda: fit.validate(1000)))
    row.target = 40
    if shutil.which("Rscript") and not pytestconfig.getoption("no_peers"):
        np.savetxt(tmp_path / "rows.csv", np.column_stack([y, X]), delimiter=",")
        (tmp_path / "validate.R").write_text(RMS)
        command = ["Rscript", "validate.R", "rows.csv"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
        row.other, *corrected = map(float, result.stdout.split()[-4:])
        row.other_name = "R's rms"
        assert np.allclose(fit.validate(1000)["corrected"], corrected, rtol=0.015)
    race.record(row)


def test_small_fit_with_weights(race):
    import fastlr

    X, y = workloads.raw(200, 5)
    design, weights = peers.with_ones(X), np.random.default_rng(0).uniform(0.5, 2, len(y))
    params = cl.fit(X, y, weights=weights).params
    gradient = (weights * (y - cl.sigmoid(design @ params))) @ design
    race.against(
        "fit, 200 x 5, with weights",
        lambda: cl.fit(X, y, weights=weights),
        {"fastlr, which has no weights": lambda: fastlr.fastlr(design, y, tol=1e-2).coefficients},
        reached=lambda found: peers.near_optimum(X, y, cl.fit(X, y).params)(np.ravel(found)),
        ours_reached=lambda _: (np.abs(gradient) < 1e-8 * np.abs(design).sum(axis=0)).all(),
        target=2,
    )
