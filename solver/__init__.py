"""Strategies, grading and the inference engine. Nothing here imports Ray."""

from typing import TYPE_CHECKING

from solver.budget import TokenBudget
from solver.cache import EmbeddingRejectionCache, RejectionCache
from solver.calculator.arithmetic import calculate
from solver.errors import UserError
from solver.grading import grade
from solver.lazy import lazy_exports
from solver.voting import extract_answer, majority_vote

if TYPE_CHECKING:
    from solver.api import solve_problem_collaboratively
else:
    __getattr__ = lazy_exports(__name__, {"solve_problem_collaboratively": "solver.api"})

__all__ = [
    "EmbeddingRejectionCache",
    "RejectionCache",
    "TokenBudget",
    "UserError",
    "calculate",
    "extract_answer",
    "grade",
    "majority_vote",
    "solve_problem_collaboratively",
]
