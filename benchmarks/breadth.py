"""Real runs of every strategy and interface, against one `generate` call at a time."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in a replica

import psutil
import torch
import typer
from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

from jobs.config import load_config
from jobs.data.problems import load_problems, select
from jobs.experiments import expand
from jobs.sources import Sources
from solver import solve_problem_collaboratively
from solver.engine.engine import compute
from solver.engine.scheduler import problems_at_once
from solver.engine.weights import keep_nf4_in_float32
from solver.host import Host
from solver.model import Completion
from solver.outcome import solve_all
from solver.strategies import STRATEGIES

app = typer.Typer(add_completion=False)

_SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SAMPLE_SECONDS = 4


class Timing(NamedTuple):
    seconds: float  # of solving, after loading
    calls: list[Completion]


@app.command()
def strategies(data: str, model: str = _SMALL, offset: int = 3000, sizes: str = "1,20") -> None:
    """Each strategy on the first problems after --offset."""
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    for name in STRATEGIES:
        for size in map(int, sizes.split(",")):
            ours = _solve_here(data=data, model=model, offset=offset, limit=size, strategy=name)
            _compare(f"{name} on {size}", ours, stock, model)


@app.command()
def variants(data: str, adapters: Path, model: str = _SMALL, offset: int = 3000) -> None:
    """Adapters, NF4 and loaded models. ADAPTERS has the folders decomposer and evaluator."""
    from peft import PeftModel

    options: dict[str, Any] = {"data": data, "model": model, "offset": offset, "limit": 5}
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    (problem,) = select(load_problems(run := load_config(None, options | {"limit": 1}).run), run)
    pair, start = (stock, AutoTokenizer.from_pretrained(model)), time.perf_counter()
    solve_problem_collaboratively(problem.question, *pair, *pair)
    seconds = time.perf_counter() - start
    ours = Timing(seconds, _solve_here(**options | {"limit": 1}, evaluator="model").calls)
    _compare("solve_problem_collaboratively", ours, stock, model)

    roles = {f"{role}_adapter": str(adapters / role) for role in ("decomposer", "evaluator")}
    adapted = PeftModel.from_pretrained(stock, roles["decomposer_adapter"])
    _compare("two adapters on 5", _solve_here(**options, **roles), adapted, model)

    nf4 = BitsAndBytesConfig(
        load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_use_double_quant=True
    )
    stock = AutoModelForCausalLM.from_pretrained(
        model, dtype=torch.float32, quantization_config=nf4
    )
    keep_nf4_in_float32(stock)
    _compare("NF4 on 5", _solve_here(**options, quantization="nf4"), stock, model)


@app.command()
def overhead(data: str, model: str = _SMALL, offset: int = 3000, problems: int = 200) -> None:
    """`dual-track` through the command, against the same work without Ray or Parquet."""
    options: dict[str, Any] = {"data": data, "model": model, "offset": offset, "limit": problems}
    # Before and after, since a virtual machine is slow to hand out memory for the first time.
    before, (ready, total, _), after = (
        _solve_here(**options),
        _run_command(options),
        _solve_here(**options),
    )
    stock = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    _compare(f"dual-track on {problems}", after, stock, model)
    added = 2 * (total - ready) / (before.seconds + after.seconds) - 1
    print(
        f"the command solves from {ready:.1f} s on, and exits {total - ready:.1f} s later: "
        f"{added:+.1%} on the mean of {before.seconds:.1f} s and {after.seconds:.1f} s"
    )


@app.command()
def memory(data: str, model: str, sizes: str = "200,2000") -> None:
    """A replica's peak memory. A tiny model makes any growth stand out."""
    for size in sizes.split(","):
        options = {"data": data, "model": model, "limit": size, "set": "step_tokens=16"}
        print(f"{size} problems: {_run_command(options)[2] / 1e6:.0f} MB")


def _solve_here(**options: Any) -> Timing:
    """What a replica does, in this process."""
    config = load_config(None, options)
    sources = Sources(config.run.runtime)
    (experiment,) = expand(config, sources)
    waiting = iter(select(load_problems(config.run), config.run))
    calls: list[Completion] = []

    async def work(host: Host) -> None:
        for problem in waiting:
            (outcome,) = await solve_all(problem.question, [experiment], host.models, host.models)
            assert not outcome.error, outcome.error
            calls.extend(c.completion for c in outcome.calls if c.completion.generated_tokens)

    async def timed() -> float:
        host = await compute(lambda: Host(experiment.models, sources.adapters, config.run.runtime))
        checkpoints = list(dict.fromkeys(experiment.checkpoints))
        await host.load(checkpoints, checkpoints)
        room = problems_at_once(host.kv_tokens or 0, experiment.strategy.chains)
        start = time.perf_counter()
        await asyncio.gather(*(work(host) for _ in range(room)))
        return time.perf_counter() - start

    return Timing(asyncio.run(timed()), calls)


def _compare(label: str, ours: Timing, stock: Any, model: str) -> None:
    tokenizer = AutoTokenizer.from_pretrained(model)
    calls = random.Random(0).sample(ours.calls, len(ours.calls))
    seconds, done = asyncio.run(compute(lambda: _generate(stock, tokenizer, calls)))
    tokens = sum(call.generated_tokens for call in calls)
    # Scaling by calls or by tokens can each flatter us, so the smaller estimate stands.
    scale = min(len(calls) / done, tokens / sum(call.generated_tokens for call in calls[:done]))
    print(
        f"{label}: {len(calls)} calls, {tokens:,} tokens, {ours.seconds:.1f} s; "
        f"{seconds * scale / ours.seconds:.1f}× generate (timed on {done} calls)",
        flush=True,
    )


@torch.inference_mode()
def _generate(stock: Any, tokenizer: Any, calls: Sequence[Completion]) -> tuple[float, int]:
    """The seconds that the first calls take, and how many those are."""
    start, done = time.perf_counter(), 0
    while done < len(calls) and time.perf_counter() - start < _SAMPLE_SECONDS:
        inputs = tokenizer(calls[done].prompt, add_special_tokens=False, return_tensors="pt")
        length = calls[done].generated_tokens
        stock.generate(**inputs, do_sample=False, min_new_tokens=length, max_new_tokens=length)
        done += 1
    return time.perf_counter() - start, done


def _run_command(options: dict[str, Any]) -> tuple[float, float, int]:
    """Seconds until the replica is ready and until the command exits, and the replica's peak."""
    flags = [f"--{name}={value}" for name, value in options.items()]
    with TemporaryDirectory() as out, Path(out, "log").open("w") as log:
        command = [sys.executable, "-m", "jobs", "evaluate", *flags, f"--out={out}/run"]
        start, ready, peak = time.perf_counter(), 0.0, 0
        process, replicas = psutil.Popen(command, stdout=log, stderr=log), []
        while process.poll() is None:
            with suppress(psutil.Error):
                if not ready and "is ready" in Path(log.name).read_text():
                    ready = time.perf_counter() - start
                    replicas = [each for each in process.children(True) if "Replica" in each.name()]
                peak = max([peak, *(each.memory_info().rss for each in replicas)])
            time.sleep(0.5 if ready else 0.1)  # watching takes the replica's cores
        if process.returncode:
            raise SystemExit(Path(log.name).read_text())
    return ready, time.perf_counter() - start, peak


if __name__ == "__main__":
    app()
