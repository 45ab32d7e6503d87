"""Models that say what a test tells them to."""

import asyncio
import math
import struct

from solver.model import Completion
from solver.models import Models
from solver.probe import Probe

PROBE = Probe((0.5,), struct.pack("f", 1), 0, "lean")


class Scripted:
    """Replies in order, one token per word. A number among them answers a choice.

    A reply paired with a share has that confidence, and gets that value from `PROBE`.
    """

    def __init__(self, *replies):
        self.replies = list(replies)
        self.requests, self.readings = [], []

    async def generate(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0)
        reply, self.share = reply if isinstance(reply, tuple) else (reply, 0.5)
        words = reply.split(" ")
        kept = words[: request.max_tokens]
        reason = "length" if len(kept) < len(words) else "stop"
        logprobs = (math.log(self.share),) * len(kept) * request.logprobs
        return Completion("", " ".join(kept), reason, 1, len(kept), logprobs=logprobs)

    async def read(self, prompt, depths):
        self.readings.append(prompt)
        logit = math.log(self.share / (1 - self.share))
        return Completion("", "", "read", 1, 0, state=struct.pack("f", logit))

    async def choose(self, prompt, options):
        self.requests.append(prompt)
        weights = self.replies.pop(0)
        if isinstance(weights, int):
            weights = tuple(float(option == str(weights)) for option in options)
        text = options[weights.index(max(weights))]
        return Completion("", text, "choice", 1, 1, probabilities=weights)


def play(strategy, decomposer, evaluator=None, question="How many?", **options):
    models = Models(decomposer, evaluator, probe=PROBE, **options)
    return asyncio.run(strategy.solve(question, models)), models.calls


def outcomes(calls):
    return [call.outcome for call in calls if call.role == "decomposer"]
