"""Counts the false positives of each kind of scan among rare variants that have no effect."""

import numpy as np

import cylogit as cl

N_ROWS, N_VARIANTS, MOST_CARRIERS = 10_000, 5_000, 200


def main():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((N_ROWS, 2))
    y = rng.random(N_ROWS) < cl.sigmoid(X @ [0.4, 0.3] + cl.logit(0.01) - 0.12)
    counts = np.exp(rng.uniform(0, np.log(MOST_CARRIERS + 1), N_VARIANTS)).astype(int)
    calls = np.zeros((N_VARIANTS, N_ROWS), np.int8)
    for variant, count in zip(calls, counts, strict=True):
        variant[rng.choice(N_ROWS, count, replace=False)] = 1
    fit = cl.fit(X, y)
    for firth in "if_needed", True, False:
        for method in ("lr", "wald") if firth is True else ("lr", "wald", "score"):
            p = cl.scan(fit, calls.T, method=method, firth=firth)["p_value"]
            print(f"{firth=} {method=}: {(p < 0.001).sum()} of {np.isfinite(p).sum()} below 0.001")


if __name__ == "__main__":
    main()
