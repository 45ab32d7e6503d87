"""Dual-Track CoT (Chatterjee et al., arXiv 2604.25039): score each step, and retry weak ones."""

from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Literal

from solver import prompts
from solver.model import Prompt, Request
from solver.models import Call, OutOfBudget, Role
from solver.steps import Candidate
from solver.strategies.stepwise import Stepwise, Verdict, Work
from solver.text import after_thinking


@dataclass(frozen=True)
class DualTrack(Stepwise):
    score_threshold: float = 2.0
    top_score: int = 4
    decide_by: Literal["likeliest", "expected"] = "likeliest"
    feedback_tokens: int = 48

    roles: ClassVar[tuple[Role, ...]] = ("decomposer", "evaluator")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("top_score", 2, 9)
        self.require("score_threshold", 0, self.top_score)
        self.require("feedback_tokens", 1)

    async def judge(self, work: Work, candidate: Candidate, call: Call) -> Verdict:
        prompt = prompts.score_step(work.question, work.steps, candidate.text, self.top_score)
        digits = tuple(str(score) for score in range(self.top_score + 1))
        scoring = await work.models.choose(prompt, digits, step=call.step, attempt=call.attempt)
        weighted = sum(score * p for score, p in enumerate(scoring.completion.probabilities))
        # Later decimals are rounding noise, which depends on the batch.
        scoring.expected_score = round(weighted, 3)
        scoring.score = float(scoring.text)
        score = scoring.expected_score if self.decide_by == "expected" else scoring.score
        accepted = score >= self.score_threshold
        if not accepted and call.attempt < self.max_retries:
            with suppress(OutOfBudget):
                scoring.feedback = await self._feedback(work, prompt, scoring)
        call.score, call.expected_score = scoring.score, scoring.expected_score
        call.feedback = scoring.feedback
        work.models.settle(scoring, "accepted" if accepted else "rejected")
        return Verdict(accepted, score, scoring.feedback or "")

    async def _feedback(self, work: Work, prompt: Prompt, scoring: Call) -> str:
        request = Request(
            prompts.explain_score(prompt, scoring.text), self.feedback_tokens, stops=("\n",)
        )
        call = await work.models.generate(
            request, role="evaluator", step=scoring.step, attempt=scoring.attempt
        )
        work.models.settle(call, "feedback")
        return after_thinking(call.text).strip()
