"""A `Model` behind an OpenAI-compatible completions API: vLLM, SGLang or llama.cpp."""

import asyncio
import logging
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import Any, NamedTuple

import openai

from solver.chat import Chat
from solver.errors import ProblemError, UserError
from solver.model import Completion, Message, Model, Prompt, Request, until_stop
from solver.specs import Checkpoint, Runtime
from solver.text import after_thinking

log = logging.getLogger("dualtrack")

# Not OPENAI_API_KEY: that key must not go to whichever server a run names.
KEY_VARIABLE = "DUALTRACK_API_KEY"

_TOP_LOGPROBS = 20
# Servers take whatever is unset from the checkpoint or from their own defaults.
_NEUTRAL_SAMPLING = {
    "top_k": -1,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,
    "frequency_penalty": 0.0,
    "presence_penalty": 0.0,
}
_TOKENIZER_TRIAL = Prompt((Message("user", "Janet's 1234567 ducks × 89.5% = naïveté?"),))


class Served(NamedTuple):
    url: str
    name: str
    identity: str  # without the address, which may change between a run and its resume


class Endpoint:
    """One server. The client retries 429s, 5xxs and time-outs with back-off."""

    def __init__(self, checkpoint: Checkpoint, runtime: Runtime) -> None:
        self.generated = self.open_requests = 0
        self.gives_logprobs = True
        self.url = str(checkpoint.endpoint).rstrip("/").removesuffix("/v1")
        self._name = checkpoint.name
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._turns = asyncio.Semaphore(runtime.endpoint_concurrency)
        # The client would send OPENAI_CUSTOM_HEADERS and the like to any server.
        hidden = {key: os.environ.pop(key) for key in list(os.environ) if key.startswith("OPENAI_")}
        try:
            self._client = openai.AsyncOpenAI(
                base_url=self.url,
                api_key=self._key or "none",
                max_retries=runtime.endpoint_retries,
                timeout=runtime.endpoint_timeout,
            )
        finally:
            os.environ.update(hidden)

    async def describe(self) -> Served:
        """Closes the client, since the driver asks nothing else."""
        with self._at_start():
            async with self._client:
                base, _ = await self._served()
        size = (base.get("meta") or {}).get("size")
        facts = base.get("owned_by"), base.get("root") or base["id"], size
        return Served(self.url, str(base["id"]), " ".join(map(str, filter(None, facts))))

    async def model(self, chat: Chat, adapter: str | None) -> Model:
        """Find out how this server wants the model and the adapter named."""
        with self._at_start():
            base, names = await self._served()
            if base["id"] != self._name:
                await self._check_tokenizer(chat, base["id"])
            selection = {"model": adapter or base["id"]}
            if base.get("owned_by") == "llamacpp":  # it applies every adapter unless told not to
                selection = {"model": base["id"], "lora": await self._scales(adapter)}
            elif adapter and base.get("owned_by") == "sglang":
                selection = {"model": f"{base['id']}:{adapter}"}
            elif adapter and adapter not in names:
                raise UserError(f"{self.url} has no adapter {adapter!r}; it serves {names}")
        return _EndpointModel(self, chat, selection)

    async def complete(self, body: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """The one choice of a completion, and its usage."""
        reply = await self._call("/v1/completions", _NEUTRAL_SAMPLING | body)
        try:
            self.generated += reply["usage"]["completion_tokens"]
            return reply["choices"][0], reply["usage"]
        except (LookupError, TypeError):
            raise ProblemError(f"{self.url} sent no choice or no token counts") from None

    async def _call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        self.open_requests += 1
        try:
            async with self._turns:
                if body is None:
                    return await self._client.get(path, cast_to=object)
                return await self._client.post(path, body=body, cast_to=object)
        except (openai.AuthenticationError, openai.PermissionDeniedError):
            raise UserError(f"{self.url} refused access; check {KEY_VARIABLE}") from None
        except openai.APIError as error:
            cause = " ".join(f"{error.message} {error.body or ''}".split())
            cause = cause.replace(self._key, "***") if self._key else cause  # servers echo headers
            raise ProblemError(f"{self.url}{path}: {cause[:300]}") from None
        finally:
            self.open_requests -= 1

    @contextmanager
    def _at_start(self) -> Iterator[None]:
        """Before any problem is sent, a failure is the whole run's."""
        try:
            yield
        except ProblemError as error:
            raise UserError(str(error)) from None
        except (LookupError, TypeError):
            raise UserError(f"{self.url} does not answer like an OpenAI-compatible API") from None

    async def _served(self) -> tuple[dict[str, Any], list[str]]:
        """The server's entry for our model, and the names of all that it lists."""
        entries = (await self._call("/v1/models"))["data"]
        names = [entry["id"] for entry in entries]
        if self._name in names:
            return entries[names.index(self._name)], names
        if len(bases := [entry for entry in entries if not entry.get("parent")]) != 1:
            raise UserError(f"{self.url} does not serve {self._name}; it serves {names[:10]}")
        return bases[0], names

    async def _check_tokenizer(self, chat: Chat, served: str) -> None:
        """We send token ids, which mean nonsense to a model with another vocabulary."""
        text = chat.render(_TOKENIZER_TRIAL)
        _, usage = await self.complete({"model": served, "prompt": text, "max_tokens": 1})
        if usage["prompt_tokens"] - len(chat.encode(text)) not in (0, 1):  # it may add a BOS
            raise UserError(
                f"{self.url} serves {served}, which does not tokenize like {self._name}; "
                "name the served model with --model"
            )

    async def _scales(self, adapter: str | None) -> list[dict[str, Any]]:
        listed = await self._call("/lora-adapters")
        ids = {PurePath(each["path"]).stem: each["id"] for each in listed}
        if adapter and adapter not in ids:
            raise UserError(f"{self.url} has no adapter {adapter!r}; it has {sorted(ids)}")
        return [{"id": id_, "scale": float(name == adapter)} for name, id_ in ids.items()]


class _EndpointModel:
    def __init__(self, endpoint: Endpoint, chat: Chat, selection: dict[str, Any]) -> None:
        self._chat = chat
        self._endpoint = endpoint
        self._selection = selection

    async def generate(self, request: Request) -> Completion:
        if request.forced:
            raise UserError(f"{self._endpoint.url} cannot weigh a given step; run the model here")
        text = self._chat.render(request.prompt)
        ids = self._chat.encode(text)
        body = self._selection | {
            "prompt": ids,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.stream,
            **({"logprobs": 1} if request.logprobs else {}),
        }
        # Not every server says which stop it met, so it only gets the first; we find the others.
        choice, usage = await self._endpoint.complete(body | {"stop": list(request.stops[:1])})
        cut = choice["finish_reason"] == "length"
        if request.stops and not (cut or request.resumed or after_thinking(choice["text"])):
            # The server stopped at a leading blank line or inside the thinking.
            choice, usage = await self._endpoint.complete(body)
        reply, stop = until_stop([choice["text"]], request.stops, request.resumed)
        generated = usage["completion_tokens"]
        if stop:
            generated = min(generated, len(self._chat.encode(reply + stop)))
        cut = choice["finish_reason"] == "length" and not stop
        return Completion(
            text,
            reply,
            "length" if cut else "stop",
            len(ids),
            generated,
            _cached_tokens(usage),
            stop,
            logprobs=self._logprobs(choice, generated) if request.logprobs else (),
        )

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        raise UserError(f"{self._endpoint.url} shows no hidden states, which a probe needs")

    def _logprobs(self, choice: dict[str, Any], generated: int) -> tuple[float, ...]:
        given = choice.get("logprobs") or {}
        found = given.get("token_logprobs") or [t["logprob"] for t in given.get("content") or ()]
        if not found and generated > 1:  # llama.cpp leaves out the token that stopped it
            raise UserError(
                f"{self._endpoint.url} sends no log-probabilities, which confidence needs; "
                "try --evaluator model"
            )
        return tuple(found[:generated])

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        text, _ = self._chat.render_choice(prompt, options)
        ids = self._chat.encode(text)
        choice, usage = await self._endpoint.complete(
            self._selection
            | {"prompt": ids, "max_tokens": 1, "temperature": 0.0, "logprobs": _TOP_LOGPROBS}
        )
        likely = _top_logprobs(choice) or self._without_logprobs(choice)
        weights = [
            sum(math.exp(logprob) for token, logprob in likely if token.strip() == option)
            for option in options
        ]
        if not any(weights):
            raise ProblemError(f"{self._endpoint.url} answered {choice['text']!r}, not a score")
        return Completion(
            text,
            options[weights.index(max(weights))],
            "choice",
            len(ids),
            1,
            _cached_tokens(usage),
            probabilities=tuple(weight / sum(weights) for weight in weights),
        )

    def _without_logprobs(self, choice: dict[str, Any]) -> list[tuple[str, float]]:
        if self._endpoint.gives_logprobs:
            self._endpoint.gives_logprobs = False
            log.warning(
                "%s sends no log-probabilities, so expected scores equal the written ones",
                self._endpoint.url,
            )
        return [(choice["text"], 0.0)]


def _top_logprobs(choice: dict[str, Any]) -> list[tuple[str, float]]:
    logprobs = choice.get("logprobs") or {}
    if content := logprobs.get("content"):  # llama.cpp answers in the chat API's form
        return [(each["token"], each["logprob"]) for each in content[0]["top_logprobs"]]
    return list(((logprobs.get("top_logprobs") or [None])[0] or {}).items())


def _cached_tokens(usage: dict[str, Any]) -> int:
    return int((usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)
