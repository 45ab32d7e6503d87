"""The Decomposer alone, one step per call. Dual-Track adds its Evaluator to this loop."""

from dataclasses import dataclass, field
from typing import Literal

from solver import prompts
from solver.cache import RejectionCache
from solver.model import Request
from solver.models import Call, Models, OutOfBudget
from solver.prompts import Rejection, StepFormat
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution, Strategy, closing_answer

# Why a candidate is turned down unscored, and what the retry is told.
_HINTS = {
    "cut": "It was too long. Write one short step.",
    "empty": "It was empty. Write the next step.",
    "repetition_guard": "That step is already done. Write the next step or the final answer.",
    "cache_hit": "That step was rejected before. Write a different one.",
}


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    score: float = 0.0
    feedback: str = ""


@dataclass
class Work:
    """One problem's solution so far."""

    question: str
    models: Models
    steps: list[str] = field(default_factory=list)
    accepted: RejectionCache = field(default_factory=RejectionCache)
    rejected: RejectionCache = field(default_factory=RejectionCache)


@dataclass(frozen=True)
class Stepwise(Strategy):
    max_steps: int = 10
    max_retries: int = 2
    step_tokens: int = 128
    temperature: float = 0.0
    retry_temperature: float = 0.7
    top_p: float = 0.9
    cache: Literal["fingerprint", "none"] = "fingerprint"
    step_format: StepFormat = "few-shot"

    def __post_init__(self) -> None:
        self.require("max_steps", 1)
        self.require("max_retries", 0)
        self.require("step_tokens", 1)
        self.require("temperature", 0)
        self.require("retry_temperature", 0)
        self.require("top_p", 0, 1)

    async def solve(self, question: str, models: Models) -> Solution:
        work = Work(question, models)
        stop_reason = "max_steps"
        for _ in range(self.max_steps):
            candidate = await self._next_step(work)
            if candidate and candidate.step:
                work.steps.append(candidate.step)
                work.accepted.add(candidate.step)
            if candidate and candidate.answer:
                return Solution(Candidate("", candidate.answer).text, work.steps, "final_answer")
            if models.out_of_budget or candidate is None:
                stop_reason = "budget" if models.out_of_budget else "stalled"
                break
        closing = prompts.close_steps(question, work.steps, self.step_format)
        answer = await closing_answer(models, closing, step=len(work.steps) + 1)
        return Solution("\n".join([*work.steps, answer]).strip(), work.steps, stop_reason)

    async def judge(self, work: Work, candidate: Candidate, call: Call) -> Verdict:
        return Verdict(accepted=True)

    async def _next_step(self, work: Work) -> Candidate | None:
        """The candidate to go on with, or None if no attempt is of any use."""
        fallbacks: list[tuple[float, int, Candidate, Call]] = []
        rejection, temperature = None, self.temperature
        for attempt in range(self.max_retries + 1):
            try:
                call = await self._propose(work, attempt, rejection, temperature)
            except OutOfBudget:
                break
            candidate = read_candidate(call.text)
            if flaw := self._flaw(work, candidate, call):
                call.cache_hit = flaw in ("cache_hit", "repetition_guard")
                work.models.settle(call, flaw)
                if flaw == "cache_hit":
                    fallbacks.append((-1, attempt, candidate, call))
                rejection = Rejection(candidate.step, _HINTS[flaw])
                # Greedy decoding would only write the same thing again.
                temperature = max(self.temperature, self.retry_temperature)
                continue
            if not candidate.step:
                work.models.settle(call, "final")
                return candidate
            try:
                verdict = await self.judge(work, candidate, call)
            except OutOfBudget:
                work.models.settle(call, "unscored")
                return candidate
            work.models.settle(call, "accepted" if verdict.accepted else "rejected")
            if verdict.accepted:
                return candidate
            work.rejected.add(candidate.step)
            fallbacks.append((verdict.score, attempt, candidate, call))
            rejection = Rejection(candidate.step, verdict.feedback)
        if not fallbacks:
            return None
        _, _, candidate, call = max(fallbacks, key=lambda fallback: fallback[:2])
        work.models.settle(call, "forced_accept")
        return candidate

    async def _propose(
        self, work: Work, attempt: int, rejection: Rejection | None, temperature: float
    ) -> Call:
        request = Request(
            prompts.next_step(work.question, work.steps, self.step_format, rejection),
            self.step_tokens,
            stops=("\n",) if self.step_format == "few-shot" else ("\nSTEP",),
            temperature=temperature,
            top_p=self.top_p,
            sample=attempt,
        )
        return await work.models.generate(request, step=len(work.steps) + 1, attempt=attempt)

    def _flaw(self, work: Work, candidate: Candidate, call: Call) -> str | None:
        if call.cut:
            return "cut"
        if not candidate.text:
            return "empty"
        if self.cache == "none" or candidate.answer:
            return None
        if work.accepted.is_duplicate(candidate.step):
            return "repetition_guard"
        return "cache_hit" if work.rejected.is_duplicate(candidate.step) else None
