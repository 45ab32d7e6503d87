"""Gather the Decomposer's hidden states at the ends of steps, which a probe is fitted on."""

import asyncio
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from solver import prompts
from solver.errors import UserError
from solver.models import Models
from solver.published import read_published
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution
from solver.strategies.growing import Chain, GrowsChains

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def unpack_state(text: str) -> "NDArray[np.float32]":
    import numpy as np

    return np.frombuffer(b64decode(text), np.float16).astype(np.float32)


@dataclass(frozen=True)
class ReadsStates(GrowsChains):
    evaluator: Literal["confidence"] = "confidence"
    depths: tuple[float, ...] = (0.67, 0.83)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (1 <= len(self.depths) <= 8 and all(0 < depth <= 1 for depth in self.depths)):
            raise UserError("depths must be one to eight shares of the layers, such as [0.5, 0.75]")

    async def state(
        self, models: Models, question: str, steps: list[str], candidate: Candidate
    ) -> str:
        import numpy as np

        prompt = prompts.after_step(question, steps, candidate, self.step_format)
        call = await models.read(prompt, self.depths, step=len(steps) + 1)
        halved = np.frombuffer(call.completion.state, np.float32).astype(np.float16)
        return b64encode(halved.tobytes()).decode()


@dataclass(frozen=True)
class ReadStep(ReadsStates):
    """The "question" is a published message, and `details` has the state after its last step."""

    async def solve(self, question: str, models: Models) -> Solution:
        problem, written = read_published(question)
        state = await self.state(models, problem, written[:-1], read_candidate(written[-1]))
        return Solution("", written, "read", {"state": state})


@dataclass(frozen=True)
class ReadChains(ReadsStates):
    """A greedy chain, sampled ones, and `branches` from each later step of the greedy one."""

    samples: int = 2
    branches: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("samples", 1, 64)
        self.require("branches", 0, 16)

    @property
    def chains(self) -> int:
        return self.samples + 2 * self.branches

    async def solve(self, question: str, models: Models) -> Solution:
        (first, record), *sampled = await asyncio.gather(
            *(self._read(question, models, Chain(), number) for number in range(self.samples))
        )
        starts = [*range(1, len(first.steps) + (not first.output))] * self.branches
        branched = await asyncio.gather(
            *(
                self._read(question, models, first.before(start), number)
                for number, start in enumerate(starts, self.samples)
            )
        )
        records = [record, *(each for _, each in (*sampled, *branched))]
        return Solution(first.output, first.steps, "read", {"chains": records})

    async def _read(
        self, question: str, models: Models, stem: Chain, number: int
    ) -> tuple[Chain, dict[str, Any]]:
        chain, start = await self.grow(question, models, stem, number), len(stem.links)
        links = chain.links[start:]
        states = await asyncio.gather(
            *(
                self.state(models, question, chain.before(at).steps, link.candidate)
                for at, link in enumerate(links, start)
            )
        )
        own = [c for c in models.calls if (c.role, c.attempt) == ("decomposer", number)]
        return chain, {
            "start": start,
            "output": chain.output,
            "tokens": [call.completion.generated_tokens for call in own],  # a flawed step's too
            "links": [
                {**link.candidate._asdict(), "confidence": link.value, "state": state}
                for link, state in zip(links, states, strict=True)
            ],
        }
