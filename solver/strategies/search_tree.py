"""The tree that MCTS grows: each node is one more step."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from solver.steps import Candidate


@dataclass(eq=False)
class Node:
    candidate: Candidate
    parent: "Node | None" = None
    value: float = 0.0  # the Evaluator's expected score, from 0 to 1
    children: dict[str, "Node"] = field(default_factory=dict)  # by fingerprint
    greedy: "Node | None" = None  # the child that a simulation went on to
    draws: int = 0
    expanded: bool = False
    visits: int = 0
    reward: float = 0.0

    @property
    def path(self) -> list["Node"]:
        """From the first step down to this one."""
        return [*self.parent.path, self] if self.parent else []

    @property
    def steps(self) -> list[str]:
        return [node.candidate.step for node in self.path if node.candidate.step]

    @property
    def chain_value(self) -> float:
        return fmean([node.value for node in self.path] or [0])

    @property
    def exhausted(self) -> bool:
        return self.expanded and all(child.exhausted for child in self.children.values())

    def select(self, exploration: float) -> "Node":
        """Descend by UCT to a node that is still to be expanded. Unvisited ones go first."""

        def uct(child: Node) -> tuple[bool, float]:
            if not child.visits:
                return True, child.value
            bonus = exploration * math.sqrt(math.log(self.visits) / child.visits)
            return False, child.reward / child.visits + bonus

        if not self.expanded:
            return self
        open_children = (child for child in self.children.values() if not child.exhausted)
        return max(open_children, key=uct).select(exploration)

    def back_up(self, reward: float) -> None:
        self.visits += 1
        self.reward += reward
        if self.parent:
            self.parent.back_up(reward)

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def as_json(self) -> dict[str, Any]:
        return {
            "step": self.candidate.text,
            "value": round(self.value, 2),
            "visits": self.visits,
            "children": [child.as_json() for child in self.children.values()],
        }
