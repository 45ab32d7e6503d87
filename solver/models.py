"""What a strategy is handed: the two models, behind a budget and a transcript."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from solver.budget import TokenBudget
from solver.errors import UserError
from solver.model import Completion, Model, Prompt, Request

Role = Literal["decomposer", "evaluator"]

# Enough for " -$1,234,567" from a tokenizer that spells numbers digit by digit.
ANSWER_TOKENS = 12


class OutOfBudget(Exception):
    """Only the tokens held back for the closing answer are left."""


@dataclass
class Call:
    """One entry of a problem's transcript. Strategies fill in the fields with defaults."""

    number: int
    role: Role
    step: int
    attempt: int
    temperature: float
    completion: Completion
    score: float | None = None
    expected_score: float | None = None
    feedback: str | None = None
    outcome: str | None = None
    cache_hit: bool = False  # stays true if the step is later forced

    @property
    def text(self) -> str:
        return self.completion.text

    @property
    def cut(self) -> bool:
        return self.completion.finish_reason == "length"


class Models:
    """The Decomposer and the Evaluator, as one strategy sees them on one problem."""

    def __init__(
        self,
        decomposer: Model,
        evaluator: Model | None = None,
        *,
        budget: int | None = None,
        seed: int = 0,
        on_settled: Callable[[Call], None] | None = None,
    ) -> None:
        self.budget = None if budget is None else TokenBudget(budget)
        self._models: dict[Role, Model | None] = {"decomposer": decomposer, "evaluator": evaluator}
        self._seed = seed
        self._on_settled = on_settled
        self._calls: dict[int, Call] = {}
        self._started = 0
        self._promised = 0  # caps of the calls under way, so that parallel ones cannot overshoot

    @property
    def calls(self) -> list[Call]:
        """The transcript, in the order the calls were made."""
        return [self._calls[number] for number in sorted(self._calls)]

    @property
    def out_of_budget(self) -> bool:
        """Whether only the closing answer can still be afforded."""
        return self.budget is not None and self.budget.remaining <= ANSWER_TOKENS

    async def generate(
        self,
        request: Request,
        *,
        role: Role = "decomposer",
        step: int = 0,
        attempt: int = 0,
        closing: bool = False,
    ) -> Call:
        """Generate within the budget. Only a `closing` call may spend the held-back tokens."""
        cap = self._allow(request.max_tokens, closing)
        reply = self._model(role).generate(replace(request, max_tokens=cap, seed=self._seed))
        return await self._record(reply, cap, role, step, attempt, request.temperature)

    async def choose(
        self,
        prompt: Prompt,
        options: tuple[str, ...],
        *,
        role: Role = "evaluator",
        step: int = 0,
        attempt: int = 0,
    ) -> Call:
        cap = self._allow(1, closing=False)
        reply = self._model(role).choose(prompt, options)
        return await self._record(reply, cap, role, step, attempt, 0.0)

    def settle(self, call: Call, outcome: str) -> None:
        """Say what became of a call. A live trace shows it at this moment."""
        call.outcome = outcome
        if self._on_settled:
            self._on_settled(call)

    def _model(self, role: Role) -> Model:
        if (model := self._models[role]) is None:
            raise UserError(f"the strategy calls the {role} but does not list it in `roles`")
        return model

    def _allow(self, wanted: int, closing: bool) -> int:
        if self.budget is None:
            return wanted
        left = self.budget.remaining - self._promised - (0 if closing else ANSWER_TOKENS)
        if left < 1:
            raise OutOfBudget
        return min(wanted, left)

    async def _record(
        self,
        reply: Awaitable[Completion],
        cap: int,
        role: Role,
        step: int,
        attempt: int,
        temperature: float,
    ) -> Call:
        number = self._started
        self._started += 1
        self._promised += cap
        try:
            completion = await reply
        finally:
            self._promised -= cap
        if self.budget:
            self.budget.consume(completion.generated_tokens)
        call = self._calls[number] = Call(number, role, step, attempt, temperature, completion)
        return call
