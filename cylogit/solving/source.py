"""Where the rows of a fit come from."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from cylogit._core import Rows, survey

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.data.sample import Sample

T = TypeVar("T")

# Places in a Source's totals.
TOTAL_WEIGHT = 1
TOTAL_OFFSET = 3
FIRST_CLASS = 4


class Source(Protocol):
    """Rows in one or more parts, which need not fit in memory together."""

    @property
    def names(self) -> Sequence[str]:
        """Of the coefficients, the intercept's first."""

    @property
    def intercept(self) -> bool: ...

    @property
    def in_memory(self) -> bool:
        """Whether the pilot is all of the rows."""

    @property
    def pilot(self) -> Rows:
        """All of the rows, or a sample spread through them."""

    @property
    def totals(self) -> Floats:
        """`_core.survey`, summed over the parts."""

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        """Apply the function to every part, and combine the results in order."""

    def raise_nonfinite(self) -> None:
        """Raise an InputError that names the first NaN or infinity, if there is one."""


class InMemory:
    """A Sample as a Source of one part. `rows` may put another outcome beside its predictors."""

    __slots__ = ("pilot", "sample", "totals")
    in_memory = True

    def __init__(self, sample: Sample, threads: int, rows: Rows | None = None) -> None:
        self.sample = sample
        self.pilot = rows = rows or sample.rows
        self.totals = survey(rows, threads)

    @property
    def names(self) -> Sequence[str]:
        return self.sample.names

    @property
    def intercept(self) -> bool:
        return self.pilot.intercept

    def reduce(self, function: Callable[[Rows], T], combine: Callable[[T, T], T]) -> T:
        return function(self.pilot)

    def raise_nonfinite(self) -> None:
        self.sample.raise_nonfinite()
