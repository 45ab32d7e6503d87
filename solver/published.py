"""Read a problem and its steps back out of the Decomposer's published message."""

import re

from solver.prompts import published_message

_OPENING, _HEADING = published_message("\0", []).split("\0")
_NUMBERED = re.compile(r"\nSTEP \d+: ")


def is_published(message: str) -> bool:
    return message.startswith(_OPENING) and _HEADING in message


def read_published(message: str) -> tuple[str, list[str]]:
    """The inverse of `prompts.published_message`."""
    question, _, numbered = message.rpartition(_HEADING)
    return question.removeprefix(_OPENING), [step for step in _NUMBERED.split(numbered) if step]
