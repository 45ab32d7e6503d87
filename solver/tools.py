"""Pause a reply, let a tool add to it, and resume: one call, as the transcript sees it."""

from dataclasses import replace
from typing import Protocol

from solver.model import Completion, Model, Prompt, Request
from solver.text import after_thinking


class Tool(Protocol):
    def pauses(self, reply: str) -> tuple[str, ...]:
        """The strings at which the reply should next pause."""

    def supply(self, reply: str, pause: str) -> str:
        """What to add after `reply` and the `pause` that followed it."""


async def generate_with_tool(model: Model, request: Request, tool: Tool) -> Completion:
    """Only the model's own tokens count as generated. The tool's count as prompt."""
    reply, generated = "", 0
    parts: list[Completion] = []
    while True:
        pauses = tool.pauses(reply)
        part = await model.generate(
            replace(
                request,
                prompt=Prompt(request.prompt.messages, request.prompt.prefix + reply),
                max_tokens=request.max_tokens - generated,
                stops=(*request.stops, *pauses),
                resumed=bool(after_thinking(reply)),
            )
        )
        parts.append(part)
        earlier, generated = generated, generated + part.generated_tokens
        reply, finish_reason = reply + part.text, part.finish_reason
        if part.stop not in pauses:
            break
        reply += part.stop + tool.supply(reply, part.stop)
        if generated >= request.max_tokens or generated == earlier:
            finish_reason = "length"
            break
    prompt_tokens = max(parts[0].prompt_tokens, part.prompt_tokens - earlier)
    sizes = prompt_tokens, generated, parts[0].cached_tokens
    logprobs = tuple(value for part in parts for value in part.logprobs)
    return Completion(parts[0].prompt, reply, finish_reason, *sizes, logprobs=logprobs)
