"""Identical requests of one problem's experiments are computed once and charged to each."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from solver.model import Completion, Model, Prompt, Request


class SharedCalls:
    """A `Model` that remembers its replies. It lives as long as one problem."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._turns: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._replies: defaultdict[Request, list[Completion]] = defaultdict(list)
        self._answers: dict[object, Completion] = {}

    async def generate(self, request: Request) -> Completion:
        key = _without_cap(request)
        async with self._turns[key]:
            replies = self._replies[key]
            for reply in replies:
                if served := _serve(reply, request):
                    return _as_cached(served)
            # Every known reply fell short of this cap, so carry the longest one on.
            written = max((reply.tokens for reply in replies), key=len, default=request.written)
            replies.append(await self._model.generate(replace(request, written=written)))
            return replies[-1]

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        return await self._once((prompt, options), lambda: self._model.choose(prompt, options))

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        return await self._once((prompt, depths), lambda: self._model.read(prompt, depths))

    async def _once(self, key: object, ask: Callable[[], Awaitable[Completion]]) -> Completion:
        async with self._turns[key]:
            if key in self._answers:
                return _as_cached(self._answers[key])
            self._answers[key] = await ask()
            return self._answers[key]


def _without_cap(request: Request) -> Request:
    key = replace(request, max_tokens=0, written=())
    return key if request.temperature > 0 else replace(key, top_p=1.0, seed=0, sample=0)


def _serve(reply: Completion, request: Request) -> Completion | None:
    """What the model would answer to `request`, if that follows from `reply`."""
    cap = request.max_tokens
    if reply.generated_tokens <= cap:
        return reply if reply.generated_tokens == cap or reply.finish_reason != "length" else None
    if not reply.pieces:
        return None
    return replace(
        reply,
        text="".join(reply.pieces[:cap]),
        stop="",
        finish_reason="length",
        generated_tokens=cap,
        tokens=reply.tokens[:cap],
        pieces=reply.pieces[:cap],
        logprobs=reply.logprobs[:cap],
    )


def _as_cached(reply: Completion) -> Completion:
    return replace(reply, cached_tokens=reply.prompt_tokens)
