"""Asking the Decomposer for a step."""

from dataclasses import dataclass
from typing import NamedTuple

from solver import prompts
from solver.calculator.checking import false_arithmetic
from solver.calculator.tools import Notes, Results
from solver.model import Request
from solver.models import Call, Models
from solver.prompts import Rejection, StepFormat
from solver.steps import Candidate
from solver.strategies.base import Solution, Strategy, closing_answer


class Flaw(NamedTuple):
    """Why a candidate is turned down without being scored."""

    outcome: str
    hint: str


@dataclass(frozen=True)
class WritesSteps(Strategy):
    max_steps: int = 10
    step_tokens: int = 128
    temperature: float = 0.0
    top_p: float = 0.9
    step_format: StepFormat = "few-shot"
    calculator: bool = False

    def __post_init__(self) -> None:
        self.require("max_steps", 1)
        self.require("step_tokens", 1)
        self.require("temperature", 0)
        self.require("top_p", 0, 1)

    @property
    def needs_logprobs(self) -> bool:
        return False

    async def propose(
        self,
        models: Models,
        question: str,
        steps: list[str],
        *,
        temperature: float,
        attempt: int = 0,
        sample: int = 0,
        rejection: Rejection | None = None,
        max_tokens: int | None = None,
    ) -> Call:
        request = Request(
            prompts.next_step(question, steps, self.step_format, rejection),
            max_tokens or self.step_tokens,
            stops=("\nSTEP",) if self.step_format == "published" else ("\n",),
            temperature=temperature,
            top_p=self.top_p,
            sample=sample,
            logprobs=self.needs_logprobs,
        )
        tool = (Results() if self.step_format == "lean" else Notes()) if self.calculator else None
        return await models.generate(request, step=len(steps) + 1, attempt=attempt, tool=tool)

    def flaw(self, candidate: Candidate, call: Call) -> Flaw | None:
        if call.cut:
            return Flaw("cut", "It was too long. Write one short step.")
        if not candidate.text:
            return Flaw("empty", "It was empty. Write the next step.")
        if self.calculator and (hint := false_arithmetic(candidate.step)):
            call.feedback = hint
            return Flaw("false_arithmetic", hint)
        return None

    async def close(self, models: Models, question: str, steps: list[str], why: str) -> Solution:
        prompt = prompts.close_steps(question, steps, self.step_format)
        answer = await closing_answer(models, prompt, step=len(steps) + 1)
        return Solution("\n".join([*steps, answer]).strip(), steps, why)
