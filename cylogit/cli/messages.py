"""The library's errors in the command line's terms: flags for options, and rows of files."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cylogit.errors import InputError, UnfinishedFitError

_PHRASES = {
    "firth=True": "--firth",
    'firth="if_separated"': "--firth-if-separated",
    "intercept=False": "--no-intercept",
    'missing="drop"': "--missing drop",
    'weight_type="': '--weight-type "',
    "pass trials=": "pass --trials",
}
_REMEDIES = ("l1", "l2", "max_iter", "start")  # What a fit without an estimate may advise.


def with_flags(error: BaseException | str) -> str:
    """An error's message or a report, with the option that it concerns spelled as its flag."""
    message, option = str(error), getattr(error, "option", None)
    for phrase, flag in _PHRASES.items():
        message = message.replace(phrase, flag)
    for name in _REMEDIES if isinstance(error, UnfinishedFitError) else filter(None, [option]):
        flag = "--" + name.replace("_", "-")
        for end in " .,)":  # No value follows.
            message = message.replace(f"{name}={end}", flag + end)
        message = message.replace(f"{name}=", flag + " ")
    return message


@contextmanager
def rows_named(describe: Callable[[int], str]) -> Iterator[None]:
    """Rename the row of an InputError, which counts from 0 in whatever the library saw."""
    try:
        yield
    except InputError as error:
        if error.row is None:
            raise
        message, name = str(error), describe(error.row)
        old = f"row {error.row:,}" if f"row {error.row:,}" in message else f"row {error.row}"
        message = message.replace(old, name, 1) if old in message else f"{name}: {message}"
        raise InputError(message, column=error.column, option=error.option) from error
