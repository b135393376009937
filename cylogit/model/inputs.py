"""How a model reads each of its variables, for the routes that score without NumPy."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from cylogit.data.terms import Factor
from cylogit.errors import InputError

if TYPE_CHECKING:
    from cylogit.data import Schema
    from cylogit.data.columns import Level
    from cylogit.data.expressions import Expression


def _leaves(expression: Expression) -> Iterator[Expression]:
    if expression[0] in ("column", "in", "python"):
        yield expression
    elif expression[0] != "constant":
        for operand in expression[1:]:
            yield from _leaves(operand)


def is_number(level: Level) -> bool:
    """Whether a float64 can stand for this level, and for no other."""
    return not isinstance(level, str) and abs(level) < 2**53


def cannot_express(label: str, target: str, reason: str) -> InputError:
    """The refusal of a term."""
    return InputError(
        f"the term {label!r} cannot be expressed in {target}, because {reason}. Compute it as a "
        "column of the data and fit again."
    )


class Inputs:
    """The levels that each variable is compared with, and a number to stand for each.

    A level stands for itself, unless one of its variable's levels is text or a huge integer. That
    variable is then in `codes`, which numbers its levels from 0, and cannot enter arithmetic.
    Terms that `target`, named in the error, cannot compute from such numbers are refused.
    """

    def __init__(self, schema: Schema, target: str) -> None:
        self.levels: dict[str, dict[Level, None]] = {}
        as_number: dict[str, str] = {}
        for term in () if schema.is_plain else schema.terms:
            for part in (part for block in term.blocks for part in block):
                leaves: Iterable[Expression] = _leaves(part.expression)
                if isinstance(part, Factor) and part.expression[0] == "column":
                    leaves = [("in", part.expression[1], part.levels)]
                for kind, name, *levels in leaves:
                    if kind == "python":
                        raise cannot_express(term.label, target, "it needs Python code")
                    if kind == "in":
                        self.levels.setdefault(name, {}).update(dict.fromkeys(levels[0]))
                    else:
                        as_number[name] = term.label
        self.codes = {
            name: {level: code for code, level in enumerate(levels)}
            for name, levels in self.levels.items()
            if not all(map(is_number, levels))
        }
        for name in sorted(self.codes.keys() & as_number.keys()):
            reason = f"it reads {name!r} as a number, which is also compared with text or ids"
            raise cannot_express(as_number[name], target, reason)

    def keys(self, expression: Expression, levels: Iterable[Level]) -> dict[float, Level]:
        """The levels that an expression can equal, under the numbers that stand for them."""
        if expression[0] == "column" and (codes := self.codes.get(expression[1])):
            return {float(codes[level]): level for level in levels}
        return {
            float(level): level
            for level in levels
            if not isinstance(level, str) and abs(level) < 1e308
        }
