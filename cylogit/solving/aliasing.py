"""Tells the user which columns were left out as linear combinations of others."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING

import numpy as np

from cylogit.errors import AliasedColumnWarning

if TYPE_CHECKING:
    from cylogit.solving.result import Estimate

MOST_NAMED = 20
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn_of_aliasing(result: Estimate) -> None:
    """Name the columns that were left out, in a warning that points at the user's call."""
    names = result.problem.source.names
    aliased = [repr(names[j]) for j in np.flatnonzero(result.aliased).tolist()]
    listed = ", ".join(aliased[:MOST_NAMED])
    if len(aliased) > MOST_NAMED:
        listed += f" and {len(aliased) - MOST_NAMED:,} more"
    warnings.warn(
        f"left out as aliased: {listed}. Each is a linear combination of earlier columns, so it "
        "gets coefficient 0 and no statistics. Drop it, or put it before those it duplicates.",
        AliasedColumnWarning,
        stacklevel=_depth_of_caller(),
    )


def _depth_of_caller() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return depth
