"""Fit a small scorecard, and write it to loan.h in the working folder, for score_loan.c."""

from pathlib import Path

import numpy as np

import cylogit as cl

rng = np.random.default_rng(0)
loans = {
    "age": rng.uniform(20, 70, 2000),
    "income": rng.lognormal(10, 0.5, 2000),
    "region": rng.choice(["north", "south", "west"], 2000),
}
log_odds = 9 - np.log(loans["income"]) + (loans["age"] < 30) + (loans["region"] == "west")
loans["late"] = rng.random(2000) < cl.sigmoid(log_odds)

fit = cl.fit_formula("late ~ cut(age, [20, 30, 50, 70]) + np.log(income) + region", loans)
Path("loan.h").write_text(fit.to_c("loan"))
print("In Python:", fit.scorer()({"age": 41, "income": 30_000, "region": "west"}))
