from collections.abc import Mapping
from enum import IntEnum
from typing import Any, final

from cylogit.data.columns import Level

Operation: Mapping[str, IntEnum]

@final
class Scorer:
    def __init__(self, reader: Any) -> None: ...
    def __call__(self, row: Any, /, *, offset: float | str | None = None) -> float: ...
    def log_odds(self, row: Any, /, *, offset: float | str | None = None) -> float: ...
    @property
    def variables(self) -> tuple[str, ...]: ...
    @property
    def codes(self) -> dict[str, dict[Level, int]]: ...
