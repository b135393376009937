"""The outcome of each row, with its trials, weight and offset, and which rows count."""

from __future__ import annotations

from math import isfinite, isnan
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import binary_events
from cylogit.arguments import check_choice
from cylogit.data.columns import (
    BLOCK,
    Level,
    Mask,
    Values,
    as_coded,
    as_vector,
    count_rows,
    find_missing,
    first_row,
    listing,
)
from cylogit.data.design import nonfinite
from cylogit.data.labels import Labels, choose_labels, class_of, one_class
from cylogit.errors import InputError

if TYPE_CHECKING:
    from numpy.typing import NDArray

# Up to this many rows, a fit copies its outcome's vectors, so that its summary outlives them.
MOST_ROWS_COPIED = 100_000


class Outcome:
    """Everything about the rows but their predictors. The vectors are None where not given.

    `keep` is False for every row that does not count: dropped as missing, of weight 0, or of 0
    trials. Such a row may hold anything. A row's effective weight is weights * weight_factor.
    `weight_type` is None if there are no weights, or fractional ones of no declared type.
    """

    __slots__ = (
        "events",
        "keep",
        "labels",
        "n_dropped",
        "n_obs",
        "name",
        "offset",
        "trials",
        "weight_factor",
        "weight_type",
        "weights",
    )

    def __init__(self, events: NDArray[Any], labels: Labels, name: str, n_obs: float) -> None:
        self.events = events
        self.labels = labels
        self.name = name
        self.n_obs = n_obs
        self.trials: NDArray[Any] | None = None
        self.weights: NDArray[Any] | None = None
        self.offset: NDArray[Any] | None = None
        self.keep: Mask | None = None
        self.weight_type: str | None = None
        self.weight_factor = 1.0
        self.n_dropped = 0

    def copy_if_small(self) -> Outcome:
        """Make the vectors independent of the user's, unless they are long. Returns itself."""
        if len(self.events) <= MOST_ROWS_COPIED:
            self.events = self.events.copy()
            for name in ("trials", "weights", "offset"):
                if (vector := getattr(self, name)) is not None:
                    setattr(self, name, vector.copy())
        return self


def binary_labels(y: NDArray[Any]) -> Labels:
    """The labels of an array of 0 and 1."""
    return (False, True) if y.dtype.kind == "b" else (0, 1)


def _first_fraction(values: NDArray[Any], keep: Mask | None) -> int | None:
    if values.dtype.kind == "f":
        for start in range(0, len(values), BLOCK):
            rows = slice(start, start + BLOCK)
            fractions = values[rows] != np.floor(values[rows])
            row = first_row(fractions, None if keep is None else keep[rows])
            if row is not None:
                return start + row
    return None


def _total(values: NDArray[Any], keep: Mask | None) -> float:
    with np.errstate(over="ignore", invalid="ignore"):
        if keep is None:
            return float(values.sum(dtype=np.float64))
        blocks = (slice(start, start + BLOCK) for start in range(0, len(values), BLOCK))
        return sum(_total(np.where(keep[rows], values[rows], 0), None) for rows in blocks)


