"""The asynchronous face of a batcher: submit a sequence, await it finished."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from solver.engine.sequence import Sequence
from solver.errors import EngineError, ProblemError, first_line

T = TypeVar("T")

# One thread for all tensor work: a second would bring its own OpenMP team to fight for the cores.
_COMPUTE = ThreadPoolExecutor(1, thread_name_prefix="engine")
# Turns of the event loop in which answered callers can get their next request into the next pass.
_TURNS_BETWEEN_PASSES = 12


async def compute(work: Callable[[], T]) -> T:
    return await asyncio.get_running_loop().run_in_executor(_COMPUTE, work)


class Batcher(Protocol):
    capacity: int  # tokens of KV
    generated: int  # tokens so far

    def add(self, sequence: Sequence) -> None: ...

    def step(self) -> list[Sequence]:
        """Make some progress, and return the sequences that it finished."""


class Engine:
    """The batcher is only touched between steps, so nothing here needs a lock."""

    def __init__(self, batcher: Batcher, context_length: int) -> None:
        self.batcher = batcher
        self.context_length = context_length
        self._arrivals: list[Sequence] = []
        self._pending: dict[Sequence, asyncio.Future[None]] = {}
        self._pump: asyncio.Task[None] | None = None
        self._failure: EngineError | None = None

    async def run(self, sequence: Sequence) -> None:
        """Fails only if the reply really outgrows the context, whatever its cap."""
        limit, holder = min(
            (self.context_length, "the model's context"),
            (self.batcher.capacity, "the KV cache (see kv_cache_gb)"),
            key=lambda bound: bound[0],
        )
        if len(sequence.source) > self.context_length:
            raise ProblemError(
                f"a question of {len(sequence.source)} tokens does not fit the encoder, "
                f"which holds {self.context_length}"
            )
        wanted = sequence.max_length
        if not sequence.source:
            sequence.max_tokens = min(sequence.max_tokens, limit - sequence.prompt_length)
        if sequence.max_tokens > 0:
            await self._finish(sequence)
        if not sequence.ended and len(sequence.tokens) < wanted:
            raise ProblemError(
                f"a prompt and reply of {len(sequence.tokens) + 1} tokens or more do not fit "
                f"{holder}, which holds {limit}"
            )

    async def _finish(self, sequence: Sequence) -> None:
        if self._failure:
            raise self._failure
        done = self._pending[sequence] = asyncio.get_running_loop().create_future()
        self._arrivals.append(sequence)
        if self._pump is None or self._pump.done():
            self._pump = asyncio.create_task(self._work())
        try:
            await done
        except asyncio.CancelledError:
            sequence.ended = True
            raise

    async def _work(self) -> None:
        try:
            while self._pending:
                for _ in range(_TURNS_BETWEEN_PASSES):
                    await asyncio.sleep(0)
                for sequence in self._arrivals:
                    self.batcher.add(sequence)
                self._arrivals.clear()
                for sequence in await compute(self.batcher.step):
                    if not (done := self._pending.pop(sequence)).cancelled():
                        done.set_result(None)
        except Exception as error:
            self._failure = EngineError(f"{type(error).__name__}: {first_line(error)}")
            self._failure.__cause__ = error
            for done in self._pending.values():
                if not done.cancelled():
                    done.set_exception(self._failure)
            self._pending.clear()
