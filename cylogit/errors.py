"""Every exception and warning that cylogit raises."""

from collections.abc import Sequence
from typing import Any


class CylogitError(Exception):
    """The base of all of cylogit's errors."""


class InputError(CylogitError, ValueError):
    """The data or an option cannot be used as given.

    Parameters
    ----------
    message : str
        What is wrong, where, and what to do next.
    row : int, optional
        The position of the row at fault among those given, counted from 0.
    column : str, optional
        The name of the column at fault.
    option : str, optional
        The name of the argument that is at fault, or that would settle the matter.
    """

    def __init__(
        self,
        message: str,
        *,
        row: int | None = None,
        column: str | None = None,
        option: str | None = None,
    ) -> None:
        super().__init__(message)
        self.row = None if row is None else int(row)
        self.column = column
        self.option = option


class UnfinishedFitError(CylogitError):
    """There is no estimate. `last_params` is where the solver gave up, if it got anywhere."""

    last_params: Any = None


class SeparationError(UnfinishedFitError, ValueError):
    """Some estimates are infinite, because the columns predict some outcomes perfectly.

    `columns` names the predictors whose estimates diverge, and `n_rows` counts the rows that
    are predicted perfectly.
    """

    def __init__(self, message: str, columns: Sequence[str] = (), n_rows: int = 0) -> None:
        super().__init__(message)
        self.columns = list(columns)
        self.n_rows = n_rows


class ConvergenceError(UnfinishedFitError):
    """The solver stopped short of the optimum, so there is no result."""


class ModelFileError(CylogitError):
    """A model file is damaged, too large or from a newer release."""


class MissingExtraError(CylogitError, ImportError):
    """A feature needs a package that is not installed."""


class AliasedColumnWarning(UserWarning):
    """A column is a linear combination of earlier ones, and was left out of the fit."""
