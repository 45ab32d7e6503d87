"""Put given steps before the Evaluator. The "question" is a published message that holds them."""

from dataclasses import dataclass

from solver import prompts
from solver.model import Completion, Prompt, Request
from solver.models import Call, Models
from solver.published import read_published
from solver.steps import read_candidate
from solver.strategies.base import Solution
from solver.strategies.dual_track import DualTrack
from solver.strategies.scoring import ScoresSteps
from solver.text import after_thinking

_SCORE = "\nScore: "


@dataclass(frozen=True)
class ScoreSteps(ScoresSteps):
    """Score each step as Dual-Track would have, had the Decomposer written it."""

    last_step_only: bool = False

    async def solve(self, question: str, models: Models) -> Solution:
        problem, written = read_published(question)
        replies = [f"STEP: {step}" for step in written]
        steps = [read_candidate(reply).text for reply in replies]
        likeliest, expected = [], []
        # One after another, so that each finds the KV of the one before.
        for at in range(len(steps) - 1 if self.last_step_only else 0, len(steps)):
            given = Completion("", replies[at], "eos", 0, 0)
            if self.needs_logprobs:
                given = await self._written(models, problem, steps[:at], replies[at])
            call = Call(0, "decomposer", at + 1, 0, Request(Prompt(()), 0), given)
            await self.score(models, problem, steps[:at], [call])
            likeliest.append(call.score)
            expected.append(call.expected_score)
        return Solution("", steps, "scored", {"likeliest": likeliest, "expected": expected})

    async def _written(
        self, models: Models, problem: str, steps: list[str], reply: str
    ) -> Completion:
        """The Decomposer is made to write the step, which shows how likely it finds it."""
        text = prompts.as_written(read_candidate(reply), self.step_format)
        prompt = prompts.next_step(problem, steps, self.step_format)
        request = Request(prompt, len(text.encode()), logprobs=True, forced=text)
        return (await models.generate(request, step=len(steps) + 1)).completion


@dataclass(frozen=True)
class ExplainScore(ScoresSteps):
    """Write the feedback for a score that the last step is known to deserve."""

    feedback_tokens: int = DualTrack.feedback_tokens

    @staticmethod
    def question(problem: str, steps: list[str], score: int) -> str:
        return f"{prompts.published_message(problem, steps)}{_SCORE}{score}"

    async def solve(self, question: str, models: Models) -> Solution:
        message, _, score = question.rpartition(_SCORE)
        problem, steps = read_published(message or question)
        scoring = prompts.score_step(
            problem, steps[:-1], steps[-1], self.top_score, layout=self.score_format
        )
        request = Request(
            prompts.after_score(scoring, score, "Feedback"), self.feedback_tokens, stops=("\n",)
        )
        call = await models.generate(request, role="evaluator", step=len(steps))
        return Solution(after_thinking(call.text).strip(), steps, call.completion.finish_reason)
