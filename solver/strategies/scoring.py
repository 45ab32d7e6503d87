"""Scoring a step: by asking a model, or from the Decomposer's own confidence or hidden state."""

import asyncio
import math
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from typing import ClassVar, Literal

from solver import prompts
from solver.model import Prompt, Request
from solver.models import Call, Models, OutOfBudget, Role
from solver.prompts import ScoreFormat
from solver.steps import read_candidate
from solver.strategies.base import ADDED_LATER
from solver.strategies.stepping import WritesSteps
from solver.text import after_thinking

Evaluator = Literal["model", "confidence", "probe"]


@dataclass(frozen=True)
class ScoresSteps(WritesSteps):
    # Experiments that name none get theirs from jobs/evaluators.py.
    evaluator: Evaluator = field(default="model", metadata=ADDED_LATER)
    top_score: int = 4
    rubric: Literal["simple", "detailed"] = "simple"
    score_format: ScoreFormat = "few-shot"

    roles: ClassVar[tuple[Role, ...]] = ("decomposer", "evaluator")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("top_score", 2, 9)

    @property
    def active_roles(self) -> tuple[Role, ...]:
        return self.roles if self.evaluator == "model" else ("decomposer",)

    @property
    def needs_logprobs(self) -> bool:
        return self.evaluator == "confidence"

    @property
    def criteria(self) -> tuple[str, ...]:
        """A model spends a token on each."""
        return prompts.CRITERIA[self.rubric] if self.evaluator == "model" else ()

    async def score(
        self, models: Models, question: str, steps: list[str], proposals: list[Call]
    ) -> list["Scoring"]:
        """Give rival next steps their `score` and `expected_score`, together."""
        if self.evaluator == "model":
            return await self._ask(models, question, steps, proposals)
        return await asyncio.gather(
            *(self._weigh(models, question, steps, call) for call in proposals)
        )

    async def _weigh(
        self, models: Models, question: str, steps: list[str], proposal: Call
    ) -> "Scoring":
        scoring = Scoring(proposal, proposal.request.prompt)
        if self.evaluator == "confidence":
            share = math.exp(fmean(proposal.completion.logprobs or [-math.inf]))
        else:
            probe, candidate = models.probe, read_candidate(proposal.text)
            prompt = prompts.after_step(question, steps, candidate, probe.step_format)
            place = {"step": proposal.step, "attempt": proposal.attempt}
            scoring.calls.append(await models.read(prompt, probe.depths, **place))
            share = probe.chance(scoring.calls[0].completion.state)
        for call in (proposal, *scoring.calls):
            call.score = call.expected_score = round(share * self.top_score, 3)
        return scoring

    async def _ask(
        self, models: Models, question: str, steps: list[str], proposals: list[Call]
    ) -> list["Scoring"]:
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
