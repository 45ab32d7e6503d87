"""Dual-Track on models that the caller has loaded, without Ray."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from solver.blocking import run_blocking
from solver.chat import Chat
from solver.engine import memory
from solver.engine.engine import compute
from solver.engine.weights import borrow
from solver.errors import UserError
from solver.grading import read_answer
from solver.local import LocalModel, end_tokens
from solver.model import Model
from solver.models import Call, Models, Role
from solver.prompts import TRAINED_FORMATS
from solver.steps import read_candidate
from solver.strategies import DualTrack

# One problem's prompts, with room to spare.
_KV_TOKENS_PER_PROBLEM = 8192
_PROBLEMS_AT_ONCE = 32


def solve_problem_collaboratively(
    problem: str,
    decomp_model: Any,
    decomp_tokenizer: Any,
    eval_model: Any,
    eval_tokenizer: Any,
    max_steps: int = 10,
    score_threshold: float = 2.0,
    max_retries: int = 2,
    max_token_budget: int | None = None,
) -> dict[str, Any]:
    """Solve one problem with loaded transformers or peft models, which are left as they were."""
    return solve_with_loaded(
        [problem],
        (decomp_model, decomp_tokenizer),
        (eval_model, eval_tokenizer),
        max_token_budget,
        max_steps=max_steps,
        score_threshold=score_threshold,
        max_retries=max_retries,
    )[0]


def solve_with_loaded(
    questions: Sequence[str],
    decomposer: tuple[Any, Any],
    evaluator: tuple[Any, Any],
    budget: int | None,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Each role is a model and its tokenizer. A model with an adapter counts as trained."""
    if not all(question.strip() for question in questions):
        raise UserError("the problem is empty")
    roles: dict[Role, tuple[Any, Any]] = {"decomposer": decomposer, "evaluator": evaluator}
    for role, (model, _) in roles.items():
        if getattr(model, "peft_config", None):
            settings |= {k: v for k, v in TRAINED_FORMATS[role].items() if hasattr(DualTrack, k)}
    strategy = DualTrack(**settings)

    async def solve_batch() -> list[dict[str, Any]]:
        borrowed = await compute(lambda: _borrow([decomposer, evaluator], len(questions)))
        turns = asyncio.Semaphore(_PROBLEMS_AT_ONCE)

        async def solve_one(question: str) -> dict[str, Any]:
            models = Models(*borrowed, budget=budget)
            async with turns:
                solution = await strategy.solve(question, models)
            return {
                "problem": question,
                "final_steps": solution.steps,
                "all_evaluations": [_evaluation(c) for c in models.calls if _was_scored(c)],
                "num_steps": len(solution.steps),
                "final_answer": read_answer(solution.output).text,
                "stop_reason": solution.stop_reason,
                "generated_tokens": sum(c.completion.generated_tokens for c in models.calls),
            }

        try:
            return await asyncio.gather(*map(solve_one, questions))
        finally:
            await compute(lambda: None)  # a pass may still be using the caller's model

    with ExitStack() as stack:
        for model, _ in (decomposer, evaluator):
            stack.enter_context(_evaluating(model))
        return run_blocking(solve_batch())


def _borrow(roles: list[tuple[Any, Any]], problems: int) -> list[Model]:
    engines = {}
    borrowed: list[Model] = []
    for wrapped, tokenizer in roles:
        if any(
            config.is_prompt_learning for config in getattr(wrapped, "peft_config", {}).values()
        ):
            raise UserError("prompt-learning adapters are not supported; use LoRA")
        model = wrapped.get_base_model() if hasattr(wrapped, "get_base_model") else wrapped
        if model not in engines:
            per_token = memory.kv_bytes_per_token(model.config, model.dtype) * len(roles)
            fits = memory.kv_capacity(memory.free_bytes(model.device), per_token, model.device)
            kv_tokens = min(fits, problems * _KV_TOKENS_PER_PROBLEM)
            engines[model] = borrow(model).engine(kv_tokens)
        borrowed.append(LocalModel(engines[model], Chat(tokenizer), end_tokens(model, tokenizer)))
    return borrowed


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    training = [module for module in model.modules() if module.training]
    model.eval()
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _was_scored(call: Call) -> bool:
    return call.role == "decomposer" and call.score is not None


def _evaluation(call: Call) -> dict[str, Any]:
    return {
        "step_number": call.step,
        "step": read_candidate(call.text).text,
        "scores": {"Raw_Score": call.score, "Expected_Score": call.expected_score},
        "feedback": call.feedback or "",
        "retry_attempt": call.attempt,
        "outcome": call.outcome,
    }
