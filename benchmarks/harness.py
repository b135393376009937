"""Timing of contestants, and the rows of the final table.

A benchmark takes the `race` fixture and calls one of its methods, once:

    race.against(label, ours, peers, reached=check, target=5)   # at least 5x the fastest peer
    race.within(label, ours, "what", baseline, limit=1.25)      # at most 1.25x a baseline's time
    race.record(Row(...))                                       # anything measured another way

pytest-benchmark times cylogit, so its options for saving and comparing runs follow our own times.
"""

import signal
import time
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

Call = Callable[[], Any]

PAUSE = 0.2  # Idle BLAS and OpenMP workers spin for about half this long.
SECONDS_PER_CONTESTANT = 0.7
HOPELESS = 2.0  # A peer this many times slower than the best so far is not worth repeating.
WARM_UP_ALLOWANCE = 1.0


@dataclass
class Row:
    """A line of the table. Its ratio is other/ours for a `target`, and ours/other for a `limit`."""

    label: str
    ours: float
    other_name: str = ""
    other: float | None = None
    target: float | None = None
    limit: float | None = None
    unit: str = "s"
    remarks: Sequence[str] = ()

    @property
    def ratio(self) -> float | None:
        if self.other is None:
            return None
        return self.other / self.ours if self.limit is None else self.ours / self.other


def with_roomy_stack(function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a function's callees room on Python's stack of frames.

    CPython grows that stack in chunks of 16 kB. A call that straddles the end of one maps and frees
    a chunk each time, which can quadruple a time of microseconds. Whether it does is an accident
    of pytest's depth. A frame of just over 512 kB gets a chunk of 1 MB.
    """
    function.__code__ = function.__code__.replace(co_stacksize=66_000)
    return function


class Race:
    """Times cylogit and its rivals on one piece of work."""

    def __init__(self, benchmark: Any, rows: list[Row], with_peers: bool) -> None:
        self._benchmark = benchmark
        self._rows = rows
        self._with_peers = with_peers

    def against(
        self,
        label: str,
        ours: Call,
        peers: Mapping[str, Call | Sequence[Call]],
        *,
        reached: Callable[[Any], bool],
        target: float | None = None,
        ours_reached: Callable[[Any], bool] | None = None,
    ) -> None:
        """Compare with the fastest peer whose result passes `reached`.

        A peer is a call, or a list of calls from its loosest tolerance to its tightest, of which
        the first to reach the answer counts. Put the likely winner first: the others are stopped
        once they are far behind it. `ours_reached` checks our result if it has another form.
        """
        assert (ours_reached or reached)(ours()), "cylogit missed the answer"
        row = Row(label, self._time(ours), target=target)
        remarks = []
        for name, settings in peers.items() if self._with_peers else ():
            ladder = [settings] if callable(settings) else settings
            outcome = _time_peer(ladder, reached, row.other)
            if isinstance(outcome, str):
                remarks.append(f"{name} {outcome}")
                continue
            remarks.append(f"{name} {quantity(outcome)}")
            if row.other is None or outcome < row.other:
                row.other_name, row.other = name, outcome
        row.remarks = remarks
        self.record(row)

    def within(
        self, label: str, ours: Call, baseline_name: str, baseline: Call, *, limit: float | None
    ) -> None:
        """Compare with a baseline whose time we may exceed by the factor `limit`."""
        self.record(Row(label, self._time(ours), baseline_name, best_time(baseline), limit=limit))

    def record(self, row: Row) -> None:
        """Add a row to the table."""
        self._benchmark.extra_info.update(vars(row))
        self._rows.append(row)

    @with_roomy_stack
    def _time(self, call: Call) -> float:
        time.sleep(PAUSE)
        self._benchmark(call)
        return self._benchmark.stats.stats.min


@with_roomy_stack
def best_time(call: Call) -> float:
    """The least time of a call, over at least three rounds."""
    time.sleep(PAUSE)
    timer = timeit.Timer(call)
    best = timer.timeit(1)
    calls_per_round = max(1, int(1e-3 / best))
    stop = time.perf_counter() + SECONDS_PER_CONTESTANT
    rounds = 1
    while rounds < 3 or time.perf_counter() < stop:
        best = min(best, timer.timeit(calls_per_round) / calls_per_round)
        rounds += 1
    return best


def _time_peer(
    ladder: Sequence[Call], reached: Callable[[Any], bool], best: float | None
) -> float | str:
    """The peer's time at the first setting that reaches the answer, or why it has none."""
    patience = 0 if best is None else HOPELESS * best + WARM_UP_ALLOWANCE
    for call in ladder:
        time.sleep(PAUSE)
        start = time.perf_counter()
        try:
            with _stop_after(patience):
                result = call()
        except _TooSlow:
            return f"stopped after {quantity(patience)}"
        elapsed = time.perf_counter() - start
        if reached(result):
            return elapsed if elapsed > 10 else best_time(call)
    return "missed the answer"


class _TooSlow(BaseException):
    """Not an Exception, so that a peer's own handlers let it through."""


@contextmanager
def _stop_after(seconds: float) -> Iterator[None]:
    """Interrupt the block when it next runs Python after this long; 0 means never."""

    def interrupt(*_: object) -> None:
        raise _TooSlow

    previous = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def quantity(value: float, unit: str = "s") -> str:
    """Seconds or bytes ("B") to three digits, with a prefix."""
    prefixes = {"G": 1e9, "M": 1e6, "k": 1e3} if unit == "B" else {}
    prefixes |= {"": 1} if unit == "B" else {"": 1, "m": 1e-3, "µ": 1e-6, "n": 1e-9}
    prefix = next((name for name, size in prefixes.items() if value >= 0.9995 * size), "")
    return f"{value / prefixes[prefix]:.3g} {prefix}{unit}"


def format_table(rows: Sequence[Row]) -> list[str]:
    """The rows as the lines of a Markdown table."""
    cells = [("Work", "cylogit", "Against", "Its figure", "Ratio", "Target", "Met")]
    for row in rows:
        ratio, goal, met = row.ratio, "", None
        if row.target is not None:
            goal, met = f"{row.target:g}x", ratio and ratio >= row.target
        elif row.limit is not None:
            goal, met = f"within {row.limit:g}x", None if ratio is None else ratio <= row.limit
        cells.append(
            (
                row.label,
                quantity(row.ours, row.unit),
                row.other_name,
                "" if row.other is None else quantity(row.other, row.unit),
                "" if ratio is None else f"{ratio:.{2 if ratio < 10 else 1}f}x",
                goal,
                {None: "", True: "yes", False: "NO"}[met],
            )
        )
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, tuple("-" * width for width in widths))
    return ["| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in cells]
