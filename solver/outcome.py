"""Take one question through its experiments."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from solver.engine.engine import compute
from solver.errors import EngineError, ProblemError, UserError, first_line
from solver.model import Model
from solver.models import Call, Models
from solver.sharing import SharedCalls
from solver.specs import Checkpoint, Experiment, ModelSpec
from solver.strategies import Solution


@dataclass(frozen=True)
class Outcome:
    solution: Solution
    calls: list[Call]
    seconds: float
    error: str | None = None

    @classmethod
    def failed(cls, error: str, calls: Sequence[Call] = (), seconds: float = 0) -> "Outcome":
        return cls(Solution("", [], "error"), list(calls), seconds, error)


async def solve_all(
    question: str,
    experiments: Sequence[Experiment],
    decomposers: Mapping[ModelSpec, Model],
    evaluators: Mapping[ModelSpec, Model],
) -> list[Outcome]:
    shared = {model: SharedCalls(model) for model in (*decomposers.values(), *evaluators.values())}

    async def solve_one(experiment: Experiment) -> Outcome:
        decomposer = shared[decomposers[experiment.decomposer]]
        evaluator = shared[evaluators[experiment.evaluator]] if experiment.evaluator else None
        return await solve(question, experiment, decomposer, evaluator)

    return await asyncio.gather(*map(solve_one, experiments))


async def solve(
    question: str,
    experiment: Experiment,
    decomposer: Model,
    evaluator: Model | None = None,
    on_settled: Callable[[Call], None] | None = None,
) -> Outcome:
    """A failure that belongs to this problem is an outcome; one that would hit all is raised."""
    models = Models(
        decomposer,
        evaluator,
        embedder=partial(_embed, experiment.embedder) if experiment.embedder else None,
        probe=experiment.probe,
        budget=experiment.budget,
        soft_budget=experiment.soft_budget,
        seed=experiment.seed,
        on_settled=on_settled,
    )
    start = time.perf_counter()
    try:
        solution = await experiment.strategy.solve(question, models)
        if not isinstance(solution, Solution):
            raise TypeError(f"solve must return a Solution, not {type(solution).__name__}")
    except (EngineError, UserError):
        raise
    except Exception as error:
        kind = "" if isinstance(error, ProblemError) else f"{type(error).__name__}: "
        return Outcome.failed(kind + first_line(error), models.calls, time.perf_counter() - start)
    return Outcome(solution, models.calls, time.perf_counter() - start)


async def _embed(checkpoint: Checkpoint, text: str) -> list[float]:
    def embed_here() -> list[float]:
        from solver.embedding import embed  # imports torch

        return embed(text, checkpoint.name, checkpoint.revision)

    return await compute(embed_here)
