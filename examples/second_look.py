"""A strategy of one's own: dualtrack evaluate --strategy examples/second_look.py:SecondLook"""

from dataclasses import dataclass

from solver.model import Message, Prompt, Request
from solver.models import Models
from solver.strategies import ChainOfThought, Solution, Strategy, closing_answer


@dataclass(frozen=True)
class SecondLook(Strategy):
    """Solve the problem, then have the model check its own solution."""

    check_tokens: int = 200  # a setting: --set check_tokens=100

    async def solve(self, question: str, models: Models) -> Solution:
        draft = await ChainOfThought().solve(question, models)
        if models.out_of_budget:
            return draft
        chat = (
            Message("user", question),
            Message("assistant", draft.output),
            Message("user", "Check each calculation, and correct any mistake."),
        )
        check = await models.generate(Request(Prompt(chat), self.check_tokens))
        answer = await closing_answer(models, Prompt(chat, f"{check.text}\nFINAL_ANSWER:"))
        return Solution(answer, [*draft.steps, check.text], "checked")
