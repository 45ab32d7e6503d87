"""An outcome as a row of `results` and rows of `calls`. The driver adds the problem and verdict."""

import json
from typing import Any, NamedTuple

from solver.models import Call
from solver.outcome import Outcome
from solver.specs import Experiment
from solver.strategies.growing import GrowsChains

Row = dict[str, Any]


class Record(NamedTuple):
    result: Row
    calls: list[Row]


def record(experiment: Experiment, outcome: Outcome, replica: str) -> Record:
    calls = [_call_row(call) for call in outcome.calls]
    proposals = [call for call in calls if call["role"] == "decomposer"]
    generated = sum(call["generated_tokens"] for call in calls)
    proposed = sum(call["generated_tokens"] for call in proposals)
    checkpoint = experiment.decomposer.checkpoint
    has_chains = isinstance(experiment.strategy, GrowsChains)  # whose attempts number the chains
    result = {
        "experiment": experiment.name,
        "method": experiment.method,
        "strategy": experiment.strategy_name,
        "model": checkpoint.served or checkpoint.name,
        "budget": experiment.budget,
        "seed": experiment.seed,
        "output": outcome.solution.output,
        "steps": outcome.solution.steps,
        "stop_reason": outcome.solution.stop_reason,
        "error": outcome.error,
        "details": json.dumps(outcome.solution.details, default=str),
        "generated_tokens": generated,
        "decomposer_tokens": proposed,
        "evaluator_tokens": generated - proposed,
        "prompt_tokens": sum(call["prompt_tokens"] for call in calls),
        "cached_tokens": sum(call.completion.cached_tokens for call in outcome.calls),
        "retries": 0 if has_chains else sum(call["attempt"] > 0 for call in proposals),
        "cache_hits": sum(call.cache_hit for call in outcome.calls),
        "seconds": outcome.seconds,
        "replica": replica,
    }
    return Record(result, calls)


def _call_row(call: Call) -> Row:
    return {
        "call": call.number,
        "role": call.role,
        "step": call.step,
        "attempt": call.attempt,
        "prompt": call.completion.prompt,
        "text": call.text,
        "prompt_tokens": call.completion.prompt_tokens,
        "generated_tokens": call.completion.generated_tokens,
        "temperature": call.request.temperature,
        "finish_reason": call.completion.finish_reason,
        "score": call.score,
        "expected_score": call.expected_score,
        "feedback": call.feedback,
        "outcome": call.outcome,
    }
