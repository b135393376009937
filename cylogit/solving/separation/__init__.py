"""The proof of separation. It loads SciPy, so it is imported only once a fit is in doubt."""

from cylogit.solving.separation.multinomial import multinomial_separation
from cylogit.solving.separation.verdict import Separation, find_separation

__all__ = ["Separation", "find_separation", "multinomial_separation"]
