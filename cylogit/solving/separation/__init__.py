"""The proof of separation. It loads SciPy, so it is imported only once a fit is in doubt."""

from cylogit.errors import SeparationError
from cylogit.solving.problem import Problem
from cylogit.solving.separation.coordinates import Floats, Mask
from cylogit.solving.separation.preferences import separation_of_classes
from cylogit.solving.separation.verdict import Separation, find_separation

__all__ = ["Separation", "explain_separation", "find_separation"]


def explain_separation(
    problem: Problem, absent: Mask, hint: Floats | None
) -> SeparationError | None:
    """The error that explains why the likelihood has no maximum, or None if it has one."""
    if not problem.family.is_binary:
        return separation_of_classes(problem, absent, hint)
    separation = find_separation(problem.source, absent, problem.threads, hint)
    return None if separation is None else separation.error()
