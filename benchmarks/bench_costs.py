"""cylogit against itself: memory, rows, threads, layouts, kernel sets and awkward shapes."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import cylogit as cl
import workloads
from cylogit import _core
from harness import Row, best_time
from workloads import shape_id, shape_label

LARGE = (1_000_000, 20)
LAYOUTS = ["column-major", "float32", "weighted", "pandas", "polars"]


def arranged(layout):
    """(X, y, options) of the large raw workload in this layout."""
    X, y = workloads.raw(*LARGE)
    if layout == "weighted":
        return X, y, {"weights": 1.0 + np.arange(len(y)) % 3}
    if layout in ("pandas", "polars"):
        return workloads.as_table(X, pytest.importorskip(layout)), y, {}
    dtype = np.float32 if layout == "float32" else np.float64
    return np.asarray(X, dtype, order="F" if layout == "column-major" else "C"), y, {}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def extra_memory(call):
    """How far the call raises the peak resident memory, in bytes."""

    def peak():
        return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = peak()
    call()
    return peak() - before


def memory_of_fit(layout):
    X, y, options = arranged(layout)
    cl.fit(X[:2000], y[:2000])
    return extra_memory(lambda: cl.fit(X, y, **options))


def memory_of_scoring():
    X, y, _ = arranged("row-major")
    model = cl.fit(X[:2000], y[:2000])
    return extra_memory(lambda: model.probability(X))


def time_of_fit(shape):
    X, y = workloads.raw(*shape)
    return best_time(lambda: cl.fit(X, y))


@pytest.fixture
def fresh_pages(monkeypatch):
    """Keep a new process from hiding its allocations in memory that it freed earlier."""
    if not Path("/proc/self/clear_refs").exists():
        pytest.skip("needs Linux's peak memory counter")
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")


@pytest.mark.usefixtures("fresh_pages")
@pytest.mark.parametrize("layout", ["row-major", *LAYOUTS])
def test_memory_of_fit(race, layout):
    label, used = f"memory of fit, 1,000,000 x 20, {layout}", in_new_process(memory_of_fit, layout)
    race.record(Row(label, used, "16 bytes a row", 16 * LARGE[0], limit=1, unit="B"))


@pytest.mark.usefixtures("fresh_pages")
def test_memory_of_scoring(race):
    label, used = "memory of probability, 1,000,000 x 20", in_new_process(memory_of_scoring)
    race.record(Row(label, used, "its output", 8 * LARGE[0], limit=1.1, unit="B"))


def test_ten_times_the_rows(race):
    X, y = workloads.tidy(10_000_000, 10)
    race.within(
        "fit, 10,000,000 x 10, tidy",
        lambda: cl.fit(X, y),
        "a tenth of the rows",
        lambda: cl.fit(X[:1_000_000], y[:1_000_000]),
        limit=11,
    )


@pytest.mark.parametrize("shape", [LARGE, (200_000, 100), (20_000, 500)], ids=shape_id)
def test_two_threads(race, shape):
    X, y = workloads.raw(*shape)
    alone = cl.fit(X, y, threads=1).params
    race.against(
        f"fit on two threads, {shape_label(shape)}",
        lambda: cl.fit(X, y, threads=2),
        {"one thread": lambda: cl.fit(X, y, threads=1)},
        reached=lambda fit: np.array_equal(fit.params, alone),
        target=1.8,
    )


@pytest.mark.parametrize("shape", [(200, 5), (2_000, 10), (5_000, 20)], ids=shape_id)
def test_threads_on_small_input(race, shape):
    X, y = workloads.raw(*shape)
    race.within(
        f"fit on all threads, {shape_label(shape)}",
        lambda: cl.fit(X, y),
        "one thread",
        lambda: cl.fit(X, y, threads=1),
        limit=1.05,  # Timing noise.
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout(race, layout):
    X, y, options = arranged(layout)
    race.within(
        f"fit, 1,000,000 x 20, {layout}",
        lambda: cl.fit(X, y, **options),
        "row-major float64",
        lambda: cl.fit(*workloads.raw(*LARGE)),
        limit=1.25,
    )


def test_crowded_cores(race):
    """After a threaded product, BLAS's workers spin, and a second thread of ours finds no core."""
    X, y = workloads.raw(5_000, 20)
    square = np.ones((300, 300))

    def fits():
        square @ square
        return [cl.fit(X, y) for _ in range(100)]

    race.within(
        "100 fits of 5,000 x 20, beside BLAS's spinning threads",
        fits,
        "one thread, alone",
        lambda: [cl.fit(X, y, threads=1) for _ in range(100)],
        limit=2,
    )


@pytest.mark.parametrize("shape", [LARGE, (200_000, 100), (20_000, 500)], ids=shape_id)
def test_avx2(race, monkeypatch, shape):
    if "avx512" not in _core.kernel_sets():
        pytest.skip("needs AVX-512")
    times = {}
    for kernels in ("avx2", "avx512"):
        monkeypatch.setenv("CYLOGIT_ISA", kernels)
        times[kernels] = in_new_process(time_of_fit, shape)
    label = f"fit with AVX2, {shape_label(shape)}"
    race.record(Row(label, times["avx2"], "AVX-512", times["avx512"], limit=1.7))


@pytest.mark.parametrize(
    ("shape", "round_shape"),
    [
        ((1_000_003, 1), (1_000_000, 4)),
        ((1_000_003, 3), (1_000_000, 4)),
        ((1_000_003, 7), (1_000_000, 8)),
        ((300_007, 33), (300_000, 32)),
        ((50_021, 129), (50_000, 128)),
        ((1_025, 9), (1_024, 8)),
    ],
    ids=shape_id,
)
def test_awkward_shape(race, shape, round_shape):
    awkward, even = workloads.raw(*shape), workloads.raw(*round_shape)
    race.within(
        f"fit, {shape_label(shape)}, raw",
        lambda: cl.fit(*awkward),
        shape_label(round_shape),
        lambda: cl.fit(*even),
        limit=1.3,
    )
