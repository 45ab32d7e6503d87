"""Monte Carlo tree search over the Decomposer's steps, valued by the Evaluator."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, replace

from solver.cache import fingerprint
from solver.grading import read_answer
from solver.models import Models, OutOfBudget
from solver.steps import Candidate, read_candidate
from solver.strategies.base import Solution
from solver.strategies.scoring import ScoresSteps
from solver.strategies.search_tree import Node

# Under a budget, fewer siblings are sampled rather than give each less than this.
_TOKENS_PER_SIBLING = 64
# A node whose siblings were all flawed gets this many tries in all.
_DRAWS = 3


@dataclass(frozen=True)
class TreeSearch(ScoresSteps):
    temperature: float = 0.7
    calculator: bool = True
    iterations: int = 25
    expansions: int = 3
    rollout_depth: int = 4
    exploration: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("max_steps", 1, 100)
        self.require("iterations", 1)
        self.require("expansions", 1, 1024)
        self.require("rollout_depth", 0)
        self.require("exploration", 0)

    @property
    def chains(self) -> int:
        return self.expansions

    async def solve(self, question: str, models: Models) -> Solution:
        root, why = Node(Candidate("", "")), "iterations"
        for _ in range(self.iterations):
            leaf = root.select(self.exploration)
            children = await self._grow(question, models, leaf, self.expansions, self.temperature)
            leaf.draws += 1
            leaf.expanded = bool(children) or leaf.draws >= _DRAWS
            end = max(children, key=lambda child: child.value, default=leaf)
            end = await self._simulate(question, models, end) if children else leaf
            end.back_up(end.chain_value if children else 0)
            if self._share(models, 1) < 1 or root.exhausted:
                why = "budget" if self._share(models, 1) < 1 else "exhausted"
                break
        return await self._best(question, models, root, why)

    async def _simulate(self, question: str, models: Models, node: Node) -> Node:
        """Greedy steps. They stay in the tree, so an answer that they reach is not lost."""
        for _ in range(self.rollout_depth):
            while node.greedy:  # simulated before, so there is nothing to pay for again
                node = node.greedy
            if node.expanded or not (following := await self._grow(question, models, node, 1, 0)):
                break
            node.greedy = following[0]
            node = node.greedy
        return node

    async def _grow(
        self, question: str, models: Models, node: Node, count: int, temperature: float
    ) -> list[Node]:
        """Write siblings together, then score the new ones together. Returns those they reach."""
        while count > 1 and self._share(models, count) < min(_TOKENS_PER_SIBLING, self.step_tokens):
            count -= 1
        if (cap := self._share(models, count)) < 1:
            return []
        steps, first = node.steps, node.draws * self.expansions
        calls = await asyncio.gather(
            *(
                self.propose(
                    models, question, steps, temperature=temperature, sample=n, max_tokens=cap
                )
                for n in range(first, first + count)
            )
        )
        reached, fresh = [], {}
        for call in calls:
            candidate = read_candidate(call.text)
            key = _key(candidate)
            if flaw := self.flaw(candidate, call):
                models.settle(call, flaw.outcome)
            elif any(key == _key(earlier.candidate) for earlier in node.path):
                call.cache_hit = True
                models.settle(call, "repetition_guard")
            elif key in node.children:
                models.settle(call, "merged")
                reached.append(node.children[key])
            else:
                is_leaf = bool(candidate.answer) or len(steps) + 1 >= self.max_steps
                child = node.children[key] = Node(candidate, node, expanded=is_leaf)
                reached.append(child)
                fresh[call] = child
        with suppress(OutOfBudget):  # only a soft budget can end between a step and its score
            for scoring in await self.score(models, question, steps, list(fresh)):
                scored = scoring.proposal
                fresh[scored].value = (scored.expected_score or 0) / self.top_score
                for each in scoring.calls:
                    models.settle(each, "expanded")
        for call in fresh:
            models.settle(call, "unscored" if call.score is None else "expanded")
        return reached

    def _share(self, models: Models, count: int) -> int:
        """What each of `count` siblings may write, with its score paid for."""
        return min(self.step_tokens, models.share(count) - len(self.criteria))

    async def _best(self, question: str, models: Models, root: Node, why: str) -> Solution:
        leaves = [node for node in root.walk() if not node.children]
        terminals = [node for node in leaves if node.candidate.answer]
        if terminals:
            best = max(terminals, key=lambda node: (node.chain_value, node.visits))
            solution = Solution(Candidate("", best.candidate.answer).text, best.steps, why)
        else:  # the most good work done, not the best single step
            best = max(leaves, key=lambda node: sum(each.value for each in node.path))
            solution = await self.close(models, question, best.steps, why)
        visits = [node.visits for node in (root, *best.path)]
        return replace(solution, details={"visits": visits, "tree": root.as_json()})


def _key(candidate: Candidate) -> str:
    """An answer never merges with a step that has the same numbers."""
    answer = read_answer(candidate.text).text if candidate.answer else ""
    return f"{fingerprint(candidate.step)}|{answer}"
