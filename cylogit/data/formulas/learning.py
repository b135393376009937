"""Transforms that learn from the data: centring, polynomials and splines.

They take formulaic's arguments and give its columns, but learn only from the rows that count, and
treat frequency weights as repeated rows.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from numbers import Integral
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from formulaic.transforms import TRANSFORMS

from cylogit.data.coding import FullBasis
from cylogit.data.encoding import evaluate_basis
from cylogit.data.expressions import Expression
from cylogit.data.terms import Basis

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from cylogit._core import Floats

MAX_DEGREE = 30
MAX_KNOTS = 1000


class Observed(NamedTuple):
    """An expression's finite values in the rows that count, and how often each is repeated."""

    name: str
    expression: Expression
    values: Floats
    repeats: Floats | None

    def mean(self, values: Floats | None = None) -> float:
        """The mean of the values, or of others in the same rows."""
        return float(np.average(self.values if values is None else values, weights=self.repeats))

    def size(self) -> float:
        """The number of rows, with repeats."""
        return len(self.values) if self.repeats is None else float(self.repeats.sum())

    def spread(self, centre: float, ddof: float) -> float:
        """The root mean square about a centre."""
        if self.size() <= ddof:
            return 0.0
        variance = self.mean((self.values - centre) ** 2)
        return float(np.sqrt(variance * self.size() / (self.size() - ddof)))

    def quantiles(self, fractions: Floats) -> Floats:
        """Quantiles with linear interpolation."""
        if self.repeats is None:
            return np.quantile(self.values, fractions)
        order = self.values.argsort()
        ends = self.repeats[order].cumsum()
        ranks = fractions * max(ends[-1] - 1, 0)
        below = np.floor(ranks)
        low, high = (
            self.values[order.take(ends.searchsorted(rank, "right"), mode="clip")]
            for rank in (below, below + 1)
        )
        result: Floats = low + (ranks - below) * (high - low)
        return result

    def within(self, lower: float, upper: float) -> Observed:
        """The rows between two bounds."""
        inside = (self.values >= lower) & (self.values <= upper)
        repeats = None if self.repeats is None else self.repeats[inside]
        return self._replace(values=self.values[inside], repeats=repeats)


def constant(value: float) -> Expression:
    """The expression of a number."""
    return "constant", float(value)


def scale(x: Observed, center: Any = True, scale: Any = True, ddof: float = 1) -> Expression:
    """(x - center) / scale, where True learns either and False leaves it out."""
    centre = x.mean() if center is True else float(center)
    expression = ("subtract", x.expression, constant(centre))
    if scale is False:
        return expression
    divisor = x.spread(centre, ddof) if scale is True else float(scale)
    if not divisor or (scale is True and center is True and np.ptp(x.values) == 0):
        raise ValueError("its argument does not vary, so it cannot be scaled")
    return "divide", expression, constant(divisor)


def center(x: Observed) -> Expression:
    """x less its mean."""
    return scale(x, scale=False)


def standardize(x: Observed, center: Any = True, rescale: Any = True, ddof: int = 0) -> Expression:
    """`scale` under patsy's name and defaults."""
    return scale(x, center, rescale, ddof)


