"""Strategies that gather data about a model instead of solving: for `judge`, `prepare`, `train`."""

from solver.strategies import Strategy
from solver.surveys.rollouts import Rollouts
from solver.surveys.scoring import ExplainScore, ScoreSteps
from solver.surveys.states import ReadChains, ReadStep

SURVEYS: dict[str, type[Strategy]] = {
    "survey-scores": ScoreSteps,
    "survey-feedback": ExplainScore,
    "survey-rollouts": Rollouts,
    "survey-chains": ReadChains,
    "survey-states": ReadStep,
}
