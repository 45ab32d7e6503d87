"""What a strategy is handed: the two models, behind a budget and a transcript."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Literal

from solver.budget import TokenBudget
from solver.errors import UserError
from solver.model import Completion, Model, Prompt, Request
from solver.probe import Probe
from solver.tools import Tool, generate_with_tool

Role = Literal["decomposer", "evaluator"]
Embedder = Callable[[str], Awaitable[list[float]]]

# Enough for " -$1,234,567" from a tokenizer that spells numbers digit by digit.
ANSWER_TOKENS = 12


class OutOfBudget(Exception):
    """Only the tokens held back for the closing answer are left."""


@dataclass(eq=False)
class Call:
    """One entry of a problem's transcript. Strategies fill in the fields with defaults."""

    number: int
    role: Role
    step: int
    attempt: int
    request: Request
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
        embedder: Embedder | None = None,
        probe: Probe | None = None,
        budget: int | None = None,
        soft_budget: bool = False,
        seed: int = 0,
        on_settled: Callable[[Call], None] | None = None,
    ) -> None:
        self.budget = None if budget is None else TokenBudget(budget)
        self._soft = soft_budget
        self._models: dict[Role, Model | None] = {"decomposer": decomposer, "evaluator": evaluator}
        self._embedder = embedder
        self._probe = probe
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
    def spendable(self) -> int:
        """Tokens left before the closing answer."""
        if self.budget is None:
            return sys.maxsize
        return max(0, self.budget.remaining - (0 if self._soft else ANSWER_TOKENS))

    def share(self, calls: int) -> int:
        """The cap for each of so many parallel calls. A soft budget shortens none."""
        return sys.maxsize if self._soft and self.spendable else self.spendable // calls

    @property
    def out_of_budget(self) -> bool:
        return not self.spendable

    async def generate(
        self,
        request: Request,
        *,
        role: Role = "decomposer",
        step: int = 0,
        attempt: int = 0,
        closing: bool = False,
        tool: Tool | None = None,
    ) -> Call:
        """Generate within the budget. Only a `closing` call may spend the held-back tokens."""
        cap = self._allow(request.max_tokens, closing)
        model, request = self._model(role), replace(request, max_tokens=cap, seed=self._seed)
        reply = generate_with_tool(model, request, tool) if tool else model.generate(request)
        return await self._record(reply, request, role, step, attempt)

    async def extend(self, call: Call, max_tokens: int) -> None:
        """Carry a cut call on, in place: it becomes what a larger cap would have given."""
        before, more = call.completion, self._allow(max_tokens, closing=False)
        cap = before.generated_tokens + more
        request = replace(call.request, max_tokens=cap, written=before.tokens)
        reply = self._model(call.role).generate(request)
        after = await self._charge(reply, more, paid=before.generated_tokens)
        call.completion = replace(after, cached_tokens=before.cached_tokens)

    async def choose(
        self,
        prompt: Prompt,
        options: tuple[str, ...],
        *,
        role: Role = "evaluator",
        step: int = 0,
        attempt: int = 0,
    ) -> Call:
        request = Request(prompt, self._allow(1, closing=False))
        reply = self._model(role).choose(prompt, options)
        return await self._record(reply, request, role, step, attempt)

    async def read(
        self, prompt: Prompt, depths: tuple[float, ...], *, step: int = 0, attempt: int = 0
    ) -> Call:
        """The Decomposer's hidden state. It is free, and stands in the Evaluator's account."""
        reply = self._model("decomposer").read(prompt, depths)
        return await self._record(reply, Request(prompt, 0), "evaluator", step, attempt)

    @property
    def probe(self) -> Probe:
        if self._probe is None:
            raise UserError("the strategy reads a probe, but has none")
        return self._probe

    async def embed(self, text: str) -> list[float]:
        if self._embedder is None:
            raise UserError("the strategy embeds text but names no `embedder`")
        return await self._embedder(text)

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
        if self.budget is None or (self._soft and (closing or self.spendable)):
            return wanted
        left = (self.budget.remaining if closing else self.spendable) - self._promised
        if left < 1:
            raise OutOfBudget
        return min(wanted, left)

    async def _record(
        self, reply: Awaitable[Completion], request: Request, role: Role, step: int, attempt: int
    ) -> Call:
        number = self._started
        self._started += 1
        completion = await self._charge(reply, request.max_tokens)
        call = self._calls[number] = Call(number, role, step, attempt, request, completion)
        return call

    async def _charge(self, reply: Awaitable[Completion], cap: int, paid: int = 0) -> Completion:
        self._promised += cap
        try:
            await asyncio.sleep(0)  # parallel calls all start before a shared reply is charged
            completion = await reply
        finally:
            self._promised -= cap
        if self.budget:
            self.budget.consume(max(0, completion.generated_tokens - paid))
        return completion
