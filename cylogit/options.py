"""Checks of the options that say what to solve, for every way of fitting."""

from __future__ import annotations

from math import inf
from numbers import Integral
from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit.arguments import check_choice, real_or_nan
from cylogit.errors import InputError

if TYPE_CHECKING:
    from cylogit._core import Floats


def read_penalty(value: Any, name: str) -> float:
    """The strength of a penalty."""
    if not 0 <= real_or_nan(value) < inf:
        raise InputError(f"{name} must be a finite number, 0 or more, not {value!r}.")
    return float(value)


def read_objective(l1: Any, l2: Any, firth: Any) -> tuple[float, float, bool | str]:
    """The penalties, and True, False or "if_separated"."""
    l1, l2 = read_penalty(l1, "l1"), read_penalty(l2, "l2")
    check_choice(firth, "firth", (True, False, "if_separated"))
    if firth and (l1 or l2):
        raise InputError("firth cannot be combined with l1 or l2. Choose one of the penalties.")
    return l1, l2, firth if isinstance(firth, str) else bool(firth)


def read_max_iter(max_iter: Any) -> int:
    """The most iterations on all of the rows."""
    if not isinstance(max_iter, Integral) or int(max_iter) < 1:
        raise InputError(f"max_iter must be a positive whole number, not {max_iter!r}.")
    return min(int(max_iter), 1 << 30)


def read_start(start: Any, width: int, intercept: bool) -> Floats | None:
    """Starting values, in the order of a fit's `params`."""
    if start is None:
        return None
    try:
        values = np.array(start, np.float64)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"start must be a sequence of numbers, not {start!r}.") from None
    if values.shape != (width,):
        order = ", the intercept first" if intercept else ""
        raise InputError(
            f"start must hold {width} values{order}, as `params` does, but has shape "
            f"{values.shape}."
        )
    if not np.isfinite(values).all():
        place = np.flatnonzero(~np.isfinite(values))[0]
        raise InputError(f"start holds {values[place]} at position {place}. Give finite values.")
    return values
