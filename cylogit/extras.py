"""Imports of optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager

from cylogit.errors import MissingExtraError


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import inside the block into advice on which extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"this feature needs the package {error.name!r}. Install cylogit's {extra!r} extra: "
            f'pip install ".[{extra}]" in a checkout of cylogit.'
        ) from error
