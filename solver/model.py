"""The seam between strategies and whatever computes their tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Literal, NamedTuple, Protocol

from solver.text import find_stop

FinishReason = Literal["eos", "stop", "length", "choice", "read"]


class Message(NamedTuple):
    role: Literal["system", "user", "assistant"]
    content: str


@dataclass(frozen=True)
class Prompt:
    """A chat, and the start of the reply that the model is to continue."""

    messages: tuple[Message, ...]
    prefix: str = ""


@dataclass(frozen=True)
class Request:
    prompt: Prompt
    max_tokens: int
    stops: tuple[str, ...] = ()
    temperature: float = 0.0
    top_p: float = 1.0
    seed: int = 0
    sample: int = 0
    # Tokens of this reply that exist already. They count towards `max_tokens`.
    written: tuple[int, ...] = ()
    resumed: bool = False  # in mid-reply, where a line break at the start is no blank line
    logprobs: bool = False  # whether the completion is to have them
    forced: str = ""  # the reply to write, for its log-probabilities

    @property
    def stream(self) -> int:
        """Names the random numbers of this reply. Caps and scheduling have no part in it."""
        chat = [tuple(message) for message in self.prompt.messages]
        key = ascii((self.seed, self.sample, chat, self.prompt.prefix))
        return int.from_bytes(blake2b(key.encode(), digest_size=4).digest()) >> 1


@dataclass(frozen=True)
class Completion:
    prompt: str  # the exact text that was tokenized
    text: str
    finish_reason: FinishReason
    prompt_tokens: int
    generated_tokens: int
    cached_tokens: int = 0
    stop: str = ""  # the stop string that ended it, where the back end knows
    # Each generated token and its text, where the back end knows them.
    tokens: tuple[int, ...] = ()
    pieces: tuple[str, ...] = ()
    # For a choice: one per option, summing to 1.
    probabilities: tuple[float, ...] = ()
    logprobs: tuple[float, ...] = ()  # of each generated token, if the request asked
    state: bytes = b""  # of a reading: float32, one layer after another


def until_stop(
    pieces: Sequence[str], stops: Sequence[str], resumed: bool = False
) -> tuple[str, str]:
    """The text before the first stop string, and that string."""
    text = "".join(pieces)
    if (at := find_stop(text, stops, resumed)) is None:
        return text, ""
    return text[:at], next(stop for stop in stops if text.startswith(stop, at))


class Model(Protocol):
    async def generate(self, request: Request) -> Completion:
        """Continue the reply until a stop string, the end of the turn or the cap."""

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        """Weigh one-token continuations. The text is the likeliest; the cost is one token."""

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        """The last token's hidden state, at these shares of the layers. It generates nothing."""
