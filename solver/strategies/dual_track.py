"""Dual-Track CoT (Chatterjee et al., arXiv 2604.25039): score each step, and retry weak ones."""

from dataclasses import dataclass
from typing import Literal

from solver.models import Call
from solver.strategies.scoring import ScoresSteps
from solver.strategies.stepwise import Stepwise, Verdict, Work


@dataclass(frozen=True)
class DualTrack(ScoresSteps, Stepwise):
    calculator: bool = True
    score_threshold: float = 2.0
    decide_by: Literal["likeliest", "expected"] = "likeliest"
    feedback: Literal["on-rejection", "always"] = "on-rejection"
    feedback_tokens: int = 48

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("score_threshold", 0, self.top_score)
        self.require("feedback_tokens", 1)

    async def judge(self, work: Work, call: Call) -> Verdict:
        (scoring,) = await self.score(work.models, work.question, work.steps, [call])
        score = (call.expected_score if self.decide_by == "expected" else call.score) or 0
        accepted = score >= self.score_threshold
        will_retry = not accepted and call.attempt < self.max_retries
        if self.evaluator == "model" and (will_retry or self.feedback == "always"):
            call.feedback = await scoring.feedback(work.models, self.feedback_tokens)
        for choice in scoring.calls:
            work.models.settle(choice, "accepted" if accepted else "rejected")
        return Verdict(accepted, score, call.feedback or "" if self.evaluator == "model" else None)
