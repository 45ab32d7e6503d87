"""Time one contender on one workload, in a process of its own so that its memory is its own."""

import asyncio
import math
import multiprocessing
import re
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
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
    async def timed() -> tuple[float, list[Reply], int]:
        async with contender(subject, settings) as run:
            await run(_WARM_UP, 0)
            start = time.perf_counter()
            try:
                replies = await asyncio.wait_for(_replay(run, problems, settings["at_once"]), limit)
            except TimeoutError:
                return math.inf, [], 0
            return time.perf_counter() - start, replies, _peak_bytes(subject, settings)

    transformers.logging.disable_progress_bar()
    seconds, replies, peak = asyncio.run(timed())
    reused = [reply.reused for reply in replies if reply.reused is not None]
    prompts = sum(len(call.prompt) for problem in problems for call in problem)
    share = sum(reused) / prompts if reused else None
    return Result(settings, seconds, share, peak)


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
    if "url" in settings:
        return 0
    if subject.device.type == "cuda":
        return torch.cuda.max_memory_reserved()
    process = psutil.Process()
    if "gguf" in settings:
        (process,) = (each for each in process.children() if each.name() == "llama-server")
    # getrusage would count the peak of the process that this one was forked from.
    status = Path(f"/proc/{process.pid}/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return 1024 * int(peak[1]) if peak else 0
