"""Which of an outcome's two labels is the event."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from cylogit.data.columns import Level, as_level, listing
from cylogit.errors import InputError

Labels: TypeAlias = tuple[Level, Level]

_CONVENTIONS = [(0, 1), (-1, 1), ("no", "yes"), ("false", "true"), ("0", "1"), ("-1", "1")]


def _fold(label: Level) -> Level:
    """The label with the case of yes, no, true and false taken away."""
    if isinstance(label, str) and label.lower() in ("no", "yes", "false", "true"):
        return label.lower()
    return label


def one_class(name: str, detail: str) -> InputError:
    """The error for an outcome that does not vary."""
    return InputError(
        f"{name} has only one class: {detail}. A model needs both events and non-events."
    )


def choose_labels(seen: Sequence[Level], positive: object, name: str) -> Labels:
    """(negative, positive), from the labels that occur."""
    if positive is None and len(seen) == 2 and seen[0] == 0 and seen[1] == 1:
        return seen[0], seen[1]
    spelling = {_fold(label): label for label in sorted(seen, key=str, reverse=True)}
    if len(spelling) == 1:
        raise one_class(name, f"every row fitted is {seen[0]!r}")
    found = listing(sorted(spelling.values(), key=lambda label: (isinstance(label, str), label)))
    if len(spelling) != 2:
        raise InputError(
            f"{name} must be binary, but has {len(spelling):,} distinct values: {found}. Recode "
            "it to two labels; for counts of successes, pass trials=."
        )
    if positive is None:
        for negative, event in _CONVENTIONS:
            if spelling.keys() == {negative, event}:
                return spelling[negative], spelling[event]  # type: ignore[index]
        raise InputError(
            f"{name} has the labels {found}, and guessing which is the event could flip every "
            "sign. Name it with positive=."
        )
    wanted = as_level(positive, "positive")
    if wanted is None or _fold(wanted) not in spelling:
        raise InputError(f"positive={positive!r} is not one of the labels of {name}: {found}.")
    event = spelling.pop(_fold(wanted))
    return next(iter(spelling.values())), event


def class_of(label: Level | None, labels: Labels) -> int:
    """0 for the negative label, 1 for the positive, and -1 for anything else."""
    if label is None:
        return -1
    return {_fold(labels[0]): 0, _fold(labels[1]): 1}.get(_fold(label), -1)
