"""The strata of a conditional fit in parts, each of which must lie in one part."""

from __future__ import annotations

from collections import Counter
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit.data.columns import listing
from cylogit.data.samples.strata import Strata, refuse_no_strata
from cylogit.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence


class SeenStrata(NamedTuple):
    """The ids in each of some parts, and the counts of `Strata` over them all."""

    ids: tuple[Sequence[Any], ...] = ()
    n_fitted: float = 0
    n_dropped: int = 0

    @staticmethod
    def of(strata: Strata | None) -> SeenStrata:
        """Those of one part."""
        if strata is None:
            return SeenStrata()
        ids: Any = strata.ids
        ids = (
            ids[strata.present] if isinstance(ids, np.ndarray) else [*compress(ids, strata.present)]
        )
        return SeenStrata((ids,), strata.n_fitted, strata.n_dropped)

    def merge(self, other: SeenStrata) -> SeenStrata:
        """Those of both sets of parts."""
        return SeenStrata(
            self.ids + other.ids, self.n_fitted + other.n_fitted, self.n_dropped + other.n_dropped
        )

    def check(self) -> None:
        """Refuse a stratum that lies in several parts, or data with no stratum to fit."""
        if len({getattr(part, "dtype", None) for part in self.ids}) == 1 and isinstance(
            self.ids[0], np.ndarray
        ):
            ids = np.sort(np.concatenate(self.ids))
            split = np.unique(ids[1:][ids[1:] == ids[:-1]]).tolist()
        else:
            counts = Counter(own for part in self.ids for own in np.array(part, object).tolist())
            split = [own for own, count in counts.items() if count > 1]
        if split:
            raise InputError(
                f"each stratum must lie in one batch or partition, but {len(split):,} do not: "
                f"{listing(split)}. Divide the rows between strata, as Dask's shuffle(on=...) "
                "does, or fit in memory.",
                option="strata",
            )
        if not self.n_fitted:
            raise refuse_no_strata(self.n_dropped)

    def counts(self) -> Strata:
        """Strata with these counts, and no rows."""
        return Strata(np.zeros(0, np.int32), (), n_fitted=self.n_fitted, n_dropped=self.n_dropped)
