"""`fit_batches`: parts that are read one after another, afresh for each pass."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from copy import deepcopy
from functools import reduce
from sys import getsizeof
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar, Unpack

from cylogit.batches.census import Census, take_census
from cylogit.batches.fitting import fit_parts
from cylogit.batches.reading import Encoder, Part, Reader, located
from cylogit.errors import InputError
from cylogit.spec import Options, lists_options

if TYPE_CHECKING:
    from collections.abc import Generator

    from cylogit.inference.fit import Fit
    from cylogit.progress import Progress

T = TypeVar("T")

# A source may refill its buffers, so a part is copied if it is to be summed while the next is read.
# That pays if reading took longer than a copy and a change of thread would.
COPY_SECONDS = 2e-10  # For each byte.
HANDOVER_SECONDS = 2e-4
MOST_COPIED = 1 << 28  # Bytes.
# Data within this many bytes is kept from the second pass on. Each part counts as a few more.
MOST_KEPT = 1 << 23
PART_OVERHEAD = 4096


@lists_options()
def fit_batches(
    source: Callable[[], Iterable[Any]], *, formula: str | None = None, **options: Unpack[Options]
) -> Fit:
    """Fit data that is read in batches, with the result of `fit` on all of it at once.

    `source()` is called once for each pass, and yields the same rows each time, in any order and
    any batches. A batch is (X, y), or a dict with "X", "y" and any of "weights", "trials" and
    "offset". With a `formula`, it is a table. The other options are `fit`'s; `weights`, `trials`
    and `offset` name a column of every batch.

    Memory does not grow with the number of rows, and the Fit holds none of them.
    """
    if not callable(source):
        raise InputError(
            "source must be a function that yields the batches afresh for each pass, not a "
            f"{type(source).__name__}. Pass the function without calling it, or lambda: batches."
        )
    return fit_parts(Stream(source), formula, options)


class Stream:
    """Visits batches in order. The source runs only in the caller's thread, as cursors require."""

    def __init__(self, source: Callable[[], Iterable[Any]]) -> None:
        self._source = source
        self._kept: list[Part] | None = None
        self._room = MOST_KEPT

    def _batches(self) -> Generator[Any, None, None]:
        batches = self._source()
        if not isinstance(batches, Iterable):
            raise InputError(f"source() must yield batches, but gave a {type(batches).__name__}.")
        yield from batches

    def census(self, reader: Reader, bar: Progress) -> Census:
        census = Census()
        with closing(self._batches()) as batches:
            for number, batch in enumerate(batches):
                with located(f"batch {number}"):
                    census = census.merge(take_census(reader, batch, number, census))
                del batch
                bar.advance(1)
        return census

    def _parts(self, encoder: Encoder, bar: Progress) -> Generator[Part, None, None]:
        kept = []
        with closing(self._batches()) as batches:
            for number, batch in enumerate(batches):
                with located(f"batch {number}"):
                    part = encoder.read(batch)
                if part is not None:
                    self._room -= getsizeof(part) + PART_OVERHEAD
                    if self._room >= 0:
                        kept.append(deepcopy(part))
                    yield part
                bar.advance(1)
        if self._room >= 0:
            self._kept = kept

    def reduce(
        self,
        encoder: Encoder,
        function: Callable[[Part], T],
        combine: Callable[[T, T], T],
        bar: Progress,
    ) -> T | None:
        if self._kept:
            bar.advance()
            return reduce(combine, map(function, self._kept))
        total: T | None = None

        def add(part: Part) -> None:
            nonlocal total
            total = function(part) if total is None else combine(total, function(part))

        pending: Future[None] | None = None
        with ThreadPoolExecutor(1) as helper, closing(self._parts(encoder, bar)) as parts:
            asked = perf_counter()
            for part in parts:
                waited, size = perf_counter() - asked, getsizeof(part)
                if pending is not None:
                    pending.result()
                if size <= MOST_COPIED and waited > HANDOVER_SECONDS + COPY_SECONDS * size:
                    pending = helper.submit(add, deepcopy(part))
                else:
                    add(part)
                asked = perf_counter()
            if pending is not None:
                pending.result()
        return total