def _whole(value: Any, what: str, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise ValueError(f"{what} must be a whole number from {least} to {most}")
    return int(value)


def _basis(x: Observed, labels: Any, breaks: Floats, origins: Floats, pieces: Floats) -> Basis:
    """A Basis from coefficients indexed by column, piece and power."""
    return Basis(
        x.name,
        x.expression,
        tuple(map(str, labels)),
        tuple(breaks.tolist()),
        tuple(origins.tolist()),
        tuple(tuple(map(tuple, column)) for column in pieces.tolist()),
    )


def poly(x: Observed, degree: int = 1, raw: bool = False) -> Basis:
    """Orthonormal polynomials, by their three-term recurrence; or with `raw`, plain powers."""
    degree = _whole(degree, "degree", 1, MAX_DEGREE)
    if raw:
        return _basis(x, range(degree), np.empty(0), np.zeros(1), np.eye(degree + 1)[1:, None])
    if len(np.unique(x.values[:1000])) <= degree and len(np.unique(x.values)) <= degree:
        raise ValueError(f"degree {degree} needs more than {degree} distinct values")
    centre = x.mean()
    breaks, origins = np.empty(0), np.array([centre])
    if degree > 4:  # Powers of a high degree lose digits far from their origin.
        origins = np.unique(np.linspace(x.values.min(), x.values.max(), 2 * degree + 1))
        breaks = origins[:-1] + np.diff(origins) / 2
    # Each polynomial is carried twice: as its values, and as its coefficients about each origin.
    t, count = x.values - centre, x.size()
    values = [np.zeros_like(t), np.full_like(t, count**-0.5)]
    pieces = np.zeros((degree + 2, len(origins), degree + 1))
    pieces[1, :, 0], norm = count**-0.5, 0.0
    for k in range(1, degree + 1):
        shift = count * x.mean(t * values[1] ** 2)
        following = (t - shift) * values[1] - norm * values[0]
        pieces[k + 1] = (origins - centre - shift)[:, None] * pieces[k] - norm * pieces[k - 1]
        pieces[k + 1, :, 1:] += pieces[k, :, :-1]
        norm = float(np.sqrt(count * x.mean(following**2)))
        values = [values[1], following / norm]
        pieces[k + 1] /= norm
    return _basis(x, range(1, degree + 1), breaks, origins, pieces[2:])


def _tabulate(
    x: Observed, spline: Callable[[Floats], Any], knots: Floats, degree: int, outside: str
) -> Basis:
    """Recover a spline's polynomial between each pair of knots from its values there."""
    nodes = knots[:-1, None] + np.diff(knots)[:, None] * np.arange(degree + 1) / (degree + 1)
    columns = spline(np.append(nodes, knots[-1]))
    values = np.array(list(columns.values()), np.float64)
    powers = np.arange(1, degree + 1)
    pieces = np.zeros((len(values), len(knots) + 1, degree + 1))
    for i, (left, right) in enumerate(pairwise(knots)):
        at_nodes = values[:, i * (degree + 1) : (i + 1) * (degree + 1)]
        vandermonde = ((nodes[i, 1:, None] - left) / (right - left)) ** powers
        solved = (at_nodes[:, 1:] - at_nodes[:, :1]) @ np.linalg.pinv(vandermonde).T
        pieces[:, i + 1, 0], pieces[:, i + 1, 1:] = (
            at_nodes[:, 0],
            solved / (right - left) ** powers,
        )
    breaks, origins = knots.copy(), np.append(knots[0], knots)
    if outside == "extend":
        return _basis(x, columns, breaks[1:-1], origins[1:-1], pieces[:, 1:-1])
    if outside == "zero":
        breaks[-1] = np.nextafter(breaks[-1], np.inf)
        return _basis(x, columns, breaks, origins, pieces)
    pieces[:, 0, 0], pieces[:, -1, 0] = pieces[:, 1, 0], values[:, -1]
    if degree and outside == "linear":
        pieces[:, 0, 1] = pieces[:, 1, 1]
        pieces[:, -1, 1] = pieces[:, -2, 1:] @ (powers * (knots[-1] - knots[-2]) ** (powers - 1))
    basis = _basis(x, columns, breaks, origins, pieces)
    if outside != "na":
        return basis
    above, below = constant(knots[0]), constant(knots[-1])
    tests = ("greater_equal", x.expression, above), ("less_equal", x.expression, below)
    nan = ("divide", constant(0), constant(0))
    return basis._replace(expression=("where", ("logical_and", *tests), x.expression, nan))


def _bounds(
    x: Observed, df: Any, knots: Any, lower: float | None, upper: float | None, outside: Any
) -> tuple[float, float]:
    """A spline's range, once the arguments that all splines share are checked."""
    if outside not in (None, "clip", "extend", "na", "zero"):
        raise ValueError('extrapolation must be left out, or "clip", "extend", "na" or "zero"')
    if df is not None and knots is not None:
        raise ValueError("give df or knots, but not both")
    lower = float(x.values.min() if lower is None else lower)
    upper = float(x.values.max() if upper is None else upper)
    if not -np.inf < lower < upper < np.inf:
        raise ValueError(f"a spline needs a range, but its bounds are {lower} and {upper}")
    return lower, upper


def _inner_knots(knots: ArrayLike, lower: float, upper: float) -> Floats:
    inner = np.sort(np.ravel(knots).astype(np.float64))
    if len(inner) > MAX_KNOTS or not ((inner >= lower) & (inner <= upper)).all():
        raise ValueError(f"there can be up to {MAX_KNOTS} knots, all from {lower} to {upper}")
    return inner


def basis_spline(
    x: Observed,
    df: int | None = None,
    knots: ArrayLike | None = None,
    degree: int = 3,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    extrapolation: str | None = None,
) -> Basis | FullBasis:
    """B-splines, with knots at quantiles."""
    lower, upper = _bounds(x, df, knots, lower_bound, upper_bound, extrapolation)
    degree = _whole(degree, "degree", 0, 7)
    if df is not None:
        least = degree + bool(include_intercept)
        n_inner = _whole(df, "df", max(least, 1), MAX_KNOTS) - least
        inside = x if extrapolation == "extend" else x.within(lower, upper)
        knots = inside.quantiles(np.linspace(0, 1, n_inner + 2)[1:-1])
    inner = _inner_knots(() if knots is None else knots, lower, upper)
    if not degree + len(inner):
        raise ValueError("a spline of degree 0 needs a knot")

    def spline(at: Floats) -> Any:
        return TRANSFORMS["bs"](at, None, inner, degree, include_intercept, lower, upper)

    basis = _tabulate(
        x, spline, np.unique([lower, *inner, upper]), degree, extrapolation or "linear"
    )
    return FullBasis(x.name, basis) if include_intercept else basis


def cubic_spline(
    x: Observed,
    df: int | None = None,
    knots: ArrayLike | None = None,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    constraints: Any = None,
    extrapolation: str | None = None,
    *,
    cyclic: bool = False,
) -> Basis:
    """Natural or cyclic cubic splines, with knots at quantiles of the distinct values."""
    lower, upper = _bounds(x, df, knots, lower_bound, upper_bound, extrapolation)
    centred = isinstance(constraints, str) and constraints == "center"
    if knots is None:
        least = 2 - cyclic - (0 if constraints is None else len(np.atleast_2d(constraints)))
        n_inner = _whole(df, "df", max(least, 1), MAX_KNOTS) - least
        distinct = np.unique(x.within(lower, upper).values)
        knots = np.quantile(distinct, np.linspace(0, 1, n_inner + 2)[1:-1])
    inner = np.unique(_inner_knots(knots, lower, upper))
    # A natural spline is linear beyond its knots by definition.
    outside = "linear" if extrapolation in (None, "extend") else str(extrapolation)

    def tabulate(constraints: Any) -> Basis:
        def spline(at: Floats) -> Any:
            return TRANSFORMS["cc" if cyclic else "cr"](at, None, inner, lower, upper, constraints)

        return _tabulate(x, spline, np.unique([lower, *inner, upper]), 3, outside)

    if cyclic and outside == "linear":
        period = upper - lower
        phase = ("remainder", ("subtract", x.expression, constant(lower)), constant(period))
        wrapped = lower + (x.values - lower) % period
        x = x._replace(expression=("add", constant(lower), phase), values=wrapped)
    if centred:
        constraints = np.array([list(map(x.mean, evaluate_basis(tabulate(None), x.values)))])
    return tabulate(constraints)


def cyclic_spline(x: Observed, *arguments: Any, **options: Any) -> Basis:
    """Cubic splines that repeat with the period of their range."""
    return cubic_spline(x, *arguments, **options, cyclic=True)


# Our version of each of formulaic's stateful transforms, by its name there.
LEARNERS: dict[str, Callable[..., Any]] = {
    "center": center,
    "scale": scale,
    "standardize": standardize,
    "poly": poly,
    "bs": basis_spline,
    "cr": cubic_spline,
    "cc": cyclic_spline,
}

# Summaries of a variable, such as x.mean(), which become constants.
SUMMARIES: dict[str, Callable[[Observed], float]] = {
    "mean": Observed.mean,
    "median": lambda x: float(x.quantiles(np.array([0.5]))[0]),
    "min": lambda x: float(x.values.min()),
    "max": lambda x: float(x.values.max()),
    "std": lambda x: x.spread(x.mean(), 1),
}
