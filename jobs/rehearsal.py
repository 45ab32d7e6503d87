"""Hash a strategy's prompts by playing it against a canned model.

That covers every prompt, stop and cap that it uses, and no others, without its help.
"""

from contextlib import suppress
from hashlib import sha256

from solver.model import Completion, Prompt, Request
from solver.models import Models
from solver.strategies import Strategy

# A step that is rejected, repeated, cut and empty, and then fresh ones until the steps run out.
_OPENING = ("STEP: 1 + 1 = 2", "STEP: 1 + 1 = 2", "STEP: 1 + 1 = 2", "STEP: 2 +", "")
_CUT = "STEP: 2 +"
_BUDGET = 400


async def prompts_digest(strategy: Strategy) -> str:
    model = _Canned()
    with suppress(Exception):  # what it asked until then still identifies it
        await strategy.solve("How much is 1 + 1?", Models(model, model, budget=_BUDGET))
    return sha256(ascii(model.heard).encode()).hexdigest()


class _Canned:
    def __init__(self) -> None:
        self.heard: list[object] = []
        self._replies = 0

    async def generate(self, request: Request) -> Completion:
        self._hear(request.prompt, request.stops, request.max_tokens, request.temperature)
        turn, self._replies = self._replies, self._replies + 1
        text = _OPENING[turn] if turn < len(_OPENING) else f"STEP: {turn} + 1 = {turn + 1}"
        return Completion("", text, "length" if text == _CUT else "stop", 1, 1)

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        self._hear(prompt, options)
        pick = options[0] if self._replies == 1 else options[-1]
        weights = tuple(float(option == pick) for option in options)
        return Completion("", pick, "choice", 1, 1, probabilities=weights)

    def _hear(self, prompt: Prompt, *settings: object) -> None:
        self.heard.append(
            ([tuple(message) for message in prompt.messages], prompt.prefix, settings)
        )
