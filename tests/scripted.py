"""Models that say what a test tells them to."""

import asyncio

from solver.model import Completion
from solver.models import Models


class Scripted:
    """Replies in order, one token per word. A number among them answers a choice."""

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests = []

    async def generate(self, request):
        self.requests.append(request)
        words = self.replies.pop(0).split(" ")
        kept = words[: request.max_tokens]
        reason = "length" if len(kept) < len(words) else "stop"
        return Completion("", " ".join(kept), reason, 1, len(kept))

    async def choose(self, prompt, options):
        self.requests.append(prompt)
        weights = self.replies.pop(0)
        if isinstance(weights, int):
            weights = tuple(float(option == str(weights)) for option in options)
        text = options[weights.index(max(weights))]
        return Completion("", text, "choice", 1, 1, probabilities=weights)


def play(strategy, decomposer, evaluator=None, question="How many?", **options):
    models = Models(decomposer, evaluator, **options)
    return asyncio.run(strategy.solve(question, models)), models.calls


def outcomes(calls):
    return [call.outcome for call in calls if call.role == "decomposer"]
