"""Sampled chains that grow side by side. Both voting strategies draw these very chains."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, replace

from solver.grading import read_answer
from solver.models import Call, Models
from solver.strategies.base import Solution
from solver.strategies.cot import ChainOfThought, lines
from solver.voting import tally


@dataclass(frozen=True)
class SamplesChains(ChainOfThought):
    temperature: float = 0.7
    # Under a budget, a chain is only started if it can have this many tokens.
    tokens_per_chain: int = 150

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("tokens_per_chain", 1)
        self.require("temperature", 0.01)

    async def draw(
        self,
        question: str,
        models: Models,
        drawn: list[Call],
        count: int,
        round_tokens: int,
        is_decided: Callable[[int], bool] = lambda unfinished: False,
    ) -> bool:
        """Add up to `count` chains to `drawn`, as the budget allows. False if it allows none.

        Each round's tokens are shared out before it starts, so nothing depends on timing.
        """
        affordable = models.spendable // min(self.tokens_per_chain, self.max_tokens)
        count = min(count, affordable if drawn else max(1, affordable))
        if not count or models.out_of_budget:
            return False
        request = self.opening(question)
        requests = [replace(request, sample=len(drawn) + index) for index in range(count)]
        cap = min(round_tokens, self.max_tokens, models.share(count))
        growing = await asyncio.gather(
            *(models.generate(replace(each, max_tokens=cap)) for each in requests)
        )
        drawn += growing
        while growing := [call for call in growing if self._can_grow(call)]:
            share = min(round_tokens, models.share(len(growing)))
            if not share or is_decided(len(growing)):
                break
            await asyncio.gather(
                *(models.extend(call, min(share, self._room(call))) for call in growing)
            )
        for call in drawn[-count:]:
            pruned = call in growing and is_decided(len(growing))
            models.settle(call, "pruned" if pruned else "cut" if call.cut else "chain")
        return True

    async def elect(
        self, question: str, models: Models, drawn: list[Call], winner: int | None, why: str
    ) -> Solution:
        """The winner's chain; or, if no chain reached an answer, the first one closed."""
        if winner is None:
            solution = await self.conclude(question, models, drawn[0] if drawn else None)
        else:
            solution = Solution(drawn[winner].text.strip(), lines(drawn[winner].text), why)
        votes = {answer: len(voters) for answer, voters in self.votes(drawn).items()}
        return replace(solution, details={"chains": len(drawn), "votes": votes, "winner": winner})

    def votes(self, drawn: list[Call]) -> dict[str, list[int]]:
        return tally(None if call.cut else read_answer(call.text).text for call in drawn)

    def starved(self, drawn: list[Call]) -> bool:
        """Whether the budget cut a chain short."""
        return any(call.outcome == "cut" and self._room(call) for call in drawn)

    def _room(self, call: Call) -> int:
        return self.max_tokens - call.completion.generated_tokens

    def _can_grow(self, call: Call) -> bool:
        return call.cut and self._room(call) > 0
