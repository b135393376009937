"""All that a Fit knows beyond its Model, without any row: for files, pickles and batches."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from cylogit.errors import InputError, ModelFileError

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from cylogit._core import Floats
    from cylogit.data import Outcome
    from cylogit.solving import Estimate

WEIGHTINGS = ("none", "frequency", "sampling", "undeclared")
SANDWICHES = ("HC0", "HC1", "HC2", "HC3", "CR0", "CR1", "CR1S")


class Totals(NamedTuple):
    """Sums over the rows that do not depend on the coefficients, with effective weights.

    A loss is minus a log-likelihood that leaves out `log_binomial`, the logarithms of the binomial
    coefficients. That and the saturated model's loss are 0 for a binary outcome.
    """

    null_loss: float
    saturated_loss: float = 0.0
    log_binomial: float = 0.0


class Record(NamedTuple):
    """The row-free state of a Fit. Vectors follow its names.

    The covariance is root @ root.T, of the kind that `covariance_type` names: "model" or one of
    SANDWICHES. `weighting` is one of WEIGHTINGS, and `grouped` says that rows count successes.
    The profile fields hold the 95% profile intervals and their p-values, if they are known.
    While a Fit has its rows, it leaves `totals` and a sandwich's `root` None until they are needed.
    """

    has_intercept: bool
    aliased: NDArray[np.bool_]
    root: Floats | None
    loss: float
    n_iter: int
    firth: bool
    l1: float
    l2: float
    outcome: str
    grouped: bool
    weighting: str
    n_obs: float
    n_dropped: int
    totals: Totals | None = None
    covariance_type: str = "model"
    n_clusters: int = 0
    profile_bounds: Floats | None = None
    profile_p_values: Floats | None = None

    @staticmethod
    def of(solution: Estimate, outcome: Outcome, has_intercept: bool) -> Record:
        """The record of a solution, as far as it is known without reading a row."""
        weighting = outcome.weight_type or ("none" if outcome.weights is None else "undeclared")
        return Record(
            has_intercept=has_intercept,
            aliased=solution.aliased,
            root=solution.root if weighting in ("none", "frequency") else None,
            loss=float(solution.loss),
            n_iter=int(solution.n_iter),
            firth=bool(solution.firth),
            l1=float(solution.l1),
            l2=float(solution.l2),
            outcome=outcome.name,
            grouped=outcome.trials is not None,
            weighting=weighting,
            n_obs=outcome.n_obs,
            n_dropped=outcome.n_dropped,
            covariance_type="HC0" if weighting == "sampling" else "model",
        )

    @property
    def rank(self) -> int:
        """The number of coefficients estimated."""
        return len(self.aliased) - int(np.count_nonzero(self.aliased))

    @property
    def obstacle(self) -> str | None:
        """Why there are no standard errors, or None if there are."""
        if self.l1 or self.l2:
            return (
                "a penalty biases the estimates, so the usual standard errors, tests and parameter "
                "counts do not hold. Fit without l1 and l2; if the data is separated, pass "
                "firth=True."
            )
        if self.weighting == "undeclared":
            return (
                "the weights have no declared type, and standard errors depend on what they stand "
                'for. Fit with weight_type="sampling" for survey or inverse-probability weights, '
                'or weight_type="frequency" for counts of repeated rows.'
            )
        if self.firth and self.weighting == "sampling":
            return (
                "sampling weights call for sandwich errors, which are far too small for a Firth "
                "fit to sparse data. Fit without firth, or bootstrap."
            )
        return None

    def require_inference(self, what: str) -> None:
        """Refuse to give `what` if there is an obstacle to inference."""
        if (obstacle := self.obstacle) is not None:
            raise InputError(f"this fit has no {what}: {obstacle}")

    def require_likelihood(self, what: str) -> None:
        """Refuse `what`, which trusts the likelihood, if the covariance is a sandwich."""
        self.require_inference(what)
        if self.covariance_type != "model":
            raise InputError(
                f"this fit has no {what}: its errors are a sandwich ({self.covariance_type}), "
                'which the likelihood knows nothing of. Use method="wald" in conf_int, odds_ratios '
                "or term_tests."
            )

    def to_json(self) -> dict[str, Any]:
        """A complete record as JSON data. Profile results leave out the aliased columns."""
        data = self._asdict()
        data["aliased"] = np.flatnonzero(self.aliased).tolist()
        data["totals"] = None if self.totals is None else self.totals._asdict()
        for name in ("root", "profile_bounds", "profile_p_values"):
            data[name] = None if data[name] is None else data[name][~self.aliased].tolist()
        return data

    @staticmethod
    def from_json(data: object, n_columns: int) -> Record:
        """The inverse of `to_json` for a model of `n_columns` columns, or a ModelFileError."""
        fields = _object(data, Record._fields, "fit")
        for name, is_valid in _SCALARS.items():
            _check(is_valid(fields[name]), name)
        totals = _object(fields["totals"], Totals._fields, "totals")
        _check(all(map(_is_number, totals.values())), "totals")
        fields["totals"] = Totals(**totals)
        aliased = np.zeros(n_columns + fields["has_intercept"], bool)
        listed = fields["aliased"]
        _check(type(listed) is list, "aliased")
        _check(all(_is_count(j) and j < len(aliased) for j in listed), "aliased")
        aliased[listed] = True
        fields["aliased"] = aliased
        for name, shape, filler in (
            ("root", (-1,), 0.0),
            ("profile_bounds", (2,), np.nan),
            ("profile_p_values", (), np.nan),
        ):
            fields[name] = _per_coefficient(fields[name], name, aliased, shape, filler)
        record = Record(**fields)
        _check((record.root is None) == (record.obstacle is not None), "root")
        return record


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) < 1e308


def _is_size(value: Any) -> bool:
    return _is_number(value) and value >= 0


def _is_count(value: Any) -> bool:
    return type(value) is int and _is_size(value)


def _is_flag(value: Any) -> bool:
    return type(value) is bool


_SCALARS = {
    "has_intercept": _is_flag,
    "loss": _is_size,
    "n_iter": _is_count,
    "firth": _is_flag,
    "l1": _is_size,
    "l2": _is_size,
    "outcome": lambda value: type(value) is str,
    "grouped": _is_flag,
    "weighting": lambda value: value in WEIGHTINGS,
    "n_obs": lambda value: _is_size(value) and value > 0,
    "n_dropped": _is_count,
    "covariance_type": lambda value: value in ("model", *SANDWICHES),
    "n_clusters": _is_count,
}


def _check(holds: bool, name: str) -> None:
    if not holds:
        raise ModelFileError(f"the model file is damaged: its field {name!r} is not valid.")


def _object(data: Any, keys: tuple[str, ...], name: str) -> dict[str, Any]:
    _check(type(data) is dict and data.keys() == set(keys), name)
    return dict(data)


def _per_coefficient(
    data: Any, name: str, aliased: NDArray[np.bool_], shape: tuple[int, ...], filler: float
) -> Floats | None:
    """An entry of this shape (-1: any length) for each estimated coefficient, and filler else."""
    if data is None:
        return None
    _check(type(data) is list and len(data) == np.count_nonzero(~aliased), name)
    numbers = data
    if shape:
        _check(all(type(row) is list for row in data), name)
        width = shape[0] if shape[0] >= 0 else len(data[0]) if data else 0
        _check(width <= max(2, len(data)) and all(len(row) == width for row in data), name)
        numbers, shape = [number for row in data for number in row], (width,)
    _check(all(map(_is_number, numbers)), name)
    values = np.full((len(aliased), *shape), filler)
    values[~aliased] = np.array(numbers, np.float64).reshape(len(data), *shape)
    return values
