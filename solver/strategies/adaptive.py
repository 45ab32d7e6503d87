"""Spend tokens only on doubt: branch from weak steps until the weighted answers agree."""

from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import fmean
from typing import Literal

from solver.models import Models
from solver.strategies.base import Solution
from solver.strategies.growing import Chain, GrowsChains
from solver.voting import tally


@dataclass(frozen=True)
class Adaptive(GrowsChains):
    margin: float = 0.8
    max_chains: int = 3
    branches: int = 1
    abandon_below: float = 0.0
    chain_value: Literal["mean", "lowest", "last"] = "mean"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("margin", 0)
        self.require("max_chains", 1, 1024)
        self.require("branches", 0)
        self.require("abandon_below", 0, 1)

    async def solve(self, question: str, models: Models) -> Solution:
        chains = [await self.grow(question, models, Chain(), 0)]
        while not (why := self._stop_reason(chains, models)):
            chains.append(await self._rival(question, models, chains))
        weights = self._weights(chains)
        if weights:
            voters = self._votes(chains)[max(weights, key=weights.__getitem__)]
            winner = max(voters, key=self.weight)
            solution = Solution(winner.output, winner.steps, why)
        else:
            solution = await self.close(models, question, max(chains, key=self.weight).steps, why)
        return replace(solution, details={"chains": len(chains), "weights": weights})

    def weight(self, chain: Chain) -> float:
        values = [link.value for link in chain.links] or [0]
        return {"mean": fmean(values), "lowest": min(values), "last": values[-1]}[self.chain_value]

    def weakest_step(self, chain: Chain) -> int:
        """Where the chain broke off, or else where its value fell most."""
        if not chain.output and len(chain.steps) < self.max_steps:
            return len(chain.links)
        values = [link.value for link in chain.links if link.candidate.step]
        falls = [before - after for before, after in pairwise([*values[:1], *values])]
        return falls.index(max(falls)) if falls else 0

    async def _rival(self, question: str, models: Models, chains: list[Chain]) -> Chain:
        start = self.weakest_step(chains[0]) if len(chains) <= self.branches else 0
        best = max((self.weight(chain) for chain in chains if chain.output), default=0)

        def is_hopeless(chain: Chain) -> bool:
            return self.weight(chain) < self.abandon_below * best

        return await self.grow(question, models, chains[0].before(start), len(chains), is_hopeless)

    def _stop_reason(self, chains: list[Chain], models: Models) -> str | None:
        first, second, *_ = *sorted(self._weights(chains).values(), reverse=True), 0, 0
        if first and round(first - second, 6) >= self.margin:
            return "confident" if len(chains) == 1 else "agreement"
        if models.out_of_budget:
            return "budget"
        return "max_chains" if len(chains) >= self.max_chains else None

    def _votes(self, chains: list[Chain]) -> dict[str, list[Chain]]:
        votes = tally(chain.answer for chain in chains)
        return {answer: [chains[at] for at in voters] for answer, voters in votes.items()}

    def _weights(self, chains: list[Chain]) -> dict[str, float]:
        votes = self._votes(chains)
        return {answer: round(sum(map(self.weight, votes[answer])), 6) for answer in votes}
