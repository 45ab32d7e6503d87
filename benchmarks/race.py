"""Time one contender on one workload, in a process of its own so that its memory is its own."""

import asyncio
import math
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

import torch
import transformers

from benchmarks.contenders import Contender, Reply, Run, Settings
from benchmarks.machine import Subject
from benchmarks.workload import Call
from solver.errors import UserError

_WARM_UP = Call("decomposer", list(range(50, 90)), 4)


@dataclass(frozen=True)
class Result:
    settings: Settings
    seconds: float  # after loading; infinite if it ran out of time
    reused: float | None  # the share of prompt tokens
    peak_bytes: int


def race(
    contender: Contender,
    subject: Subject,
    settings: Settings,
    problems: list[list[Call]],
    limit: float | None = None,
) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_race, contender, subject, settings, problems, limit).result()


def _race(
    contender: Contender,
    subject: Subject,
    settings: Settings,
    problems: list[list[Call]],
    limit: float | None,
) -> Result:
    async def timed() -> tuple[float, list[Reply]]:
        async with contender(subject, settings) as run:
            await run(_WARM_UP, 0)
            start = time.perf_counter()
            try:
                replies = await asyncio.wait_for(_replay(run, problems, settings["at_once"]), limit)
            except TimeoutError:
                return math.inf, []
            return time.perf_counter() - start, replies

    transformers.logging.disable_progress_bar()
    seconds, replies = asyncio.run(timed())
    reused = [reply.reused for reply in replies if reply.reused is not None]
    prompts = sum(len(call.prompt) for problem in problems for call in problem)
    share = sum(reused) / prompts if reused else None
    return Result(settings, seconds, share, _peak_bytes(subject, settings))


async def _replay(run: Run, problems: list[list[Call]], at_once: int) -> list[Reply]:
    replies, waiting = [], iter(problems)

    async def client(number: int) -> None:
        for problem in waiting:
            for call in problem:
                replies.append(reply := await run(call, number))
                if reply.generated != call.output_tokens:
                    raise UserError(f"it wrote {reply.generated} tokens, not {call.output_tokens}")

    await asyncio.gather(*map(client, range(at_once)))
    return replies


def _peak_bytes(subject: Subject, settings: Settings) -> int:
    """0 where it cannot be seen from here."""
    if subject.device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    whose = resource.RUSAGE_CHILDREN if "gguf" in settings else resource.RUSAGE_SELF
    unit = 1 if sys.platform == "darwin" else 1024
    return 0 if "url" in settings else resource.getrusage(whose).ru_maxrss * unit
