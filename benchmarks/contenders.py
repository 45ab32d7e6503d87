"""Our engine and its peers, each as a function that runs one call, with the settings worth trying.

The first settings of each are the best that tuning found on two CPU cores.
"""

import asyncio
import itertools
import socket
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from http.client import HTTPConnection
from typing import Any, NamedTuple

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.machine import Subject
from benchmarks.workload import Call
from solver.engine import memory, weights
from solver.engine.cuda.graphs import Graphs
from solver.engine.engine import compute
from solver.engine.scheduler import problems_at_once
from solver.engine.sequence import Sequence
from solver.errors import UserError
from solver.specs import Checkpoint, Runtime

Settings = dict[str, Any]  # `at_once` is the number of problems under way; the rest are its own

_SLOT_TOKENS = 1024
# The bias keeps replies to random tokens valid UTF-8, without which llama-server fails them.
_GREEDY_TO_THE_CAP = {
    "temperature": 0,
    "top_k": 1,
    "top_p": 1.0,
    "ignore_eos": True,
    "logit_bias": {"281": 100},
}


class Reply(NamedTuple):
    generated: int
    reused: int | None  # prompt tokens, if it says


# Of a call, and the number of the client that makes it.
Run = Callable[[Call, int], Awaitable[Reply]]
Contender = Callable[[Subject, Settings], AbstractAsyncContextManager[Run]]


@asynccontextmanager
async def dualtrack(subject: Subject, settings: Settings) -> AsyncIterator[Run]:
    ready = await compute(lambda: weights.prepare(subject.load(), {}))
    per_token = memory.kv_bytes_per_token(ready.model.config, subject.dtype)
    capacity = memory.kv_capacity(memory.free_bytes(subject.device), per_token, subject.device)
    engine = ready.engine(capacity)
    settings.setdefault("at_once", problems_at_once(capacity, chains=1))

    async def run(call: Call, client: int) -> Reply:
        await engine.run(sequence := Sequence(list(call.prompt), call.output_tokens))
        return Reply(len(sequence.output), max(0, len(call.prompt) - sequence.computed))

    yield run
    # A fallback is otherwise only a line in the log.
    settings["kernels"] = type(ready.decoder.kernels).__name__ if ready.decoder else "plain"
    if isinstance(graphs := getattr(engine.batcher, "decoder", None), Graphs):
        settings["graphs"] = graphs.recorded


@asynccontextmanager
async def generate(subject: Subject, settings: Settings) -> AsyncIterator[Run]:
    model = subject.load()

    async def run(call: Call, client: int) -> Reply:
        ids = torch.tensor([call.prompt], device=subject.device)
        lengths = {"min_new_tokens": call.output_tokens, "max_new_tokens": call.output_tokens}
        with torch.inference_mode():
            output = model.generate(
                ids, attention_mask=torch.ones_like(ids), do_sample=False, pad_token_id=0, **lengths
            )
        return Reply(output.shape[1] - len(call.prompt), 0)

    yield run


@asynccontextmanager
async def continuous_batching(subject: Subject, settings: Settings) -> AsyncIterator[Run]:
    options = {
        name: value for name, value in settings.items() if name not in ("at_once", "attention")
    }
    if subject.device.type == "cpu":  # it would take most of the machine's memory
        options["num_blocks"] = 2 * settings["at_once"] * _SLOT_TOKENS // options["page_size"]
    numbers = itertools.count()
    with subject.load().continuous_batching_context_manager(
        GenerationConfig(do_sample=False, eos_token_id=-1, pad_token_id=0),
        continuous_batching_config=ContinuousBatchingConfig(**options),
    ) as manager:
        settings["attention"] = manager.model.config._attn_implementation

        async def run(call: Call, client: int) -> Reply:
            name, results = str(next(numbers)), asyncio.Queue[Any]()
            manager.register_result_handler(name, results.put_nowait)
            if manager.add_request(call.prompt, name, call.output_tokens) is None:
                raise UserError("it has stopped taking requests")
            if (result := await results.get()).error:
                raise UserError(result.error)
            return Reply(len(result.generated_tokens), None)

        yield run


@asynccontextmanager
async def endpoint(subject: Subject, settings: Settings) -> AsyncIterator[Run]:
    from solver.endpoint import Endpoint  # its client is not on every GPU machine

    served = Checkpoint(subject.name, endpoint=settings["url"])
    runtime = Runtime(endpoint_concurrency=settings["at_once"], endpoint_retries=0)
    name, server = (await Endpoint(served, runtime).describe()).name, Endpoint(served, runtime)

    async def run(call: Call, client: int) -> Reply:
        body = {"model": name, "prompt": call.prompt, "max_tokens": call.output_tokens}
        if "gguf" in settings:  # each role of each problem keeps its slot, and so its prefix
            body["id_slot"] = 2 * client + (call.role == "evaluator")
        _, usage = await server.complete(body | _GREEDY_TO_THE_CAP)
        details = usage.get("prompt_tokens_details") or {}
        return Reply(usage["completion_tokens"], details.get("cached_tokens"))

    yield run


@asynccontextmanager
async def llama_server(subject: Subject, settings: Settings) -> AsyncIterator[Run]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port, slots = free.getsockname()[1], 2 * settings["at_once"]
    command = [
        *("llama-server", "--model", settings["gguf"], "--host", "127.0.0.1", "--port", port),
        *("--parallel", slots, "--ctx-size", slots * _SLOT_TOKENS, "--cache-ram", 0),
        *("--threads", torch.get_num_threads(), "--threads-http", slots + 2),
        *("--flash-attn", settings["flash"], "--no-cache-idle-slots"),
        *("--reasoning-format", "none", "--skip-chat-parsing"),
        "--kv-unified" if settings["unified"] else "--no-kv-unified",
    ]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(map(str, command), stdout=quiet, stderr=quiet) as server:  # type: ignore[call-overload]
        try:
            while not _is_healthy(port):
                if server.poll() is not None:
                    raise UserError(f"it did not start: {' '.join(map(str, command))}")
                await asyncio.sleep(0.1)
            async with endpoint(subject, settings | {"url": f"http://127.0.0.1:{port}"}) as run:
                yield run
        finally:
            server.kill()


def _is_healthy(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def peers(on_gpu: bool) -> dict[str, tuple[Contender, list[Settings]]]:
    def each(names: str, *rows: tuple[Any, ...]) -> list[Settings]:
        return [dict(zip(names.split(), row, strict=True)) for row in rows]

    pages = [(16, 16, 256), (8, 16, 256), (4, 16, 256), (8, 32, 1024)]
    slots = [
        (8, False, "on"),
        (8, True, "on"),
        (16, True, "on"),
        (4, True, "on"),
        (8, False, "off"),
    ]
    if on_gpu:
        # Without flash attention, its mask grows with the square of the batch, so small ones lead.
        pages = [(32, 16, 2048), (128, 16, 4096), (128, 256, 8192), (512, 256, 8192)]
    return {
        "generate": (generate, each("at_once", (1,))),
        "continuous-batching": (
            continuous_batching,
            each("at_once page_size max_batch_tokens", *pages),
        ),
        "llama-server": (llama_server, each("at_once unified flash", *slots)),
        "endpoint": (endpoint, each("at_once", *[(n,) for n in (64, 16, 256)])),
    }
