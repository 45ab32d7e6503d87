"""Plain chain of thought (Wei et al., arXiv 2201.11903): the baseline."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar

from solver import prompts
from solver.grading import read_answer
from solver.model import Prompt, Request
from solver.models import Call, Models
from solver.prompts import ChainFormat
from solver.strategies.base import ADDED_LATER, Solution, Strategy, closing_answer


@dataclass(frozen=True)
class WritesChain(Strategy):
    """A whole solution in one reply."""

    max_tokens: int = 512
    temperature: float = 0.0
    top_p: float = 0.9

    def __post_init__(self) -> None:
        self.require("max_tokens", 1)
        self.require("temperature", 0)
        self.require("top_p", 0, 1)

    async def solve(self, question: str, models: Models) -> Solution:
        call = None if models.out_of_budget else await self.write(question, models)
        if call:
            models.settle(call, "cut" if call.cut else "final")
        return await self.conclude(question, models, call)

    @abstractmethod
    async def write(self, question: str, models: Models) -> Call: ...

    @abstractmethod
    def closing_prompt(self, question: str, chain: str) -> Prompt: ...

    def request(self, prompt: Prompt) -> Request:
        return Request(prompt, self.max_tokens, temperature=self.temperature, top_p=self.top_p)

    def reply(self, call: Call) -> str:
        return call.text

    async def conclude(self, question: str, models: Models, call: Call | None) -> Solution:
        """A chain that was cut, or that marks no answer, is asked for one."""
        chain, stop_reason = "", "budget"
        if call:
            chain = self.reply(call).strip()
            if not call.cut:
                stop_reason = "final_answer"
            elif call.completion.generated_tokens == self.max_tokens:
                stop_reason = "max_tokens"
            if call.cut:  # half a line can hold half a number
                chain = chain.rpartition("\n")[0] or chain
        output = chain
        if stop_reason != "final_answer" or read_answer(chain).source in ("last_number", "none"):
            output += "\n" + await closing_answer(models, self.closing_prompt(question, chain))
        return Solution(output.strip(), lines(chain), stop_reason)


@dataclass(frozen=True)
class ChainOfThought(WritesChain):
    chain_format: ChainFormat = field(default="few-shot", metadata=ADDED_LATER)

    uses_adapters: ClassVar[bool] = False

    async def write(self, question: str, models: Models) -> Call:
        return await models.generate(self.opening(question))

    def opening(self, question: str) -> Request:
        return self.request(prompts.chain_of_thought(question, self.chain_format))

    def closing_prompt(self, question: str, chain: str) -> Prompt:
        return prompts.close_chain(question, chain, self.chain_format)


def lines(chain: str) -> list[str]:
    return [line.strip() for line in chain.splitlines() if line.strip()]
