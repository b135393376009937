"""The library's errors in the command line's terms: flags for options, and rows of files."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cylogit.errors import InputError

# Quoted text is the user's own, and is never reworded.
_QUOTED = r"""(?<![\w=])(?:'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*")"""
_OPTIONS = (
    "positive|categorical|reference|trials|weights|weight_type|offset|l1|l2|firth|missing|start|"
    "max_iter|threads|unknown|intercept"
)
_PHRASES = {
    "firth=True": "--firth",
    'firth="if_separated"': "--firth-if-separated",
    "intercept=False": "--no-intercept",
}


def with_flags(message: str) -> str:
    """The message with each Python keyword argument spelled as its flag."""

    def flag(match: re.Match[str]) -> str:
        if match[0] in _PHRASES or not match[1]:
            return _PHRASES.get(match[0], match[0])
        value = match[2].strip('"')
        return f"--{match[1].replace('_', '-')} {value}".rstrip()

    return re.sub(rf"""{_QUOTED}|\b({_OPTIONS})=("\w+"|'[^']*'|\w*(?:\.\d+)?)""", flag, message)


@contextmanager
def rows_named(describe: Callable[[int], str]) -> Iterator[None]:
    """Reword each "row 7" of an InputError, which counts from 0 in whatever the library saw."""
    try:
        yield
    except InputError as error:
        pattern = rf"{_QUOTED}|\brow (\d+(?:,\d{{3}})*)\b(?! of )"
        message = re.sub(
            pattern, lambda m: describe(int(m[1].replace(",", ""))) if m[1] else m[0], str(error)
        )
        raise InputError(message) from error


def row_of(label: str, row: int) -> str:
    """The name of a file's row. People count from 1, at the row below the header."""
    return f"row {row + 1:,} of {label}"


@contextmanager
def located(label: str) -> Iterator[None]:
    """Start an InputError with the name of the file that it concerns."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from error
