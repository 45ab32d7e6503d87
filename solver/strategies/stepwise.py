"""The Decomposer alone, one step per call. Dual-Track adds its Evaluator to this loop."""

from dataclasses import dataclass, field
from typing import Literal

from solver.cache import EMBEDDING_MODEL, SIMILARITY, EmbeddingRejectionCache, RejectionCache
from solver.models import Call, Models, OutOfBudget
from solver.prompts import Rejection
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution
from solver.strategies.stepping import Flaw, WritesSteps

_REPEAT = Flaw(
    "repetition_guard", "That step is already done. Write the next step or the final answer."
)
_CACHE_HIT = Flaw("cache_hit", "That step was rejected before. Write a different one.")
# When attempts run out, one of these is still better than no step. Any scored one beats them.
_LAST_RESORTS = {"cache_hit": -1.0, "false_arithmetic": -2.0}


@dataclass(frozen=True)
class Verdict:
    accepted: bool
    score: float = 0.0
    feedback: str | None = ""  # with None, the retry is not told of the rejection


@dataclass
class Work:
    """One problem's solution so far."""

    question: str
    models: Models
    accepted: RejectionCache | EmbeddingRejectionCache
    rejected: RejectionCache | EmbeddingRejectionCache
    vectors: dict[str, list[float]]
    steps: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Stepwise(WritesSteps):
    max_retries: int = 2
    retry_temperature: float = 0.7
    cache: Literal["fingerprint", "embedding", "none"] = "fingerprint"
    cache_similarity: float = SIMILARITY
    embedding_model: str = EMBEDDING_MODEL

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("max_retries", 0)
        self.require("retry_temperature", 0)
        self.require("cache_similarity", 0, 1)

    @property
    def embedder(self) -> str | None:
        return self.embedding_model if self.cache == "embedding" else None

    async def solve(self, question: str, models: Models) -> Solution:
        work = self._begin(question, models)
        for _ in range(self.max_steps):
            candidate = await self._next_step(work)
            if candidate and candidate.step:
                work.steps.append(candidate.step)
                work.accepted.add(candidate.step)
            if candidate and candidate.answer:
                return Solution(Candidate("", candidate.answer).text, work.steps, "final_answer")
            if models.out_of_budget or candidate is None:
                why = "budget" if models.out_of_budget else "stalled"
                return await self.close(models, question, work.steps, why)
        return await self.close(models, question, work.steps, "max_steps")

    async def judge(self, work: Work, call: Call) -> Verdict:
        return Verdict(accepted=True)

    def _begin(self, question: str, models: Models) -> Work:
        vectors: dict[str, list[float]] = {}
        accepted, rejected = (
            EmbeddingRejectionCache(self.cache_similarity, embed=vectors.__getitem__)
            if self.embedder
            else RejectionCache()
            for _ in range(2)
        )
        return Work(question, models, accepted, rejected, vectors)

    async def _next_step(self, work: Work) -> Candidate | None:
        """The candidate to go on with, or None if no attempt is of any use."""
        models = work.models
        fallbacks: list[tuple[float, int, Candidate, Call]] = []
        rejection, temperature = None, self.temperature
        hint: str | None
        for attempt in range(self.max_retries + 1):
            if models.out_of_budget:
                break
            call = await self.propose(
                models,
                work.question,
                work.steps,
                temperature=temperature,
                attempt=attempt,
                sample=attempt,
                rejection=rejection,
            )
            candidate = read_candidate(call.text)
            if self.embedder and candidate.step:
                work.vectors[candidate.step] = await models.embed(candidate.step)
            if flaw := self.flaw(candidate, call) or self._seen_before(work, candidate, call):
                models.settle(call, flaw.outcome)
                score, hint = _LAST_RESORTS.get(flaw.outcome), flaw.hint
            elif verdict := await self._rejection(work, candidate, call):
                score, hint = verdict.score, verdict.feedback
            else:
                return candidate
            if score is not None:
                fallbacks.append((score, attempt, candidate, call))
            # Without something new to go on, greedy decoding would only write the same again.
            if not call.feedback or (rejection and rejection.step == candidate.step):
                temperature = max(self.temperature, self.retry_temperature)
            rejection = None if hint is None else Rejection(candidate.step, hint)
        if not fallbacks:
            return None
        _, _, candidate, call = max(fallbacks, key=lambda fallback: fallback[:2])
        models.settle(call, "forced_accept")
        return candidate

    async def _rejection(self, work: Work, candidate: Candidate, call: Call) -> Verdict | None:
        if not candidate.step:
            work.models.settle(call, "final")
            return None
        try:
            verdict = await self.judge(work, call)
        except OutOfBudget:
            work.models.settle(call, "unscored")
            return None
        work.models.settle(call, "accepted" if verdict.accepted else "rejected")
        if verdict.accepted:
            return None
        work.rejected.add(candidate.step)
        return verdict

    def _seen_before(self, work: Work, candidate: Candidate, call: Call) -> Flaw | None:
        if self.cache != "none" and not candidate.answer:
            for cache, flaw in ((work.accepted, _REPEAT), (work.rejected, _CACHE_HIT)):
                if cache.is_duplicate(candidate.step):
                    call.cache_hit = True
                    return flaw
        return None
