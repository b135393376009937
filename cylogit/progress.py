"""A one-line progress bar for long jobs."""

from __future__ import annotations

import sys
from time import monotonic

QUIET_SECONDS = 2.0
REDRAW_SECONDS = 0.1
WIDTH = 24


class Progress:
    """Draws on standard error, and erases itself at the end of a `with` block.

    With show=None it appears only on a terminal or in a notebook, once the job has run for two
    seconds. Without a `total`, a marker moves to and fro.
    """

    def __init__(self, label: str, show: bool | None, total: float | None = None) -> None:
        self.label = label
        self.total = total
        self.done = 0.0
        self._show = show
        self._started = monotonic()
        self._next_draw = self._started + (0 if show else QUIET_SECONDS)
        self._drawn = 0

    def __enter__(self) -> Progress:
        self.advance(0)
        return self

    def __exit__(self, *_: object) -> None:
        self._show = False  # A source that a fit keeps is read again in silence.
        if self._drawn:
            self._write("")
            sys.stderr.write("\r")

    def advance(self, amount: float = 0) -> None:
        """Count this much more work as done, and redraw if it is time to."""
        self.done += amount
        now = monotonic()
        if now < self._next_draw:
            return
        self._next_draw = now + REDRAW_SECONDS
        if self._show is None:
            self._show = sys.stderr is not None and (
                sys.stderr.isatty() or "ipykernel" in sys.modules
            )
        if self._show:
            seconds = now - self._started
            self._write(f"{self.label} [{self._bar(seconds)}] {seconds:.0f} s")

    def restart(self, label: str) -> None:
        """Begin another round of as much work as the last."""
        self.label, self.total, self.done = label, self.done, 0

    def _bar(self, seconds: float) -> str:
        if self.total:
            return ("#" * round(WIDTH * min(self.done / self.total, 1))).ljust(WIDTH)
        span = WIDTH - 3
        return (" " * abs((int(10 * seconds) + span) % (2 * span) - span) + "###").ljust(WIDTH)

    def _write(self, line: str) -> None:
        sys.stderr.write("\r" + line.ljust(self._drawn))
        sys.stderr.flush()
        self._drawn = len(line)
