"""Recognise a step that has been seen before."""

import re

from solver.numbers import UNSIGNED, exact
from solver.steps import LABEL

_OPERATORS = {"×": "*", "·": "*", "x": "*", "÷": "/", "−": "-"}
_TOKEN = re.compile(
    rf"""(?P<number>{UNSIGNED})
       | [+*×·÷−=^]
       | (?<![a-z])[-/](?![a-z]) | [-/](?=[$(]?\d)  # not the dash in one-third, or eggs/day
       | (?<![a-z])x(?=\ ?[$(]?\d)""",
    re.X,
)


def fingerprint(text: str) -> str:
    """A step's numbers and operators in order; its words, if it has no digits."""
    step = LABEL.sub("", text).replace("**", "").casefold()
    if not re.search(r"\d", step):
        return " ".join(re.findall(r"\w+", step))
    return " ".join(
        str(exact(token[0]) or token[0]) if token["number"] else _OPERATORS.get(token[0], token[0])
        for token in _TOKEN.finditer(step)
    )


class RejectionCache:
    """The steps turned down so far in one problem. Steps match by fingerprint."""

    def __init__(self) -> None:
        self._fingerprints: set[str] = set()

    def add(self, text: str) -> None:
        self._fingerprints.add(fingerprint(text))

    def is_duplicate(self, text: str) -> bool:
        return fingerprint(text) in self._fingerprints
