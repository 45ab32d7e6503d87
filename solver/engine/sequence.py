"""One request to the engine, from its prompt to its last token."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # the prompt, and then whatever has been generated
    max_tokens: int
    adapter: str | None = None
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    # Told each new token; says whether it ends the reply.
    ends_with: Callable[[int], bool] = lambda token: False
    # If set, the sequence weighs these next tokens instead of generating.
    choices: tuple[int, ...] = ()
    # An encoder-decoder's input. `tokens` are then the decoder's.
    source: list[int] = field(default_factory=list)
    # Tokens to take instead of picking any.
    forced: tuple[int, ...] = ()
    # If a list, it gains the log-probability of each new token, before any temperature.
    logprobs: list[float] | None = None
    # Where to read the hidden state of the prompt's last token, as shares of the layers.
    depths: tuple[float, ...] = ()

    prompt_length: int = field(init=False)
    computed: int = field(default=0, init=False)  # prompt tokens that were not reused
    probabilities: tuple[float, ...] = field(default=(), init=False)
    state: bytes = field(default=b"", init=False)  # float32, one layer after another
    ended: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.prompt_length = len(self.tokens)

    @property
    def output(self) -> list[int]:
        return self.tokens[self.prompt_length :]

    @property
    def max_length(self) -> int:
        return self.prompt_length + self.max_tokens

    @property
    def finished(self) -> bool:
        return self.ended or len(self.tokens) >= self.max_length

    def append(self, token: int) -> None:
        self.tokens.append(token)
        self.ended |= bool(self.choices) or self.ends_with(token)
