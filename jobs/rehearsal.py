"""Hash a strategy's prompts by playing it against a canned model.

That covers every prompt, stop and cap that it uses, and no others, without its help.
"""

import struct
from contextlib import suppress
from hashlib import sha256

from solver.model import Completion, Prompt, Request
from solver.models import Models
from solver.probe import Probe
from solver.strategies import Strategy

# Steps that meet each kind of retry. Fresh ones follow, until the steps run out.
_CUT = "STEP: 2 +"
_OPENING = (*["STEP: 1 + 1 = 2"] * 4, _CUT, "STEP: 3", "", "STEP: 2 + 2 = 5")
_BUDGET = 2000
_PROBE = Probe(depths=(0.5,), weights=struct.pack("f", 1), bias=0, step_format="lean")
_STATES = struct.pack("f", -9), struct.pack("f", 9)


async def prompts_digest(strategy: Strategy) -> str:
    model = _Canned()
    models = Models(model, model, embedder=model.embed, probe=_PROBE, budget=_BUDGET)
    with suppress(Exception):  # what it asked until then still identifies it
        await strategy.solve("How much is 1 + 1?", models)
    return sha256(ascii(model.heard).encode()).hexdigest()


class _Canned:
    def __init__(self) -> None:
        self.heard: list[object] = []
        self._replies = 0

    async def generate(self, request: Request) -> Completion:
        self._hear(request.prompt, request.stops, request.max_tokens, request.temperature)
        turn, self._replies = self._replies, self._replies + 1
        text = _OPENING[turn] if turn < len(_OPENING) else f"STEP: {turn} + 1 = {turn + 1}"
        if text == _CUT:
            return Completion("", text, "length", 1, request.max_tokens)
        return Completion("", text, "stop", 1, 1)

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        self._hear(prompt, options)
        pick = options[0] if self._replies == 1 else options[-1]
        weights = tuple(float(option == pick) for option in options)
        return Completion("", pick, "choice", 1, 1, probabilities=weights)

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        self._hear(prompt)
        return Completion("", "", "read", 1, 0, state=_STATES[self._replies > 1])

    async def embed(self, text: str) -> list[float]:
        return [1.0 if text in _OPENING[0] else 0.0]

    def _hear(self, prompt: Prompt, *settings: object) -> None:
        self.heard.append(
            ([tuple(message) for message in prompt.messages], prompt.prefix, settings)
        )
