"""From rows to the optimum, or to the reason why there is none."""

from cylogit.solving.estimation import estimate, pose
from cylogit.solving.problem import Problem
from cylogit.solving.result import Estimate
from cylogit.solving.solve import minimise
from cylogit.solving.source import Source

__all__ = ["Estimate", "Problem", "Source", "estimate", "minimise", "pose"]
