"""Exact fits to Dask arrays and data frames. Models score them lazily by their own methods."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, TypeVar
from uuid import uuid4

import numpy as np

from cylogit.batches.census import Census, take_census
from cylogit.batches.fitting import fit_parts
from cylogit.batches.reading import VECTOR_OPTIONS, Encoder, Part, Reader, located
from cylogit.errors import InputError
from cylogit.extras import needs_extra
from cylogit.model.lazy import align, is_lazy
from cylogit.progress import REDRAW_SECONDS, Progress

with needs_extra("dask"):
    from dask.base import get_scheduler
    from dask.delayed import Delayed, delayed

if TYPE_CHECKING:
    from cylogit.inference.fit import Fit


__all__ = ["fit"]

T = TypeVar("T")

FAN_IN = 8
# On a cluster a pass is cheap and the network is dear, so the sample is this many times smaller.
CLUSTER_THINNING = 8


def fit(X: Any, y: Any = None, *, formula: str | None = None, **options: Any) -> Fit:
    """Fit a Dask array or data frame, with the result of `cylogit.fit` on all of it at once.

    `y`, and the options `weights`, `trials` and `offset`, are Dask collections whose partitions
    match those of X, or names of its columns. With a `formula`, y is left out. The other options
    are `cylogit.fit`'s, but `threads` counts those of each task, and is 1 by default.

    It runs on Dask's current scheduler. Only sums and a bounded sample of rows leave the workers.
    """
    if not is_lazy(X):
        raise InputError(
            f"X must be a Dask array or data frame, not a {type(X).__name__}. For data in memory, "
            "use cylogit.fit."
        )
    inputs = {"y": y}
    for name in VECTOR_OPTIONS:
        if options.get(name) is not None and not np.isscalar(options[name]):
            inputs[name] = options.pop(name)
    if formula is not None and (y is not None or len(inputs) > 1):
        raise InputError(
            "with a formula, the data frame holds everything: leave out y, and give weights, "
            "trials and offset as names of its columns."
        )
    X, inputs = align(X, inputs)
    if options.get("threads") is None:
        options["threads"] = 1
    return fit_parts(Partitions(X, inputs, formula is not None), formula=formula, **options)


def _blocks(collection: Any, alone: bool) -> list[Delayed]:
    # Optimised apart, X and y could get different partitions, or each a shuffle of its own.
    blocks = collection.to_delayed(optimize_graph=alone)
    return list(blocks.flat if isinstance(blocks, np.ndarray) else blocks)


def _pack(fixed: dict[str, Any] | None, names: Sequence[str], blocks: Sequence[Any]) -> Any:
    return blocks[0] if fixed is None else {**fixed, **dict(zip(names, blocks, strict=True))}


def _read(
    function: Callable[[Any], T], pack: Callable[[Sequence[Any]], Any], number: int, *blocks: Any
) -> T:
    with located(f"partition {number}"):
        return function(pack(blocks))


def _realign(received: T) -> T:
    """A copy, since arrays off the network may lie at any address and the kernels refuse those."""
    return deepcopy(received)


def _apply(function: Callable[[Part], T], part: Part | None) -> T | None:
    return None if part is None else _realign(function)(part)


def _add(combine: Callable[[T, T], T], first: T, second: T) -> T:
    return combine(first, _realign(second))


def _fold(combine: Callable[[T, T], T], *results: T | None) -> T | None:
    present = [result for result in results if result is not None]
    return reduce(combine, present) if present else None


class Partitions:
    """Visits partitions in parallel, and combines their results in a tree.

    A cluster keeps the parts between passes, spills them if it must, and rebuilds those of a
    worker that it loses. A local scheduler cannot spill, so there each pass reads them afresh.
    """

    def __init__(self, X: Any, inputs: dict[str, Any], is_table: bool) -> None:
        lazy = {"X": X} | {name: data for name, data in inputs.items() if is_lazy(data)}
        fixed = {name: data for name, data in inputs.items() if name not in lazy}
        self._pack = partial(_pack, None if is_table else fixed, list(lazy))
        columns = [_blocks(data, len(lazy) == 1) for data in lazy.values()]
        self._blocks = list(zip(*columns, strict=True))
        # A distributed client stands in for a scheduler by one of its methods.
        owner = getattr(get_scheduler(collections=[X]), "__self__", None)
        self._client: Any = owner if hasattr(owner, "persist") else None
        self._parts: list[Delayed] | None = None

    def _each(self, functions: Sequence[Callable[[Any], Any]], name: str) -> list[Delayed]:
        return [
            _task(name, partial(_read, function, self._pack, number), *blocks)
            for number, (function, blocks) in enumerate(zip(functions, self._blocks, strict=True))
        ]

    def census(self, reader: Reader, bar: Progress) -> Census:
        count = len(self._blocks)
        shares = count if self._client is None else count * CLUSTER_THINNING
        takers = [partial(take_census, reader, number=j, shares=shares) for j in range(count)]
        return self._gather(self._each(takers, "census"), Census.merge, bar) or Census()

    def reduce(
        self,
        encoder: Encoder,
        function: Callable[[Part], T],
        combine: Callable[[T, T], T],
        bar: Progress,
    ) -> T | None:
        if self._parts is None:
            self._parts = self._each([encoder.read] * len(self._blocks), "rows")
            if self._client is not None:
                self._parts = self._client.persist(self._parts, optimize_graph=False)
        visit = partial(_apply, function)
        sweeps = [_task("sweep", visit, part) for part in self._parts]
        return _realign(self._gather(sweeps, partial(_add, combine), bar))

    def _gather(
        self, tasks: list[Delayed], combine: Callable[[T, T], T], bar: Progress
    ) -> T | None:
        while len(tasks) > 1:
            groups = (tasks[start : start + FAN_IN] for start in range(0, len(tasks), FAN_IN))
            tasks = [_task("sum", partial(_fold, combine), *group) for group in groups]
        result: T | None = self._compute(tasks[0], bar)
        return result

    def _compute(self, task: Delayed, bar: Progress) -> Any:
        if self._client is None:
            after_each_task = (None, None, None, lambda *_: bar.advance(), None)
            return task.compute(optimize_graph=False, callbacks=[after_each_task])
        future = self._client.compute(task, optimize_graph=False)
        while not future.done():
            bar.advance()
            with suppress(TimeoutError):
                future.exception(timeout=REDRAW_SECONDS)
        return future.result()


def _task(name: str, function: Callable[..., Any], *inputs: Delayed) -> Delayed:
    """A call that the dashboard shows under this name."""
    task: Delayed = delayed(function, pure=False)(*inputs, dask_key_name=f"{name}-{uuid4().hex}")
    return task
