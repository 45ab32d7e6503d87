"""Strategies that gather data about a model instead of solving: for `judge`, `prepare`, `train`."""

from solver.strategies import Strategy
from solver.surveys.rollouts import Rollouts
from solver.surveys.scoring import ExplainScore, ScoreSteps

SURVEYS: dict[str, type[Strategy]] = {
    "survey-scores": ScoreSteps,
    "survey-feedback": ExplainScore,
    "survey-rollouts": Rollouts,
}
