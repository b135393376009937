"""Fast logistic regression with R's statistical care."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cylogit._core import log_sigmoid, logit, odds, odds_ratio, probability_from_odds, sigmoid
from cylogit.config import show_config
from cylogit.errors import (
    AliasedColumnWarning,
    ConvergenceError,
    CylogitError,
    InputError,
    ModelFileError,
    SeparationError,
)
from cylogit.model import Model

if TYPE_CHECKING:
    from cylogit.fitting import fit, fit_formula
    from cylogit.inference import Fit, Table, evaluate, likelihood_ratio_test

__version__ = "0.1.0"

__all__ = [
    "AliasedColumnWarning",
    "ConvergenceError",
    "CylogitError",
    "Fit",
    "InputError",
    "Model",
    "ModelFileError",
    "SeparationError",
    "Table",
    "evaluate",
    "fit",
    "fit_formula",
    "likelihood_ratio_test",
    "log_sigmoid",
    "logit",
    "odds",
    "odds_ratio",
    "probability_from_odds",
    "show_config",
    "sigmoid",
]

# A process that only scores never pays to import these.
_HOMES = {
    "fit": "fitting",
    "fit_formula": "fitting",
    "Fit": "inference",
    "Table": "inference",
    "evaluate": "inference",
    "likelihood_ratio_test": "inference",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'cylogit' has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"cylogit.{_HOMES[name]}"), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
