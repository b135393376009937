"""What the rest of cylogit needs to know about a likelihood."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from cylogit._core import row_derivatives
from cylogit.errors import InputError
from cylogit.families.layout import Layout

if TYPE_CHECKING:
    from collections.abc import Sequence

    from numpy.typing import NDArray

    from cylogit._core import Floats, Rows
    from cylogit.data import Outcome
    from cylogit.families.response import Response


class Family:
    """A likelihood, as Python sees it. Its arithmetic is in src/kernels/families/.

    A fit's `params` are one or more equations end to end, each an intercept, if there is one, and
    a coefficient for each column. Before them come any extra parameters, which belong to no column.
    The defaults below suit a family of one equation.
    """

    name: str
    response: type[Response]  # The probabilities and derivatives that inference is made of.
    takes_firth = False
    is_binary = False  # Whether the kernels and the proof of separation read a Sample as it is.
    has_strata = False  # Whether strata, not rows, are independent. Its `view` is then a copy.
    empty_column = "is 0 in every row"  # What is wrong with a column that its `view` makes 0.

    def check(self, outcome: Outcome) -> None:
        """Refuse, by name, what the family cannot fit."""

    def refusal(self, option: str, advice: str) -> InputError:
        """The error for an option that the family does not take."""
        return InputError(f'family="{self.name}" takes no {option}=. {advice}', option=option)

    def view(self, rows: Rows, n_classes: int, penalised: bool) -> Rows:
        """The rows as this family's kernels read them. Viewing them twice changes nothing."""
        return rows

    def places(self, rows: Rows) -> NDArray[np.int64] | None:
        """Where each row of the `view` stands among these, or None if it keeps their order."""
        return None

    def responses(self, rows: Rows) -> Floats:
        """Each row's mean class number, or NaN if it is deleted."""
        classes = np.array(rows.events, np.float64)
        if rows.keep is not None:
            classes[~rows.keep] = np.nan
        if rows.weights is not None:
            classes[np.asarray(rows.weights) == 0] = np.nan
        return classes

    def base_rate_loss(self, class_weights: Floats, intercept: bool) -> float:
        """The least loss of a model with no predictors and no offset."""
        weights = np.sort(class_weights[class_weights > 0])
        if not intercept:
            return float(weights.sum() * np.log(len(class_weights)))
        others = weights.sum() - weights
        others[-1] = weights[:-1].sum()  # The difference would lose a rare class's digits.
        return float(weights @ np.log1p(others / weights))

    def coefficients(self, params: Floats, rows: Rows) -> tuple[Floats, Any]:
        """Split params into a Model's `coef` and its constants: intercepts or cutpoints."""
        return (params[1:], params.item(0)) if rows.intercept else (params, 0.0)

    def join(
        self, coef: Floats, constants: Any, intercept: bool, penalised: bool = False
    ) -> Floats:
        """The inverse of `coefficients`: a Model's numbers as a Fit's params."""
        return np.concatenate(((constants,), coef)) if intercept else coef

    def split(self, params: Floats, rows: Rows) -> tuple[Floats, Floats]:
        """Params as the solver has them: a row for each equation, and the extra parameters."""
        return params.reshape(rows.n_equations, -1), params[:0]

    def check_start(self, params: Floats, rows: Rows) -> None:
        """Refuse starting values at which there is no likelihood."""

    def row_gradients(self, params: Floats, rows: Rows, threads: int) -> Floats:
        """The derivative of each row's weighted loss in each equation: (equations, rows).

        Then comes its derivative in each extra parameter. All are 0 in a deleted row. The rows are
        a `view`, and `params` are theirs.
        """
        equations = params.reshape(rows.n_equations, -1)
        coef = np.ascontiguousarray(equations[:, int(rows.intercept) :])
        intercepts = equations[:, 0].copy() if rows.intercept else np.zeros(len(coef))
        return row_derivatives(rows, coef, intercepts, threads)[0].T

    def layout(
        self, n_classes: int, n_columns: int, intercept: bool, penalised: bool = False
    ) -> Layout:
        """Where each equation stands in those params."""
        return Layout(n_columns + intercept, n_columns, (0,) * intercept, (int(intercept),), (1,))

    def names(
        self, classes: Sequence[object], columns: tuple[str, ...], intercept: bool, penalised: bool
    ) -> tuple[str, ...]:
        """The names of those params."""
        return ("Intercept", *columns) if intercept else columns

    def describe(self, outcome: str, classes: Sequence[object], penalised: bool) -> str:
        """The line of a summary that says what is modelled."""
        return f"Event: {outcome} = {classes[1]} (against {classes[0]})"

    def reading(self, classes: Sequence[object]) -> list[str]:
        """Notes that say what an odds ratio compares, if that needs saying."""
        return []

    def parameters(
        self, coef: Floats, constants: Any, classes: NDArray[np.intp], rows: Rows
    ) -> Floats:
        """Join a Model's numbers into params, as a start.

        `classes` gives the place in that Model of each class of the rows, or -1 if it has none.
        """
        raise NotImplementedError

    def redundant(self, free: NDArray[np.bool_], rows: Rows) -> NDArray[np.bool_]:
        """Of the coefficients that nothing penalises or bounds, those to fix at 0 to identify it.

        Both masks have a row for each equation.
        """
        return np.zeros_like(free)

    def identify(self, params: Floats, free: NDArray[np.bool_], rows: Rows) -> Floats:
        """The conventional choice among params that give the same probabilities.

        `free` marks the columns of one equation that nothing penalises or bounds.
        """
        return params

    def separates(self, counts: NDArray[np.intp]) -> NDArray[np.bool_]:
        """Whether each level's coefficient diverges, from a row of its counts in each class."""
        return np.asarray((counts == 0).any(axis=1))

    def preferences(self, values: Floats, classes: NDArray[np.intp], rows: Rows) -> Any:
        """Reduce separation to the binary case; see solving/separation/preferences.py.

        Given dense rows, with their intercept, and their classes, returns a sparse matrix over
        params. The likelihood has no maximum if and only if some direction makes none of its rows
        negative and one positive.
        """
        raise NotImplementedError
