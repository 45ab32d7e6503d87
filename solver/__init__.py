"""Strategies, grading and the inference engine. Nothing here imports Ray."""

from typing import TYPE_CHECKING

from solver.budget import TokenBudget
from solver.cache import RejectionCache
from solver.errors import UserError
from solver.grading import grade
from solver.lazy import lazy_exports

if TYPE_CHECKING:
    from solver.api import solve_problem_collaboratively
else:
    __getattr__ = lazy_exports(__name__, {"solve_problem_collaboratively": "solver.api"})

__all__ = [
    "RejectionCache",
    "TokenBudget",
    "UserError",
    "grade",
    "solve_problem_collaboratively",
]
