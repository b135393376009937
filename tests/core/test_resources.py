"""Running out of memory, and not leaking it. Each test has a process of its own to measure."""

import os
import subprocess
import sys

import pytest

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
    pytest.mark.skipif(
        "asan" in os.environ.get("LD_PRELOAD", ""),
        reason="AddressSanitizer reserves terabytes, and holds on to freed memory",
    ),
]

PREAMBLE = """
import resource
import numpy as np
import cylogit as cl

def size():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[0]) * resource.getpagesize()

def anonymous():
    with open("/proc/self/statm") as file:
        _, resident, mapped = map(int, file.read().split()[:3])
    return (resident - mapped) * resource.getpagesize()

rng = np.random.default_rng(0)
x, y = np.repeat([0.0, 1.0], 4), np.array([1, 0, 0, 0, 1, 1, 1, 0])  # An odds ratio of 9.
"""

STARVED = """
from scipy.sparse import csr_array

X, events = rng.standard_normal((3000, 300)), rng.random(3000) < 0.5
hashed = csr_array((np.ones(3000), (np.arange(3000), np.arange(3000) * 300)))
model, many = cl.Model([1.0]), np.broadcast_to(0.5, (1_000_000, 1))
jobs = [
    lambda: cl.fit(X, events).std_errors,
    lambda: cl.fit(X, events, l1=20).coef,
    lambda: cl.fit(hashed, events, l2=1).coef,
    lambda: model.probability(many),
]
_, unlimited = resource.getrlimit(resource.RLIMIT_AS)
for job in jobs:
    expected, failures = job(), 0
    # As the allowance grows, ever later allocations are the first to fail.
    for allowance in np.geomspace(2**17, 2**28, 34).astype(int).tolist():
        resource.setrlimit(resource.RLIMIT_AS, (size() + allowance, unlimited))
        try:
            result = job()
            break
        except MemoryError:
            failures += 1
        finally:
            resource.setrlimit(resource.RLIMIT_AS, (unlimited, unlimited))
        assert abs(cl.fit(x, y).coef[0] - np.log(9)) < 1e-12
    print(failures, np.array_equal(result, expected))
"""

REPEATED = """
model = cl.fit({"x": x, "group": ["a", "b"] * 4}, y, l2=1).model
score, plain = model.scorer(), cl.Model([1.0, 2.0])
plain_score = plain.scorer()

def work(n):
    for i in range(n):
        cl.fit(x.copy(), y.copy(), l1=0.1 * (i % 20 == 1), firth=i % 20 == 2)
    for i in range(2 * n):
        score({"x": i / 2, "group": "a"})
        score([i / 2, "b"])
        plain_score(np.ones(2))
        plain_score((i / 2, 1), offset=i / 2)
        plain.probability(np.ones(2))

work(2_000)
before = anonymous()
work(100_000)
print(anonymous() - before)
"""


def run(script, **environment):
    result = subprocess.run(
        [sys.executable, "-c", PREAMBLE + script],
        env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_failed_allocation_is_a_memory_error_and_does_no_harm():
    # A fixed threshold keeps glibc from serving large blocks out of memory that it already has.
    words = run(STARVED, MALLOC_MMAP_THRESHOLD_="65536")
    assert all(int(failures) > 0 for failures in words[::2])
    assert words[1::2] == ["True"] * 4


def test_many_fits_and_scorings_do_not_grow_the_process():
    # The smallest object, leaked by each fit, would come to 1.6 MB.
    assert int(*run(REPEATED)) < 400_000
