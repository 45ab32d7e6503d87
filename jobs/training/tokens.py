"""Examples as tokens, built by the code that builds the prompts of inference."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jobs.training.examples import Chain, NextStep, Rating
from solver import prompts
from solver.chat import Chat
from solver.model import Prompt

NO_LOSS = -100

Example = NextStep | Chain | Rating

_TOOL_OUTPUT = re.compile(r"<output>.*?</output>", re.S)


class Tokens(NamedTuple):
    source: NDArray[np.int32]  # for an encoder
    tokens: NDArray[np.int32]
    labels: NDArray[np.int32]  # a copy of `tokens` where they carry loss

    @property
    def length(self) -> int:
        return len(self.source) + len(self.tokens)


def tokenize(chat: Chat, example: Example) -> Tokens:
    if isinstance(example, Rating):
        return _rating(chat, example)
    if isinstance(example, NextStep):
        prompt = prompts.next_step(example.question, example.steps, "published")
        return _reply(chat, prompt, example.reply)
    prompt = prompts.with_gadgets(example.question, few_shot=False)
    chain = _reply(chat, prompt, example.chain)
    for output in _TOOL_OUTPUT.finditer(example.chain):
        start, end = (len(_continued(chat, prompt, example.chain[:at])) for at in output.span())
        chain.labels[start:end] = NO_LOSS
    return chain


def _reply(chat: Chat, prompt: Prompt, reply: str) -> Tokens:
    _, source, given = chat.tokenize(prompt)
    tokens = [*_continued(chat, prompt, reply), chat.tokenizer.eos_token_id]
    return _with_loss_from(len(given), tokens, source)


def _rating(chat: Chat, rating: Rating) -> Tokens:
    """A bare score is not followed by an end token, which would teach the model to stop there."""
    prompt = prompts.score_step(
        rating.question, rating.steps, rating.candidate.text, rating.top_score, layout="zero-shot"
    )
    text, digits = chat.render_choice(prompt, tuple(map(str, range(rating.top_score + 1))))
    given = chat.encode(text)
    tokens = [*given, digits[rating.score]]
    if rating.feedback:
        asked = prompts.after_score(prompt, str(rating.score), "Feedback")
        tokens += _continued(chat, asked, f" {rating.feedback}")[len(tokens) :]
        if rating.feedback.endswith((".", "!", "?")):  # one that was cut must not teach an end
            tokens.append(chat.tokenizer.eos_token_id)
    return _with_loss_from(len(given), tokens, [])


def _continued(chat: Chat, prompt: Prompt, reply: str) -> list[int]:
    """The prompt's own tokens and then the reply's, even where the two would merge."""
    given = chat.tokenize(prompt)[2]
    joined = chat.tokenize(Prompt(prompt.messages, prompt.prefix + reply))[2]
    return joined if joined[: len(given)] == given else [*given, *chat.encode(reply)]


def _with_loss_from(start: int, tokens: list[int], source: list[int]) -> Tokens:
    labels = np.array(tokens, np.int32)
    labels[:start] = NO_LOSS
    return Tokens(np.array(source, np.int32), np.array(tokens, np.int32), labels)
