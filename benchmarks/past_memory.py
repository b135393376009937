"""Fit a generated stream that is larger than memory, and report the peak and each pass's time.

    python benchmarks/past_memory.py [GIGABYTES]

The default is 1.25 times this machine's memory. It takes minutes, so `make bench` leaves it out.
"""

import os
import resource
import sys
import time

import numpy as np

import cylogit as cl

WIDTH = 20
BATCH_ROWS = 100_000
INTERCEPT, COEF = -1.0, np.linspace(-0.4, 0.4, WIDTH)


def main():
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    size = float(sys.argv[1]) * 1e9 if len(sys.argv) > 1 else 1.25 * memory
    n_batches = int(np.ceil(size / (8 * WIDTH * BATCH_ROWS)))
    # Drawing every value would take longer than the fit, so X is a window on a pool of them.
    pool = np.random.default_rng(0).standard_normal(2 * WIDTH * BATCH_ROWS)
    passes = []

    def source():
        rng, started, generating = np.random.default_rng(1), time.perf_counter(), 0.0
        for _ in range(n_batches):
            before = time.perf_counter()
            X = pool[rng.integers(len(pool) // 2) :][: len(pool) // 2].reshape(-1, WIDTH).copy()
            y = rng.random(BATCH_ROWS) < cl.Model(COEF, INTERCEPT).probability(X, threads=1)
            generating += time.perf_counter() - before
            yield X, y
        passes.append(time.perf_counter() - started)
        print(f"pass {len(passes)}: {passes[-1]:.1f} s, {generating:.1f} s of it in the source")

    fit = cl.fit_batches(source)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    peak *= 1 if sys.platform == "darwin" else 1024
    worst = np.max(abs(fit.params - np.r_[INTERCEPT, COEF]) / fit.std_errors)
    print(f"{fit.n_obs:,} x {WIDTH}: {8e-9 * WIDTH * fit.n_obs:.1f} GB")
    print(f"peak memory {peak / 1e6:.0f} MB of the machine's {memory / 1e9:.1f} GB")
    print(f"the estimate furthest from the truth is {worst:.1f} standard errors off")


if __name__ == "__main__":
    main()
