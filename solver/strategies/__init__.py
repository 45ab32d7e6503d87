"""Ways to solve a problem. None of them sees torch, batches or the gold answer."""

from solver.strategies.base import Solution, Strategy
from solver.strategies.cot import ChainOfThought
from solver.strategies.dual_track import DualTrack
from solver.strategies.stepwise import Stepwise

__all__ = ["STRATEGIES", "ChainOfThought", "DualTrack", "Solution", "Stepwise", "Strategy"]

STRATEGIES: dict[str, type[Strategy]] = {
    "cot": ChainOfThought,
    "stepwise": Stepwise,
    "dual-track": DualTrack,
}
