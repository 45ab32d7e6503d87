"""Plain chain of thought (Wei et al., arXiv 2201.11903): the baseline."""

from dataclasses import dataclass
from typing import ClassVar

from solver import prompts
from solver.grading import read_answer
from solver.model import Request
from solver.models import Models, OutOfBudget
from solver.strategies.base import Solution, Strategy, closing_answer


@dataclass(frozen=True)
class ChainOfThought(Strategy):
    max_tokens: int = 512
    temperature: float = 0.0
    top_p: float = 1.0

    uses_adapters: ClassVar[bool] = False

    def __post_init__(self) -> None:
        self.require("max_tokens", 1)
        self.require("temperature", 0)
        self.require("top_p", 0, 1)

    async def solve(self, question: str, models: Models) -> Solution:
        request = Request(
            prompts.chain_of_thought(question),
            self.max_tokens,
            temperature=self.temperature,
            top_p=self.top_p,
        )
        try:
            call = await models.generate(request)
        except OutOfBudget:
            chain, stop_reason = "", "budget"
        else:
            models.settle(call, "cut" if call.cut else "final")
            chain, stop_reason = call.text, "final_answer"
            if call.cut:
                reached_cap = call.completion.generated_tokens == self.max_tokens
                stop_reason = "max_tokens" if reached_cap else "budget"
                chain = chain.rpartition("\n")[0] or chain  # half a line can hold half a number
        output = chain = chain.strip()
        if stop_reason != "final_answer" or read_answer(chain).source in ("last_number", "none"):
            output += "\n" + await closing_answer(models, prompts.close_chain(question, chain))
        return Solution(output, [line for line in chain.splitlines() if line.strip()], stop_reason)
