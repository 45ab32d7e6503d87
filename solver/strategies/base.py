"""What every strategy is, and the closing answer that they all share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar

from solver.errors import UserError
from solver.model import Prompt, Request
from solver.models import ANSWER_TOKENS, Models, OutOfBudget, Role
from solver.prompts import ANSWER_LABEL


@dataclass(frozen=True)
class Solution:
    output: str  # what the grader reads
    steps: list[str]
    stop_reason: str
    details: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Strategy(ABC):
    """A way to solve a problem. Its fields are its settings."""

    roles: ClassVar[tuple[Role, ...]] = ("decomposer",)
    # False for baselines, which run on the base model when a run names an adapter.
    uses_adapters: ClassVar[bool] = True
    runs_on_encoder_decoders: ClassVar[bool] = False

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
    """Finish a prompt that ends in the answer label, with the tokens held back for it."""
    try:
        call = await models.generate(
            Request(prompt, ANSWER_TOKENS, ("\n", "<")), step=step, closing=True
        )
    except OutOfBudget:
        return ""
    models.settle(call, "closing")
    return f"{ANSWER_LABEL} {call.text.strip()}"
