"""From rows to the optimum, or to the reason why there is none."""

from cylogit.solving.problem import Problem
from cylogit.solving.solution import Held, Solution
from cylogit.solving.solve import solve, solve_problem

__all__ = ["Held", "Problem", "Solution", "solve", "solve_problem"]
