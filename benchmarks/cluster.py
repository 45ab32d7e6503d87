"""What Ray, the driver and the store cost: sweeps, scaling, throughput and resuming."""

import asyncio
import random
import resource
import sys
import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import typer

from cluster.backlog import Problem, Task
from cluster.claim import Claim
from cluster.driver import Driver, Timeouts
from cluster.placement import Placement
from cluster.replica import Job
from cluster.rows import Row
from cluster.session import ray_session
from cluster.store import RunStore
from cluster.writer import Writer
from jobs import evaluate
from jobs.resume import StoredRun
from solver.model import Completion, Prompt, Request
from solver.specs import Checkpoint, Experiment, ModelSpec, Runtime
from solver.strategies import DualTrack

app = typer.Typer(add_completion=False)

_SPEC = ModelSpec(Checkpoint("sleeper"))
_STEPS = 4
_WORDS = "she he buys sells each total more than apples hours dollars how many of the a in"


class Sleeper:
    """Stands in for a host and its model. Its calls and their text have a real run's size."""

    device, dtype, generated, awaiting_server = "cpu", "float32", 0, False

    def __init__(self, seconds: float, room: int, start: float, *arguments: object) -> None:
        self.models = {_SPEC: self}
        self.kv_tokens = 200 * room
        self._seconds = seconds
        self._start = start

    def check_memory(self, together: object) -> None:
        pass

    async def load(self, mine: object, together: object) -> None:
        assert time.time() < self._start, "this replica took too long to start"
        await asyncio.sleep(self._start - time.time())

    async def generate(self, request: Request) -> Completion:
        done = request.prompt.prefix.count("\n") == _STEPS
        step = f"STEP: {_words(20)} {random.randrange(10**6)} + 1."
        return await self._reply(request.prompt, "FINAL_ANSWER: 7" if done else step)

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        return await self._reply(prompt, "4")

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        raise NotImplementedError

    async def _reply(self, prompt: Prompt, text: str) -> Completion:
        await asyncio.sleep(self._seconds)
        self.generated += 1
        whole = "\n".join(message.content for message in prompt.messages) + prompt.prefix
        return Completion(whole, text, "stop", 500, 25, probabilities=(0, 0, 0, 0, 1))


@app.command()
def sweep(model: str = "HuggingFaceTB/SmolLM2-135M-Instruct", problems: int = 12) -> None:
    """Three budgets that never bind, against one."""
    seconds = []
    with TemporaryDirectory() as out, ray_session():
        for number, budgets in enumerate(([5000], [5000, 6000, 7000]) * 2):
            start = time.perf_counter()
            folder = Path(out, str(number))
            evaluate(model=model, data="sample", limit=problems, budget=budgets, out=folder)
            seconds.append(time.perf_counter() - start)
    one, three = min(seconds[::2]), min(seconds[1::2])
    print(f"one budget {one:.1f} s, three {three:.1f} s: {three / one:.2f}×")


@app.command()
def scaling(replicas: int = 16, problems_each: int = 192) -> None:
    """Replicas whose model only sleeps, each with the same amount of work."""
    rates = []
    for count in (1, replicas):
        with TemporaryDirectory() as out, ray_session():
            seconds = _drive(out, _problems(count * problems_each), count, 0.2, room=8)
        rates.append(count * problems_each / seconds)
        print(f"{count:3} replica(s): {rates[-1]:.1f} problems/s")
    print(f"{rates[1] / rates[0] / replicas:.1%} of linear")


@app.command()
def driver(rows: int = 130_000) -> None:
    """One experiment, so that every row is a Ray call of its own; then a resume."""
    problems = _problems(rows)
    with TemporaryDirectory() as out:
        with ray_session():
            busy = time.process_time()
            seconds = _drive(out, problems, 1, 0, room=256)
            busy = time.process_time() - busy
        start = time.perf_counter()
        left = StoredRun(RunStore(out), problems).tasks(problems, [_experiment()])
        resume = time.perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    print(f"{rows / seconds:.0f} rows/s, {rows / busy:.0f} per second of the driver's CPU")
    print(f"peak memory {peak:.2f} GB; resume found {len(left)} left in {resume:.1f} s")


def _drive(out: str, problems: list[Problem], replicas: int, sleep: float, room: int) -> float:
    """Seconds until the last commit, from a moment at which all replicas start together."""
    store, experiments = RunStore(out), (_experiment(),)
    store.write_manifest({"experiments": {"dual-track": {}}})
    start = time.time() + 5 + replicas
    make_host: Any = partial(Sleeper, sleep, room, start)
    committed = []

    def on_commit(rows: Sequence[Row]) -> None:
        assert not any(row["error"] for row in rows), rows[0]["error"]
        committed.append(time.time())

    with Claim(store.folder) as claim:
        Driver(
            Job(experiments, {}, Runtime(), make_host),
            Placement(replicas, device="cpu"),
            Timeouts(600, 600),
            Writer(store, claim, on_commit),
            on_checked=lambda report: None,
            on_tick=lambda generated, solving: None,
        ).run([Task(problem, experiments) for problem in problems])
    return committed[-1] - start


def _experiment() -> Experiment:
    return Experiment("dual-track", "dual-track", "dual-track", DualTrack(), _SPEC, _SPEC)


def _problems(count: int) -> list[Problem]:
    return [Problem(str(number), _words(50), "7") for number in range(count)]


def _words(count: int) -> str:
    return " ".join(random.choices(_WORDS.split(), k=count))


if __name__ == "__main__":
    app()
