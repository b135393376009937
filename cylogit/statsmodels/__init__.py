"""statsmodels' Logit and logit, on cylogit's solver."""

from cylogit.extras import needs_extra

with needs_extra("statsmodels"):
    from cylogit.statsmodels.model import Logit

logit = Logit.from_formula

__all__ = ["Logit", "logit"]
