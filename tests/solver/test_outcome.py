import asyncio
from dataclasses import dataclass

import pytest

from solver.outcome import solve
from solver.specs import Checkpoint, Experiment, ModelSpec
from solver.strategies import Solution, Strategy
from tests.scripted import Scripted


@dataclass(frozen=True)
class Returns(Strategy):
    make: object = None

    async def solve(self, question, models):
        return self.make()


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        lambda: 1 / 0,
        lambda: Solution("7", [7], "done"),
        lambda: Solution("7", [], "done", {(1, 2): 3}),
    ],
)
def test_a_faulty_strategy_fails_only_its_row(make):
    experiment = Experiment("e", "e", "e", Returns(make), ModelSpec(Checkpoint("m")))
    outcome = asyncio.run(solve("Why?", experiment, Scripted()))
    assert "Error: " in outcome.error
    assert outcome.solution.stop_reason == "error"