class OutcomeReader:
    """Checks the outcome's vectors, and settles which rows count before labels are chosen."""

    def __init__(
        self,
        y: Values,
        name: str,
        vectors: dict[str, Values],
        weight_type: str | None,
        drop_missing: bool,
    ) -> None:
        """`vectors` holds those of "weights", "trials" and "offset" that were given."""
        check_choice(weight_type, "weight_type", ("frequency", "sampling", None))
        self.name, self.weight_type, self.drop_missing = name, weight_type, drop_missing
        self.n_rows = count_rows(y)
        self.keep: Mask | None = None
        self.n_dropped = 0
        self.vectors = {what: as_vector(values, what) for what, values in vectors.items()}
        if weight_type == "sampling":
            self.vectors.setdefault("weights", np.broadcast_to(1.0, self.n_rows))
        self.y = y
        self._binary = binary_events(y) if isinstance(y, np.ndarray) else None
        if not self.n_rows:
            return
        lowest = {what: float(vector.min()) for what, vector in self.vectors.items()}
        for what in ("weights", "trials"):
            if what in lowest and not lowest[what] > 0:
                self._remove(self.vectors[what] == 0)
        for what, vector in self.vectors.items():
            if isnan(lowest[what]):
                self._missing(np.isnan(vector), what)
            if not (isfinite(lowest[what]) and isfinite(vector.max())):
                row = first_row(np.isinf(vector), self.keep)
                if row is not None:
                    raise nonfinite(what, row, vector[row])
            if what != "offset" and not lowest[what] >= 0:
                self._refuse_negative(what)
        if self._binary is None:
            self._missing(find_missing(y), name)

    def _refuse_negative(self, what: str) -> None:
        row = first_row(self.vectors[what] < 0, self.keep)
        if row is not None:
            noun = "weight" if what == "weights" else "number of trials"
            raise InputError(
                f"row {row} has a negative {noun} ({self.vectors[what][row]}). "
                f"The {what} must be 0 or more."
            )

    def _remove(self, rows: Mask) -> int:
        if self.keep is not None:
            rows = rows & self.keep
        count = int(np.count_nonzero(rows))
        if count:
            self.keep = ~rows if self.keep is None else self.keep & ~rows
        return count

    def _missing(self, rows: Mask, what: str) -> None:
        if self.drop_missing:
            self.drop(rows)
        elif (row := first_row(rows, self.keep)) is not None:
            raise nonfinite(what, row)

    def drop(self, rows: Mask) -> int:
        """Drop these rows as missing, and return how many were still kept."""
        count = self._remove(rows)
        self.n_dropped += count
        return count

    @property
    def n_kept(self) -> int:
        """The number of rows that count."""
        return self.n_rows if self.keep is None else int(np.count_nonzero(self.keep))

    def require_rows(self) -> None:
        """Refuse data with no row that counts."""
        if not self.n_rows:
            raise InputError("the data is empty: there are no rows to fit.")
        if not self.n_kept:
            raise InputError(
                f"no rows are left to fit: of {self.n_rows:,}, {self.n_dropped:,} have missing "
                f"values and {self.n_rows - self.n_dropped:,} have weight 0 or no trials."
            )

    def frequencies(self) -> NDArray[Any] | None:
        """The weights, if they count repeats of rows."""
        weights = self.vectors.get("weights")
        if weights is None or self.weight_type == "sampling":
            return None
        if self.weight_type is None and _first_fraction(weights, self.keep) is not None:
            return None
        return weights

    def seen_labels(self) -> list[Level]:
        """The labels of the rows that count."""
        if self._binary is None or not isinstance(self.y, np.ndarray):
            self.y = as_coded(self.y, self.name)
            return self.y.observed(self.keep)
        events, count = self._binary
        if self.keep is not None:
            count = int(np.count_nonzero(events & self.keep))
        occurs = (count < self.n_kept, count > 0)
        return [label for label, seen in zip(binary_labels(self.y), occurs, strict=True) if seen]

    def _events(self, labels: Labels) -> Mask:
        if self._binary is not None and labels in ((0, 1), (1, 0)):
            return self._binary[0] if labels[1] else ~self._binary[0]
        y = as_coded(self.y, self.name)
        others = [label for label in y.observed(self.keep) if class_of(label, labels) < 0]
        if others:
            raise InputError(
                f"{self.name} holds {listing(others)}, but its labels are {listing(labels)}."
            )
        events = np.zeros(self.n_rows, bool)
        for code, level in enumerate(y.levels):
            if class_of(level, labels) == 1:
                events |= y.codes == code
        return events

    def _counts(self, fractional: bool, both_classes: bool) -> NDArray[Any]:
        """The successes, checked against the trials."""
        y, keep = as_vector(self.y, self.name), self.keep
        trials = self.vectors.get("trials", np.broadcast_to(1, self.n_rows))
        row = first_row((y < 0) | (y > trials), keep)
        if row is not None:
            raise InputError(
                f"{self.name} must lie between 0 and the number of trials, but row {row} has "
                f"{y[row]} of {trials[row]}."
            )
        for what, counts in () if fractional else ((self.name, y), ("trials", trials)):
            if (row := _first_fraction(counts, keep)) is not None:
                raise InputError(
                    f"with trials=, {what} must hold whole counts, but row {row} has "
                    f"{counts[row]}. Multiply proportions by their trials and round them."
                )
        if both_classes and first_row(y > 0, keep) is None:
            raise one_class(self.name, "every trial is a failure")
        if both_classes and first_row(y < trials, keep) is None:
            raise one_class(self.name, "every trial is a success")
        return y

    def finish(self, positive: object, fractional: bool, labels: Labels | None = None) -> Outcome:
        """The outcome. If `labels` are given, one class or no rows will do."""
        if "trials" in self.vectors or fractional:
            if positive is not None:
                raise InputError("positive= has no meaning when y counts successes. Leave it out.")
            events, labels = self._counts(fractional, labels is None), (0, 1)
        else:
            labels = labels or choose_labels(self.seen_labels(), positive, self.name)
            events = self._events(labels)
        outcome = Outcome(events, labels, self.name, self.n_kept)
        outcome.keep, outcome.n_dropped = self.keep, self.n_dropped
        outcome.trials, outcome.offset = self.vectors.get("trials"), self.vectors.get("offset")
        outcome.weights = weights = self.vectors.get("weights")
        if weights is None:
            return outcome
        only_zeros_left_out = not self.n_dropped and outcome.trials is None
        total = _total(weights, None if only_zeros_left_out else self.keep)
        if outcome.n_obs and not 1e-300 < total < np.inf:
            raise InputError(f"the weights sum to {total}, which is out of range. Rescale them.")
        if self.weight_type == "sampling":
            outcome.weight_type = "sampling"
            outcome.weight_factor = outcome.n_obs / total if total else 1.0
        elif self.frequencies() is not None:
            outcome.weight_type = "frequency"
            outcome.n_obs = int(total) if total.is_integer() else total
        return outcome
