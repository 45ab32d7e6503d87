import asyncio

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from jobs import test_on_gsm8k
from solver import solve_problem_collaboratively
from tests import tiny


def snapshot(model):
    return (
        [(name, module, module.training) for name, module in model.named_modules()],
        [
            (name, w.requires_grad, w.data_ptr(), w.sum().item())
            for name, w in model.named_parameters()
        ],
        model.config._attn_implementation,
        model.config.to_dict(),
        model.generation_config.to_dict(),
    )


def test_the_callers_models_are_left_as_they_were_even_in_a_running_loop():
    decomposer = tiny.with_adapter(tiny.model(), seed=1, lora_dropout=0.5).train()
    evaluator, tokenizer = tiny.model("mistral", sliding_window=16), tiny.tokenizer()
    before = snapshot(decomposer), snapshot(evaluator)

    async def notebook_cell():
        return solve_problem_collaboratively(
            "1 + 1?", decomposer, tokenizer, evaluator, tokenizer, max_token_budget=200
        )

    result = asyncio.run(notebook_cell())
    assert (snapshot(decomposer), snapshot(evaluator)) == before
    assert 0 < result["generated_tokens"] <= 200
    assert asyncio.run(notebook_cell()) == result


def test_a_real_model_gives_steps_evaluations_and_verdicts(smol_folder):
    model = AutoModelForCausalLM.from_pretrained(smol_folder, dtype=torch.float32)
    pair = model, AutoTokenizer.from_pretrained(smol_folder)
    results = test_on_gsm8k(*pair, *pair, 2, max_steps=1, max_retries=0, data="sample")
    assert [result["ground_truth"] for result in results] == ["79", "135"]
    for result in results:
        (evaluation,) = result["all_evaluations"]
        assert result["final_steps"] == [evaluation["step"]]
        assert (result["num_steps"], evaluation["step_number"], evaluation["retry_attempt"]) == (
            1,
            1,
            0,
        )
        assert evaluation["scores"]["Raw_Score"] in range(5)
        assert result["correct"] == (result["final_answer"] == result["ground_truth"])
