"""Dual-Track over GSM8K with models that the caller has loaded."""

from typing import Any

from jobs.data.problems import load_problems
from jobs.data.spec import DataSpec
from solver.api import solve_with_loaded
from solver.errors import UserError
from solver.grading import is_correct


def test_on_gsm8k(
    decomp_model: Any,
    decomp_tokenizer: Any,
    eval_model: Any,
    eval_tokenizer: Any,
    num_samples: int = 50,
    max_steps: int = 10,
    score_threshold: float = 2.0,
    max_retries: int = 2,
    max_token_budget: int | None = None,
    *,
    data: str = "gsm8k",
) -> list[dict[str, Any]]:
    """`solve_problem_collaboratively` on the first problems, batched, with each one's verdict."""
    if num_samples < 1:
        raise UserError(f"num_samples must be at least 1, not {num_samples}")
    problems = load_problems(DataSpec(data=data))[:num_samples]
    solved = solve_with_loaded(
        [problem.question for problem in problems],
        (decomp_model, decomp_tokenizer),
        (eval_model, eval_tokenizer),
        max_token_budget,
        max_steps=max_steps,
        score_threshold=score_threshold,
        max_retries=max_retries,
    )
    for problem, result in zip(problems, solved, strict=True):
        result["ground_truth"] = gold = problem.gold
        result["correct"] = None if gold is None else is_correct(result["final_answer"], gold)
    return solved


vars(test_on_gsm8k)["__test__"] = False  # pytest would collect it by its name
