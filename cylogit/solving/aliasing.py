"""Tells the user which columns were left out as linear combinations of others."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING

from cylogit.errors import AliasedColumnWarning

if TYPE_CHECKING:
    from cylogit.solving.result import Estimate

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn_of_aliasing(result: Estimate) -> None:
    """Name the columns that were left out, in a warning that points at the user's call."""
    assert result.null_space is not None
    problem = result.problem
    relations = result.null_space.describe(problem.source.names, problem.family.empty_column)
    warnings.warn(
        f"left out as aliased: {relations}. Such a column gets coefficient 0 and no statistics. "
        "Drop it, or put it before those it duplicates.",
        AliasedColumnWarning,
        stacklevel=_depth_of_caller(),
    )


def _depth_of_caller() -> int:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, depth = frame.f_back, depth + 1
    return depth
