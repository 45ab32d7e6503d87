"""Consensus pruning: sample a few chains at a time, and stop as soon as they agree."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from solver.models import Call, Models
from solver.strategies.base import Solution
from solver.strategies.chains import SamplesChains


@dataclass(frozen=True)
class Consensus(SamplesChains):
    min_samples: int = 4
    max_samples: int = 10
    samples_at_a_time: int = 2
    agreement: float = 0.67
    lead: int = 2
    edge_similarity: float = 0.22
    tfidf_features: int = 2500
    prune: bool = True
    round_tokens: int = 16

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("max_samples", 1, 1024)
        self.require("min_samples", 1, self.max_samples)
        for name in ("samples_at_a_time", "lead", "tfidf_features", "round_tokens"):
            self.require(name, 1)
        for name in ("agreement", "edge_similarity"):
            self.require(name, 0, 1)

    @property
    def chains(self) -> int:
        return self.min_samples

    async def solve(self, question: str, models: Models) -> Solution:
        drawn: list[Call] = []
        round_tokens = self.round_tokens if self.prune else self.max_tokens

        def is_decided(unfinished: int) -> bool:
            return self.prune and self._stop_reason(drawn, unfinished) is not None

        while not (why := self._stop_reason(drawn, 0)):
            # Nothing is decided before `min_samples`, so those are drawn together.
            count = max(self.samples_at_a_time, self.min_samples - len(drawn))
            count = min(count, self.max_samples - len(drawn))
            if not await self.draw(question, models, drawn, count, round_tokens, is_decided):
                why = "budget"
                break
        strengths = self._strengths(drawn)
        winner = self._representative(drawn, strengths)
        why = "budget" if self.starved(drawn) else why
        solution = await self.elect(question, models, drawn, winner, why)
        more = {"strengths": strengths, "pruned": sum(c.outcome == "pruned" for c in drawn)}
        return replace(solution, details=solution.details | more)

    def _stop_reason(self, drawn: list[Call], unfinished: int) -> str | None:
        """Why sampling ends here, however the `unfinished` chains turn out."""
        first, second, *_ = (*map(len, self.votes(drawn).values()), 0, 0)
        margin = first - second - unfinished
        needed = math.ceil(round(self.agreement * len(drawn), 9))
        if len(drawn) >= self.min_samples and first >= needed and margin >= self.lead:
            return "consensus"
        undrawn = self.max_samples - len(drawn)
        if not undrawn and (not unfinished or margin > 0):
            return "max_samples"
        return "decided" if self.prune and margin > undrawn else None

    def _strengths(self, drawn: list[Call]) -> list[float]:
        """Each finished chain's summed similarity to the others."""
        finished = [index for index, call in enumerate(drawn) if not call.cut]
        texts = [drawn[index].text for index in finished]
        sums = similarity_sums(texts, self.edge_similarity, self.tfidf_features)
        by_index = dict(zip(finished, sums, strict=True))
        return [by_index.get(index, 0.0) for index in range(len(drawn))]

    def _representative(self, drawn: list[Call], strengths: list[float]) -> int | None:
        tokens = [call.completion.generated_tokens for call in drawn]

        def rank(voters: list[int]) -> tuple[int, float, int]:
            strength = round(sum(strengths[index] for index in voters), 6)
            return len(voters), strength, -sum(tokens[index] for index in voters)

        winners: list[int] = max(self.votes(drawn).values(), key=rank, default=[])
        return min(winners, key=lambda index: (tokens[index], -strengths[index]), default=None)


def similarity_sums(texts: Sequence[str], threshold: float, features: int) -> list[float]:
    from sklearn.feature_extraction.text import TfidfVectorizer  # takes a second to import

    try:
        vectors = TfidfVectorizer(ngram_range=(1, 2), max_features=features).fit_transform(texts)
    except ValueError:  # no text has a word
        return [0.0] * len(texts)
    cosines = (vectors @ vectors.T).toarray()
    cosines[range(len(texts)), range(len(texts))] = 0
    return [round(float(total), 6) for total in (cosines * (cosines >= threshold)).sum(1)]
