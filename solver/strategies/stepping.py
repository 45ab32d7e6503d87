"""Asking the Decomposer for a step, and the Evaluator for its score."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar, Literal, NamedTuple

from solver import prompts
from solver.calculator.checking import false_arithmetic
from solver.calculator.tools import Notes
from solver.model import Prompt, Request
from solver.models import Call, Models, OutOfBudget, Role
from solver.prompts import Rejection, ScoreFormat, StepFormat
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution, Strategy, closing_answer
from solver.text import after_thinking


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
            stops=("\n",) if self.step_format == "few-shot" else ("\nSTEP",),
            temperature=temperature,
            top_p=self.top_p,
            sample=sample,
        )
        tool = Notes() if self.calculator else None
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


@dataclass(frozen=True)
class ScoresSteps(WritesSteps):
    top_score: int = 4
    rubric: Literal["simple", "detailed"] = "simple"
    score_format: ScoreFormat = "few-shot"

    roles: ClassVar[tuple[Role, ...]] = ("decomposer", "evaluator")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("top_score", 2, 9)

    @property
    def criteria(self) -> tuple[str, ...]:
        return prompts.CRITERIA[self.rubric]

    async def score(
        self, models: Models, question: str, steps: list[str], proposals: list[Call]
    ) -> list["Scoring"]:
        """Score rival next steps together, at one token per criterion each."""
        digits = tuple(str(score) for score in range(self.top_score + 1))
        scale = self.top_score, self.criteria, self.score_format
        scorings = [
            Scoring(
                call, prompts.score_step(question, steps, read_candidate(call.text).text, *scale)
            )
            for call in proposals
        ]
        for following in (*self.criteria[1:], "Feedback"):
            await asyncio.gather(*(each.ask(models, digits, following) for each in scorings))
        for each in scorings:
            each.proposal.score, each.proposal.expected_score = each.likeliest, each.expected
        return scorings


@dataclass
class Scoring:
    """The Evaluator's reply about one proposal, as far as it has come."""

    proposal: Call
    prompt: Prompt
    calls: list[Call] = field(default_factory=list)

    @property
    def likeliest(self) -> float:
        return fmean(call.score or 0 for call in self.calls)

    @property
    def expected(self) -> float:
        return round(fmean(call.expected_score or 0 for call in self.calls), 3)

    async def ask(self, models: Models, digits: tuple[str, ...], following: str) -> None:
        step, attempt = self.proposal.step, self.proposal.attempt
        call = await models.choose(self.prompt, digits, step=step, attempt=attempt)
        weighted = sum(score * p for score, p in enumerate(call.completion.probabilities))
        # Later decimals are rounding noise, which depends on the batch.
        call.score, call.expected_score = float(call.text), round(weighted, 3)
        self.calls.append(call)
        self.prompt = prompts.after_score(self.prompt, call.text, following)

    async def feedback(self, models: Models, max_tokens: int) -> str | None:
        """The Evaluator's sentence, if the budget has room for it."""
        scored, request = self.calls[-1], Request(self.prompt, max_tokens, stops=("\n",))
        with suppress(OutOfBudget):
            call = await models.generate(
                request, role="evaluator", step=scored.step, attempt=scored.attempt
            )
            models.settle(call, "feedback")
            scored.feedback = after_thinking(call.text).strip()
        return scored.feedback
