"""Fit a model to a real survey, explain it, score new rows, then time a million rows."""

import time
from pathlib import Path

import numpy as np

import cylogit as cl


def explain_a_survey():
    table = np.genfromtxt(Path(__file__).with_name("election_1996.csv"), delimiter=",", names=True)
    predictors = {name: table[name] for name in table.dtype.names if name != "dole"}

    print(
        "Who expected to vote for Dole over Clinton? (American National Election Studies, 1996)\n"
    )
    fit = cl.fit(predictors, table["dole"])
    print(fit.summary(), end="\n\n")
    print(fit.odds_ratios(per={"age": 10}), end="\n\n")

    voters = {
        "age": [25, 45, 70],
        "education": [5, 3, 4],
        "income": [12, 18, 21],
        "tv_news": [1, 3, 7],
        "conservatism": [2, 4, 6],
    }
    for age, probability in zip(voters["age"], fit.probability(voters), strict=True):
        print(
            f"New voter aged {age}: probability {probability:.3f}, odds {cl.odds(probability):.2f}"
        )


def time_a_million_rows():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((1_000_000, 20))
    truth = cl.Model(np.linspace(-0.5, 0.5, 20), intercept=-1)
    y = rng.random(len(X)) < truth.probability(X)

    start = time.perf_counter()
    fit = cl.fit(X, y)
    fitted = time.perf_counter()
    fit.probability(X)
    scored = time.perf_counter()

    print("\n1,000,000 simulated rows of 20 columns")
    print(
        f"  fitted in {1000 * (fitted - start):.0f} ms, scored in {1000 * (scored - fitted):.1f} ms"
    )
    print(f"  every coefficient within {np.abs(fit.coef - truth.coef).max():.3f} of the truth\n")
    cl.show_config()


if __name__ == "__main__":
    explain_a_survey()
    time_a_million_rows()
