"""Profile-likelihood intervals and tests, penalised for a Firth fit.

Holding coefficient j at v and refitting the rest raises the objective by some amount d(v). The
signed root r(v) = sqrt(2 d(v)) is nearly linear in v, and a bound is where it reaches z.
"""

from __future__ import annotations

import math
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import ConvergenceError
from cylogit.inference.distributions import chi_square_p_value, row_norms
from cylogit.solving.constrained import Constrained
from cylogit.solving.peaks import LEAST_GAIN, SAFE_BEND_IN_PROFILE, bends_beyond, scattered_moves

if TYPE_CHECKING:
    from cylogit._core import Floats
    from cylogit.solving import Estimate
    from cylogit.solving.constrained import Held

_TOLERANCE = 1e-9  # Of a bound, in standard errors.
_MOST_STEPS = 100
_ROUNDING = 16 * 2.0**-53  # Of an objective, relative to its size.


class Profiler:
    """The profiles of one fit."""

    def __init__(self, solution: Estimate) -> None:
        assert solution.root is not None  # Penalised fits are refused before they get here.
        self.solution = solution
        self.constrained = Constrained(solution)
        self.root = solution.root
        self.params = solution.params
        self.std_errors = row_norms(self.root)
        self.estimated = np.flatnonzero(~solution.aliased).tolist()

    def bounds(self, z: float) -> Floats:
        """The interval of each coefficient, for the normal quantile z."""
        bounds = np.full((len(self.params), 2), np.nan)
        for j in self.estimated:
            bounds[j] = self._bound(j, -1, z), self._bound(j, 1, z)
        return bounds

    def p_values(self) -> Floats:
        """The likelihood-ratio test that each coefficient is 0."""
        p_values = np.full(len(self.params), np.nan)
        for j in self.estimated:
            p_values[j] = chi_square_p_value(self.statistic(j), 1)
        return p_values

    def statistic(self, j: int) -> float:
        """Twice the rise in the objective with coefficient j held at 0."""
        try:
            held = self._held(j, 0.0)
        except ConvergenceError:
            if self.solution.firth:
                raise
            refit = self.constrained.refit_without(np.arange(len(self.params)) == j)
            return max(2 * (refit.objective - self.solution.objective), 0.0)
        return 2 * self._rise(j, 0.0, self._better_peak(j, 0.0, held) or held)

    def _held(self, j: int, value: float, halvings: int = 8) -> Held:
        """The optimum with j held, by way of the midpoint if it is too far to reach at once."""
        try:
            return self.constrained.held(j, value)
        except ConvergenceError:
            if not halvings:
                raise
        nearer = self._held(j, (self.params[j] + value) / 2, halvings - 1)
        return self._follow(j, value, nearer)

    def _rise(self, j: int, value: float, held: Held) -> float:
        """d(value). Under huge weights or tiny steps, rounding swamps a difference of objectives.

        The cubic through the curvature at the estimate and the slope at `value` then does better.
        """
        rise = held.objective - self.solution.objective
        distance = value - self.params[j]
        cubic = (distance / self.std_errors[j]) ** 2 / 6 + held.slope * distance / 3
        is_as_good = abs(cubic - rise) <= _ROUNDING * abs(held.objective)
        return float(max(cubic if is_as_good else rise, 0.0))

    def _bound(self, j: int, side: int, z: float) -> float:
        value, held = self._crossing(j, side, z, z, None)
        for _ in range(_MOST_STEPS):
            better = self._better_peak(j, value, held)
            if better is None:
                return value
            distance = abs(value - self.params[j]) / self.std_errors[j]
            value, held = self._crossing(j, side, z, distance, better)
        raise self._failure(j)

    def _crossing(
        self, j: int, side: int, z: float, t: float, last: Held | None
    ) -> tuple[float, Held]:
        """Newton's method for r = z within a bracket, from t standard errors out."""
        estimate, unit = float(self.params[j]), side * float(self.std_errors[j])
        inside, outside = 0.0, math.inf
        last_t, last_r = 0.0, 0.0
        for _ in range(_MOST_STEPS):
            value = estimate + unit * t
            try:
                held = self._follow(j, value, last)
            except ConvergenceError:  # So far out that the likelihood underflows: come back.
                t = (last_t + t) / 2
                continue
            r = math.sqrt(2 * self._rise(j, value, held))
            inside, outside = (t, outside) if r < z else (inside, t)
            slope = held.slope * unit / r if r else 0.0
            step = (z - r) / slope if slope > 0 else math.inf
            if abs(step) < 1e-2 and t != last_t:
                # The gap between tangent and secant gives the second-order term of the step.
                correction = -(slope - (r - last_r) / (t - last_t)) / (t - last_t) * step**2 / slope
                if max(abs(correction), abs(step) ** 3) < _TOLERANCE:
                    return estimate + unit * (t + step + correction), held
                if abs(correction) < abs(step):  # Otherwise it is the rounding of r.
                    step += correction
            if outside - inside < _TOLERANCE * t or estimate + unit * (t + step) == value:
                return value, held
            last_t, last_r, last = t, r, held
            t = min(t + step, (1.25 if self._may_have_several_peaks else 3) * t)
            if not inside < t < outside:
                t = min((inside + outside) / 2, 3 * last_t)
        raise self._failure(j)

    def _follow(self, j: int, value: float, last: Held | None) -> Held:
        """The optimum at `value`, started on the line from the estimate through the last one."""
        if last is None or last.params[j] == self.params[j]:
            return self.constrained.held(j, value)
        path = last.params - self.params
        held = self.constrained.held(
            j, value, self.params + path * (value - self.params[j]) / path[j]
        )
        if self._may_have_several_peaks:  # That line can lead off the peak being followed.
            with suppress(ConvergenceError):
                held = min(
                    held, self.constrained.held(j, value, last.params), key=lambda h: h.objective
                )
        return held

    @cached_property
    def _may_have_several_peaks(self) -> bool:
        return (
            self.solution.firth
            and len(self.estimated) >= 2
            and bends_beyond(self.solution, SAFE_BEND_IN_PROFILE)
        )

    def _better_peak(self, j: int, value: float, held: Held) -> Held | None:
        """The best optimum that scattered starts reach, if it beats `held`."""
        if not self._may_have_several_peaks:
            return None
        root = self.root
        own = root[j] / self.std_errors[j]
        centre = self.params + root @ own * ((value - self.params[j]) / self.std_errors[j])
        draws = scattered_moves(root.shape[1])
        draws -= np.outer(draws @ own, own)  # These moves leave coefficient j alone.
        # `held` may lie a last step away from `value`, so it is carried there along its slope.
        best, to_beat = None, held.objective + held.slope * (value - held.params[j]) - LEAST_GAIN
        for start in centre + draws @ root.T:
            with suppress(ConvergenceError):  # A start is only a guess.
                found = self.constrained.held(j, value, start)
                if found.objective < to_beat:
                    best, to_beat = found, found.objective - LEAST_GAIN
        return best

    def _failure(self, j: int) -> ConvergenceError:
        name = self.solution.problem.source.names[j]
        return ConvergenceError(
            f'the profile of {name!r} did not reach its bound. Use method="wald", or a lower level.'
        )
