"""What every strategy is, and the closing answer that they all share."""

import json
import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from solver.errors import UserError
from solver.model import Prompt, Request
from solver.models import Models, OutOfBudget, Role
from solver.prompts import ANSWER_LABEL

# Room for a model that works its answer out on the answer line.
_CLOSING_TOKENS = 40
_CALCULATION = re.compile(r"\d ?[-+*×=]")

# Marks a setting that a released strategy lacked, and whose default is what it did then.
ADDED_LATER = {"added_later": True}


@dataclass(frozen=True)
class Solution:
    output: str  # what the grader reads
    steps: list[str]
    stop_reason: str
    details: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Fail here, as one problem's error, on whatever could not be stored."""
        if not isinstance(self.steps, list | tuple):
            raise TypeError("a Solution's steps must be a list of strings")
        "".join([self.output, *self.steps, self.stop_reason]).encode()
        json.dumps(self.details, default=str)


@dataclass(frozen=True)
class Strategy(ABC):
    """A way to solve a problem. Its fields are its settings."""

    roles: ClassVar[tuple[Role, ...]] = ("decomposer",)
    # False for baselines, which run on the base model when a run names an adapter.
    uses_adapters: ClassVar[bool] = True
    runs_on_encoder_decoders: ClassVar[bool] = False

    @property
    def active_roles(self) -> tuple[Role, ...]:
        """Those of `roles` that need a model under these settings."""
        return self.roles

    @property
    def embedder(self) -> str | None:
        """The sentence-embedding model behind `models.embed`, if it needs one."""
        return None

    @property
    def chains(self) -> int:
        """How many replies it has under way at once. Replicas size their batches by it."""
        return 1

    @abstractmethod
    async def solve(self, question: str, models: Models) -> Solution: ...

    def require(self, name: str, low: float, high: float = float("inf")) -> None:
        """Refuse a setting outside its range."""
        if not low <= (value := getattr(self, name)) <= high:
            bounds = f"at least {low}" if high == float("inf") else f"between {low} and {high}"
            raise UserError(f"{name} must be {bounds}, not {value}")


async def closing_answer(models: Models, prompt: Prompt, step: int = 0) -> str:
    """Finish a prompt that ends in the answer label, if need be with the held-back tokens."""
    request = Request(prompt, _CLOSING_TOKENS, ("\n", "<"))
    try:
        call = await models.generate(request, step=step, closing=True)
    except OutOfBudget:
        return ""
    models.settle(call, "closing")
    if call.cut and _CALCULATION.search(call.text):
        return ""  # half a sum is no answer; the last result before it is a better one
    return f"{ANSWER_LABEL} {call.text.strip()}"
