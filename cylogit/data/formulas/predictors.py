"""A formula applied to a table."""

from __future__ import annotations

import sys
from collections import ChainMap
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from cylogit.data.coding import Draft, Outline, find_levels
from cylogit.data.columns import Mask
from cylogit.data.expressions import evaluate
from cylogit.data.formulas.parsing import Piece, parse, parse_code
from cylogit.data.formulas.translation import Translator
from cylogit.data.frames import read_table
from cylogit.data.predictors import Response, is_factor, read_categorical
from cylogit.data.terms import Numeric
from cylogit.errors import InputError


def callers_names() -> Mapping[str, Any]:
    """The variables of the nearest caller outside cylogit."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "cylogit":
        frame = frame.f_back
    return ChainMap(frame.f_locals, frame.f_globals)


class FormulaPredictors:
    """The terms of a formula over a table. "." leaves out the `reserved` columns."""

    named = True

    def __init__(
        self,
        formula: str,
        data: Any,
        categorical: Any,
        reserved: Collection[str],
        context: Mapping[str, Any] | None,
    ) -> None:
        if not isinstance(formula, str):
            raise InputError(
                f'the formula must be text such as "y ~ a + b", not a {type(formula).__name__}.'
            )
        frame = read_table(data)
        if frame is None:
            raise InputError(
                f"a formula needs a table or a dict of columns, not a {type(data).__name__}."
            )
        self.frame, self.n_rows = frame, frame.n_rows
        self.parsed = parse(formula, tuple(name for name in frame.names if name not in reserved))
        self.listed = read_categorical(categorical, frame)
        self.context = callers_names() if context is None else context

    @property
    def variables(self) -> list[str]:
        """The columns that the terms mention."""
        found: list[str] = []
        for piece in dict.fromkeys(piece for term in self.parsed.terms for piece in term):
            with suppress(SyntaxError):
                found += (
                    parse_code(piece.text, self.frame)[1].values()
                    if piece.is_code
                    else [piece.name]
                )
        return found

    def _draft(self, piece: Piece, keep: Mask | None, frequencies: Any) -> Draft:
        name = piece.name
        if piece.is_code:
            return Translator(name, piece.text, self.frame, self.context, keep, frequencies).draft()
        if is_factor(self.frame, name, self.listed):
            return find_levels(name, ("column", name), self.frame, keep)
        return Numeric(name, ("column", name))

    def response(self) -> Response:
        """The outcome."""
        piece = self.parsed.response
        if not piece.is_code:
            return Response(piece.name, self.frame.values(piece.name))
        translator = Translator(piece.name, piece.text, self.frame, self.context, None, None)
        expression = getattr(translator.draft(), "expression", None)
        if expression is None:
            raise InputError(f"the outcome {piece.name!r} must be one column.")
        return Response(piece.name, evaluate(expression, self.frame), translator.has_learned)

    def outline(self, keep: Mask | None, frequencies: Any) -> Outline:
        """The terms, with levels and transforms learned from the kept rows."""
        pieces = dict.fromkeys(piece for term in self.parsed.terms for piece in term)
        drafts = {piece: self._draft(piece, keep, frequencies) for piece in pieces}
        return {
            ":".join(piece.name for piece in term): tuple(drafts[piece] for piece in term)
            for term in self.parsed.terms
        }
