"""Sample solutions, and finish each again from every step (Math-Shepherd, arXiv 2312.08935)."""

import asyncio
from dataclasses import dataclass
from typing import Any

from solver.models import Models
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution
from solver.strategies.stepping import WritesSteps


@dataclass(frozen=True)
class Rollouts(WritesSteps):
    """`details` holds each solution's steps and, per step, the outputs that followed it."""

    solutions: int = 2
    continuations: int = 4
    temperature: float = 0.7
    calculator: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("solutions", 1, 64)
        self.require("continuations", 1, 64)
        self.require("temperature", 0.01)

    @property
    def chains(self) -> int:
        return self.solutions * self.continuations

    async def solve(self, question: str, models: Models) -> Solution:
        explored = await asyncio.gather(
            *(self._explore(question, models, number) for number in range(self.solutions))
        )
        first = explored[0][0]
        details = {"solutions": [tree for _, tree in explored]}
        return Solution(first.output, first.steps, first.stop_reason, details)

    async def _explore(
        self, question: str, models: Models, number: int
    ) -> tuple[Solution, dict[str, Any]]:
        solution = await self._finish(question, models, [], number)
        outputs = []
        for depth in range(1, len(solution.steps) + 1):
            # No two replies share a sample number, or equal prefixes would get equal endings.
            first = self.solutions + (number * self.max_steps + depth) * self.continuations
            endings = await asyncio.gather(
                *(
                    self._finish(question, models, solution.steps[:depth], first + each)
                    for each in range(self.continuations)
                )
            )
            outputs.append([ending.output for ending in (solution, *endings)])
        return solution, {"steps": solution.steps, "outputs": outputs}

    async def _finish(
        self, question: str, models: Models, steps: list[str], sample: int
    ) -> Solution:
        while len(steps) < self.max_steps:
            call = await self.propose(
                models, question, steps, temperature=self.temperature, sample=sample
            )
            candidate = read_candidate(call.text)
            if call.cut or not candidate.text:
                return Solution("", steps, "stalled")
            steps = [*steps, candidate.step] if candidate.step else steps
            if candidate.answer:
                return Solution(Candidate("", candidate.answer).text, steps, "final_answer")
        closed = await self.close(models, question, steps, "max_steps")
        return Solution(closed.output.rpartition("\n")[2], steps, "max_steps")
