"""Ways to solve a problem. None of them sees torch, batches or the gold answer."""

from solver.strategies.adaptive import Adaptive
from solver.strategies.base import Solution, Strategy, closing_answer
from solver.strategies.calculator import Calculator
from solver.strategies.consensus import Consensus
from solver.strategies.cot import ChainOfThought
from solver.strategies.dual_track import DualTrack
from solver.strategies.mcts import TreeSearch
from solver.strategies.self_consistency import SelfConsistency
from solver.strategies.stepwise import Stepwise

__all__ = [
    "STRATEGIES",
    "Adaptive",
    "Calculator",
    "ChainOfThought",
    "Consensus",
    "DualTrack",
    "SelfConsistency",
    "Solution",
    "Stepwise",
    "Strategy",
    "TreeSearch",
    "closing_answer",
]

STRATEGIES: dict[str, type[Strategy]] = {
    "cot": ChainOfThought,
    "stepwise": Stepwise,
    "dual-track": DualTrack,
    "adaptive": Adaptive,
    "self-consistency": SelfConsistency,
    "consensus": Consensus,
    "mcts": TreeSearch,
    "calculator": Calculator,
}
