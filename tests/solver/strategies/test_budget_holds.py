import asyncio
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver.model import Completion, Prompt, Request, until_stop
from solver.models import Models, OutOfBudget
from solver.strategies import STRATEGIES
from tests.scripted import Scripted, play

FRAGMENTS = ["STEP:", "FINAL_ANSWER:", "\n", " ", "<think>", "</think>", "1+1=2", "7", "so"]
FRAGMENTS += ["<<", "2*3=", "1+1=3", "<gadget>1/0</gadget>", "</result>", "####"]
TEXTS = st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=3), max_size=5).map("".join)
MAX_CALLS = 25_000  # MCTS with a pause after every token
CONTENDERS = {name: kind() for name, kind in STRATEGIES.items()} | {
    f"{name} by {evaluator}": STRATEGIES[name](evaluator=evaluator, step_format="lean")
    for name, evaluator in (("dual-track", "confidence"), ("adaptive", "probe"))
}


class Adversary:
    """Says anything, at any length up to the cap, for ever."""

    def __init__(self, replies):
        self.replies = replies
        self.calls = 0

    def next_reply(self):
        self.calls += 1
        assert self.calls < MAX_CALLS, "the loop has stalled"
        return self.replies[self.calls % len(self.replies)]

    async def generate(self, request):
        text, tokens = self.next_reply()
        assert request.max_tokens > len(request.written)
        await asyncio.sleep(0)
        reason = "length" if tokens > request.max_tokens else "stop"
        text, stop = until_stop([text], request.stops if reason == "stop" else ())
        return Completion("", text, reason, 1, min(tokens, request.max_tokens), stop=stop)

    async def read(self, prompt, depths):
        return Completion("", "", "read", 1, 0, state=struct.pack("f", self.next_reply()[1] - 10))

    async def choose(self, prompt, options):
        return await Scripted(self.next_reply()[1] % len(options)).choose(prompt, options)


@pytest.mark.parametrize("name", CONTENDERS)
@given(
    st.lists(st.tuples(TEXTS, st.integers(0, 20) | st.integers(0, 600)), min_size=1, max_size=8),
    st.none() | st.integers(1, 400),
    st.booleans(),
)
def test_no_output_overruns_a_strict_budget_or_stalls_the_loop(name, replies, budget, soft):
    model = Adversary(replies)
    solution, calls = play(CONTENDERS[name], model, model, budget=budget, soft_budget=soft)
    assert solution.stop_reason
    assert calls
    if budget and not soft:
        assert sum(call.completion.generated_tokens for call in calls) <= budget


def test_parallel_calls_cannot_overrun_it_together():
    models = Models(Adversary([("", 999)]), budget=100)

    async def all_at_once():
        calls = [models.generate(Request(Prompt(()), 60), closing=True) for _ in range(3)]
        return await asyncio.gather(*calls, return_exceptions=True)

    assert isinstance(asyncio.run(all_at_once())[2], OutOfBudget)
    assert models.budget.used == 100
