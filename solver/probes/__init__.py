"""Strategies that gather data about a model instead of solving: for `judge`, `prepare`, `train`."""

from solver.probes.rollouts import Rollouts
from solver.probes.scoring import ExplainScore, ScoreSteps
from solver.strategies import Strategy

PROBES: dict[str, type[Strategy]] = {
    "probe-scores": ScoreSteps,
    "probe-feedback": ExplainScore,
    "probe-rollouts": Rollouts,
}
