"""Self-consistency (Wang et al., arXiv 2203.11171): sample chains, and let them vote."""

from dataclasses import dataclass

from solver.models import Call, Models
from solver.strategies.base import Solution
from solver.strategies.chains import SamplesChains


@dataclass(frozen=True)
class SelfConsistency(SamplesChains):
    samples: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("samples", 1, 1024)

    @property
    def chains(self) -> int:
        return self.samples

    async def solve(self, question: str, models: Models) -> Solution:
        drawn: list[Call] = []
        while missing := self.samples - len(drawn):
            if not await self.draw(question, models, drawn, missing, self.max_tokens):
                break
        leaders = next(iter(self.votes(drawn).values()), None)
        why = "budget" if missing or self.starved(drawn) else "vote"
        return await self.elect(question, models, drawn, leaders[0] if leaders else None, why)
