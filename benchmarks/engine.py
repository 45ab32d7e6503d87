"""Replay a workload on the engine, and on one `generate` call at a time."""

import asyncio
import time
from pathlib import Path
from typing import Any

import torch
import typer
from transformers import AutoModelForCausalLM

from benchmarks.workload import Call, fill, invent_shapes, read_shapes
from solver.engine import memory, weights
from solver.engine.engine import compute
from solver.engine.sequence import Sequence


def main(
    workload: Path | None = None,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    problems: int = 50,
    generate_problems: int = 4,
    seed: int = 0,
) -> None:
    """Without --workload, a seeded one of the same shape is made up."""
    shapes = read_shapes(workload)[:problems] if workload else invent_shapes(problems, seed)
    asyncio.run(_compare(model, fill(shapes, seed), generate_problems))


async def _compare(name: str, problems: list[list[Call]], generate_problems: int) -> None:
    calls = [call for problem in problems for call in problem]
    prompt_tokens = sum(len(call.prompt) for call in calls)
    generated = sum(call.output_tokens for call in calls)
    print(f"{len(calls)} calls, {prompt_tokens:,} prompt and {generated:,} generated tokens")
    model = await compute(lambda: AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32))

    timed = [call for problem in problems[:generate_problems] for call in problem]
    seconds = await compute(lambda: _one_at_a_time(model, timed))
    baseline = seconds * generated / sum(call.output_tokens for call in timed)

    ready = await compute(lambda: weights.prepare(model, {}))
    per_token = memory.kv_bytes_per_token(model.config, model.dtype)
    engine = ready.engine(
        memory.kv_capacity(memory.free_bytes(model.device), per_token, model.device)
    )
    computed = 0

    async def replay(problem: list[Call]) -> None:
        nonlocal computed
        for call in problem:
            await engine.run(sequence := Sequence(list(call.prompt), call.output_tokens))
            computed += sequence.computed

    start = time.perf_counter()
    await asyncio.gather(*map(replay, problems))
    ours = time.perf_counter() - start
    print(f"generate  {60 * len(problems) / baseline:6.1f} problems/min (scaled by tokens)")
    print(f"engine    {60 * len(problems) / ours:6.1f} problems/min, {baseline / ours:.1f}×")
    print(f"{1 - computed / prompt_tokens:.1%} of prompt tokens reused")


@torch.inference_mode()
def _one_at_a_time(model: Any, calls: list[Call]) -> float:
    def run(call: Call) -> None:
        ids = torch.tensor([call.prompt])
        lengths = {"min_new_tokens": call.output_tokens, "max_new_tokens": call.output_tokens}
        model.generate(ids, attention_mask=torch.ones_like(ids), do_sample=False, **lengths)

    run(calls[0])  # warm-up
    start = time.perf_counter()
    for call in calls:
        run(call)
    return time.perf_counter() - start


if __name__ == "__main__":
    typer.run(main)
