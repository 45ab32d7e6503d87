"""Whole solutions, written and scored a step at a time, that may branch off each other."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from solver.grading import read_answer
from solver.models import Models, OutOfBudget
from solver.prompts import StepFormat
from solver.steps import Candidate, read_candidate
from solver.strategies.scoring import ScoresSteps


class Link(NamedTuple):
    candidate: Candidate
    value: float  # its score, from 0 to 1


class Chain(NamedTuple):
    links: tuple[Link, ...] = ()

    @property
    def steps(self) -> list[str]:
        return [link.candidate.step for link in self.links if link.candidate.step]

    @property
    def output(self) -> str:
        """Empty if it broke off before its answer."""
        return Candidate("", self.links[-1].candidate.answer).text if self.links else ""

    @property
    def answer(self) -> str | None:
        return read_answer(self.output).text

    def before(self, step: int) -> "Chain":
        return Chain(self.links[:step])


@dataclass(frozen=True)
class GrowsChains(ScoresSteps):
    step_format: StepFormat = "lean"
    calculator: bool = True
    max_steps: int = 14
    retry_temperature: float = 0.7

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("retry_temperature", 0.01)

    async def grow(
        self,
        question: str,
        models: Models,
        chain: Chain,
        number: int,
        is_hopeless: Callable[[Chain], bool] = lambda chain: False,
    ) -> Chain:
        """Carry a chain on to its answer, a flawed step, or the end of the budget."""
        with suppress(OutOfBudget):
            while len(chain.links) < self.max_steps and not chain.output:
                if not (link := await self.next_link(question, models, chain, number)):
                    break
                if is_hopeless(chain := Chain((*chain.links, link))):
                    break
        return chain

    async def next_link(
        self, question: str, models: Models, chain: Chain, number: int
    ) -> Link | None:
        temperature = self.retry_temperature if number else self.temperature
        call = await self.propose(
            models, question, chain.steps, temperature=temperature, attempt=number, sample=number
        )
        if flaw := self.flaw(candidate := read_candidate(call.text), call):
            models.settle(call, flaw.outcome)
            return None
        call.outcome = "unscored"  # if the budget ends here
        (scoring,) = await self.score(models, question, chain.steps, [call])
        for each in (call, *scoring.calls):
            models.settle(each, "chain")
        return Link(candidate, (call.expected_score or 0) / self.top_score)
