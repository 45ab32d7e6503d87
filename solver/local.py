"""A `Model` computed by an engine in this process."""

from typing import Any

from solver.chat import Chat, Detokenizer
from solver.engine.engine import Engine
from solver.engine.sequence import Sequence
from solver.model import Completion, FinishReason, Prompt, Request, until_stop
from solver.text import find_stop


def end_tokens(model: Any, tokenizer: Any) -> frozenset[int]:
    """Every token that ends a turn: Llama 3.1 has three, and checkpoints disagree on where."""
    tokens: set[int] = set()
    for source in (model.generation_config, model.config, tokenizer):
        if (listed := getattr(source, "eos_token_id", None)) is not None:
            tokens.update([listed] if isinstance(listed, int) else listed)
    return frozenset(tokens)


class LocalModel:
    def __init__(
        self, engine: Engine, chat: Chat, ends: frozenset[int], adapter: str | None = None
    ) -> None:
        self._engine = engine
        self._chat = chat
        self._ends = ends
        self._adapter = adapter

    async def generate(self, request: Request) -> Completion:
        text, source, prompt = self._chat.tokenize(request.prompt)
        detokenizer = Detokenizer(self._chat, prompt)
        # Tokens that are written again come out the same, and with their log-probabilities.
        written = () if request.logprobs else request.written
        forced = tuple(self._chat.encode(request.forced)) if request.forced else ()
        pieces = [detokenizer.push(token) for token in written]
        finish_reason: FinishReason = "length"
        stopping = request.stops, request.resumed

        def ends_with(token: int) -> bool:
            nonlocal finish_reason
            pieces.append("" if token in self._ends else detokenizer.push(token))
            if token in self._ends:
                finish_reason = "eos"
            elif request.stops and find_stop("".join(pieces), *stopping) is not None:
                finish_reason = "stop"
            return finish_reason != "length"

        sequence = Sequence(
            [*prompt, *written],
            len(forced) or request.max_tokens - len(written),
            self._adapter,
            request.temperature,
            request.top_p,
            request.stream,
            ends_with,
            source=source,
            forced=forced,
            logprobs=[] if request.logprobs else None,
        )
        await self._engine.run(sequence)
        reply, stop = until_stop(pieces, *stopping)
        return Completion(
            prompt=text,
            text=reply,
            stop=stop,
            finish_reason=finish_reason,
            prompt_tokens=len(source) + len(prompt),
            generated_tokens=len(pieces),
            cached_tokens=max(0, len(prompt) - sequence.computed),
            tokens=tuple(sequence.tokens[len(prompt) :]),
            pieces=tuple(pieces),
            logprobs=tuple(sequence.logprobs or ()),
        )

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        text, choices = self._chat.render_choice(prompt, options)
        sequence = Sequence(self._chat.encode(text), 1, self._adapter, choices=choices)
        await self._engine.run(sequence)
        return Completion(
            prompt=text,
            text=options[choices.index(sequence.tokens[-1])],
            finish_reason="choice",
            prompt_tokens=sequence.prompt_length,
            generated_tokens=1,
            cached_tokens=max(0, sequence.prompt_length - sequence.computed),
            probabilities=sequence.probabilities,
        )

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        text, _, tokens = self._chat.tokenize(prompt)
        await self._engine.run(sequence := Sequence(tokens, 1, self._adapter, depths=depths))
        length = sequence.prompt_length
        cached = max(0, length - sequence.computed)
        return Completion(text, "", "read", length, 0, cached, state=sequence.state)
