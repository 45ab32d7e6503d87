"""Between chats and token ids: the template, the tokenizer and the options of a choice."""

from array import array
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from solver.errors import UserError
from solver.model import Message, Prompt
from solver.text import THINK_CLOSE, THINK_OPEN

# Llama 3.2's template would otherwise put today's date in every prompt.
_TEMPLATE_DATE = "26 Jul 2024"
# A character is at most four bytes, and so at most four tokens.
_MAX_HELD_TOKENS = 4
# A problem's calls repeat their chat, and replies repeat pairs of tokens.
_REMEMBERED_PROMPTS, _REMEMBERED_PIECES = 1024, 2**15


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        self._options: dict[tuple[str, tuple[str, ...]], tuple[bool, tuple[int, ...]]] = {}
        self._apply_template = lru_cache(_REMEMBERED_PROMPTS)(self._template)
        self._encode = lru_cache(_REMEMBERED_PROMPTS)(self._token_ids)
        self.piece = lru_cache(_REMEMBERED_PIECES)(self.decode)
        self._system_role = self._accepts_system_role()

    def render(self, prompt: Prompt) -> str:
        messages = prompt.messages
        if not self._system_role and messages[0].role == "system":
            system, user, *rest = messages
            messages = (Message("user", f"{system.content}\n\n{user.content}"), *rest)
        text = self._apply_template(tuple(messages))
        if text.rstrip().endswith(THINK_OPEN):
            text += f"{THINK_CLOSE}\n\n"  # such a template starts every reply inside the thinking
        return text + prompt.prefix

    def tokenize(self, prompt: Prompt) -> tuple[str, list[int], list[int]]:
        """The prompt's text, the tokens for an encoder, and those that the reply continues."""
        text = self.render(prompt)
        return text, [], self.encode(text)

    def encode(self, text: str) -> list[int]:
        return self._encode(text).tolist()

    def _token_ids(self, text: str) -> "array[int]":
        # The rendered text holds its own BOS.
        return array("i", self.tokenizer.encode(text, add_special_tokens=False, verbose=False))

    def decode(self, tokens: Sequence[int]) -> str:
        text: str = self.tokenizer.decode(
            list(tokens), skip_special_tokens=True, clean_up_tokenization_spaces=False
        )
        return text

    def render_choice(
        self, prompt: Prompt, options: tuple[str, ...]
    ) -> tuple[str, tuple[int, ...]]:
        """The text after which each option is one token, and those tokens."""
        key = prompt.prefix[-16:], options
        if key not in self._options:
            self._options[key] = self._option_tokens(*key)
        takes_space, tokens = self._options[key]
        text = self.render(prompt)
        return text.rstrip(" ") if takes_space else text, tokens

    def _option_tokens(self, prefix: str, options: tuple[str, ...]) -> tuple[bool, tuple[int, ...]]:
        """Some tokenizers spell " 3" as one token, others as a space and a digit."""
        spelt = [self.encode(prefix + option) for option in options]
        for takes_space in (False, True):
            before = self.encode(prefix.rstrip(" ") if takes_space else prefix)
            if all(tokens and tokens[:-1] == before for tokens in spelt):
                return takes_space, tuple(tokens[-1] for tokens in spelt)
        raise UserError(f"{self.tokenizer.name_or_path} has no single tokens for {options}")

    def _template(self, messages: Sequence[Message]) -> str:
        if not self.tokenizer.chat_template:
            turns = "".join(f"{role.capitalize()}:\n{content}\n\n" for role, content in messages)
            bos = self.tokenizer.bos_token_id
            wants_bos = self.tokenizer.encode("")[:1] == [bos]
            return f"{self.tokenizer.bos_token if wants_bos else ''}{turns}Assistant:\n"
        text: str = self.tokenizer.apply_chat_template(
            [message._asdict() for message in messages],
            tokenize=False,
            add_generation_prompt=True,
            date_string=_TEMPLATE_DATE,
            enable_thinking=False,
        )
        return text

    def _accepts_system_role(self) -> bool:
        from jinja2 import TemplateError

        try:
            return "§" in self._template([Message("system", "§"), Message("user", "Hi")])
        except TemplateError:
            return False


class Seq2SeqChat(Chat):
    """The question goes to the encoder, and the start of the reply to the decoder."""

    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer)
        # Calcformers add "<" to T5's vocabulary. Where it is missing, a spare token stands in,
        # so that a LoRA adapter alone can teach the markup.
        lacks_it = tokenizer.unk_token_id in super().encode("<")
        self._angle = "«" if lacks_it else "<"

    def tokenize(self, prompt: Prompt) -> tuple[str, list[int], list[int]]:
        question = prompt.messages[-1].content
        source = [*self.encode(question), self.tokenizer.eos_token_id]
        start = [self.tokenizer.pad_token_id, *self.encode(prompt.prefix)]
        return f"{question}\n{prompt.prefix}".rstrip("\n"), source, start

    def encode(self, text: str) -> list[int]:
        return super().encode(text.replace("<", self._angle))

    def decode(self, tokens: Sequence[int]) -> str:
        return super().decode(tokens).replace(self._angle, "<")


class Detokenizer:
    """The text that each new token adds. Part of a character adds none until it is complete."""

    def __init__(self, chat: Chat, prompt: Sequence[int]) -> None:
        self._chat = chat
        # Decoding a token alone would lose its leading space.
        self._context = tuple(prompt[-1:])
        self._held: tuple[int, ...] = ()

    def push(self, token: int) -> str:
        self._held += (token,)
        text = self._chat.piece(self._context + self._held)
        if text.endswith("\ufffd") and len(self._held) < _MAX_HELD_TOKENS:
            return ""
        piece = text[len(self._chat.piece(self._context)) :]
        if piece:
            self._context, self._held = self._held, ()
        return piece
