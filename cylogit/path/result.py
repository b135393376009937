"""The result of `fit_path`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.errors import InputError
from cylogit.model import Model
from cylogit.spec import read_penalty
from cylogit.table import Table

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.data.sample import Sample
    from cylogit.inference import Fit
    from cylogit.solving import Estimate

MOST_ROWS_SHOWN = 12


class Stop:
    """The optimum at one penalty. It keeps only the nonzero coefficients, as X may be very wide."""

    __slots__ = ("columns", "intercept", "loss", "values")

    def __init__(self, solution: Estimate) -> None:
        has_intercept = solution.problem.source.intercept
        coef = solution.params[int(has_intercept) :]
        self.intercept = solution.params.item(0) if has_intercept else 0.0
        self.columns = np.flatnonzero(coef).astype(np.int32)
        self.values = coef[self.columns]
        self.loss = solution.loss


class PenaltyPath:
    """Fits at falling penalties, where l1 = l1_ratio * penalty and l2 is the rest.

    Arrays have an entry or a row for each of `penalties`. Losses are mean log losses.

    Attributes
    ----------
    penalties, l1_ratio : what was fitted.
    intercepts, n_nonzero, loss : of the fit to all rows. `n_nonzero` leaves out the intercept.
    cv_loss, cv_std_error : the loss on held-out rows, and its standard error. None without `cv`.
    """

    def __init__(
        self,
        sample: Sample,
        penalties: Floats,
        l1_ratio: float,
        stops: Sequence[Stop],
        total_weight: float,
        validation: tuple[Floats, Floats] | None,
        best_fit: Fit | None,
    ) -> None:
        self.penalties = penalties
        self.l1_ratio = l1_ratio
        self.intercepts: Floats = np.array([stop.intercept for stop in stops])
        self.n_nonzero: NDArray[np.intp] = np.array([len(stop.columns) for stop in stops])
        self.loss: Floats = np.array([stop.loss for stop in stops]) / total_weight
        self.cv_loss: Floats | None = validation[0] if validation else None
        self.cv_std_error: Floats | None = validation[1] if validation else None
        self._schema, self._labels = sample.design.schema, sample.outcome.labels
        self._needs_offset = sample.outcome.offset is not None
        self._stops = stops
        self._best_fit = best_fit

    def __len__(self) -> int:
        return len(self.penalties)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the columns of `coef`."""
        return self._schema.names

    @cached_property
    def coef(self) -> Floats:
        """The coefficients, without the intercept: a row for each penalty."""
        return self.coef_of(np.arange(self._schema.n_columns))

    def largest(self, count: int) -> NDArray[np.intp]:
        """The numbers of up to `count` columns whose coefficients grow largest, largest first."""
        peaks = np.zeros(self._schema.n_columns)
        for stop in self._stops:
            peaks[stop.columns] = np.maximum(peaks[stop.columns], np.abs(stop.values))
        return np.argsort(-peaks, kind="stable")[: min(count, int(np.count_nonzero(peaks)))]

    def coef_of(self, columns: Any) -> Floats:
        """`coef[:, columns]`, without making the rest of `coef`. Columns may be given by name."""
        if np.asarray(columns).dtype.kind == "U":
            places = {name: j for j, name in enumerate(self.feature_names)}
            if strangers := [name for name in np.ravel(columns).tolist() if name not in places]:
                raise InputError(f"there is no column {strangers[0]!r}. See `feature_names`.")
            columns = np.vectorize(places.get, [np.intp])(columns)
        return np.array([self._coef_at(i)[columns] for i in range(len(self))])

    def _coef_at(self, index: int) -> Floats:
        coef = np.zeros(self._schema.n_columns)
        coef[self._stops[index].columns] = self._stops[index].values
        return coef

    def _validation(self, asked: str) -> tuple[Floats, Floats]:
        if self.cv_loss is None or self.cv_std_error is None:
            raise InputError(f"{asked} needs cross-validation. Call fit_path with cv=5, say.")
        return self.cv_loss, self.cv_std_error

    @property
    def best_penalty(self) -> float:
        """The penalty with the least loss on held-out rows."""
        return float(self.penalties[self._validation("best_penalty")[0].argmin()])

    @property
    def one_se_penalty(self) -> float:
        """The strongest penalty whose held-out loss is within a standard error of the least."""
        loss, std_error = self._validation("one_se_penalty")
        return float(self.penalties[loss <= loss.min() + std_error[loss.argmin()]][0])

    @property
    def best_fit(self) -> Fit:
        """The fit to all rows at `best_penalty`."""
        self._validation("best_fit")
        assert self._best_fit is not None
        return self._best_fit

    def model(self, penalty: float) -> Model:
        """The model at one of `penalties`, which may be rounded as it is printed."""
        gaps = np.abs(read_penalty(penalty, "penalty") / self.penalties - 1)
        index = int(gaps.argmin())
        if gaps[index] > 5e-3:
            raise InputError(
                f"the path has no penalty of {penalty:.6g}; the nearest is "
                f"{self.penalties[index]:.6g}. Choose one of `penalties`, or call fit."
            )
        coef, intercept = self._coef_at(index), self._stops[index].intercept
        return Model.from_schema(self._schema, coef, intercept, self._labels, self._needs_offset)

    def table(self) -> Table:
        """A row for each penalty: penalty, n_nonzero, loss, and any cv_loss and cv_std_error."""
        return self._table(np.arange(len(self)))

    def _table(self, shown: NDArray[np.intp]) -> Table:
        columns = {"penalty": self.penalties, "n_nonzero": self.n_nonzero, "loss": self.loss}
        kind = {0: "Ridge", 1: "Lasso"}.get(
            self.l1_ratio,  # type: ignore[call-overload]
            f"Elastic-net (l1_ratio={self.l1_ratio:g})",
        )
        notes = [f"{kind} path; {len(shown)} of {len(self)} penalties are shown."]
        if self.cv_loss is not None and self.cv_std_error is not None:
            columns |= {"cv_loss": self.cv_loss, "cv_std_error": self.cv_std_error}
            notes.append(
                f"The best penalty is {self.best_penalty:.4g}, and the strongest within one "
                f"standard error of it is {self.one_se_penalty:.4g}."
            )
            if len(self) > 1 and self.best_penalty == self.penalties[-1]:
                notes.append("The best is the weakest that was tried: a weaker one may do better.")
        return Table({name: values[shown] for name, values in columns.items()}, notes)

    def _overview(self) -> Table:
        shown = np.linspace(0, len(self) - 1, MOST_ROWS_SHOWN).round().astype(np.intp)
        if self.cv_loss is not None:
            marked = np.isin(self.penalties, [self.best_penalty, self.one_se_penalty])
            shown = np.r_[shown, np.flatnonzero(marked)]
        return self._table(np.unique(shown))

    def __repr__(self) -> str:
        return self._overview().to_text()

    def _repr_html_(self) -> str:
        return self._overview().to_html()
