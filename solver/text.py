"""Where a model's thinking ends and its reply stops."""

from collections.abc import Sequence

THINK_OPEN, THINK_CLOSE = "<think>", "</think>"


def after_thinking(text: str) -> str:
    """The end of `text` that is not thinking: empty while a thought is still open."""
    reply = text.rpartition(THINK_CLOSE)[2]
    return "" if THINK_OPEN in reply else reply.lstrip()


def find_stop(text: str, stops: Sequence[str], resumed: bool = False) -> int | None:
    """Where the first stop string starts. Thinking and leading blank lines never stop a reply."""
    start = 0 if resumed else len(text) - len(after_thinking(text))
    return min((at for stop in stops if (at := text.find(stop, start)) >= 0), default=None)


def braced(rest: str) -> str:
    """What stands before the brace that closes an open one: empty if it never closes."""
    depth = 1
    for at, character in enumerate(rest):
        depth += (character == "{") - (character == "}")
        if depth == 0:
            return rest[:at].strip()
    return ""
