"""Recognise a step that has been seen before."""

import re
from collections.abc import Callable, Sequence

from solver.numbers import UNSIGNED, exact
from solver.steps import LABEL

EMBEDDING_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
SIMILARITY = 0.92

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


class EmbeddingRejectionCache:
    """Steps match by the cosine of their embeddings, which often overlooks a changed number."""

    def __init__(
        self, threshold: float = SIMILARITY, embed: Callable[[str], Sequence[float]] | None = None
    ) -> None:
        """`embed` gives a text's unit vector. The default loads MiniLM when first used."""
        self._threshold = threshold
        self._embed = embed or _embed_with_default_model
        self._vectors: list[Sequence[float]] = []

    def add(self, text: str) -> None:
        self._vectors.append(self._embed(text))

    def is_duplicate(self, text: str) -> bool:
        vector = self._embed(text) if self._vectors else ()
        cosines = (sum(a * b for a, b in zip(vector, v, strict=True)) for v in self._vectors)
        return any(round(cosine, 5) >= self._threshold for cosine in cosines)


def _embed_with_default_model(text: str) -> list[float]:
    from solver.embedding import embed  # imports torch

    return embed(LABEL.sub("", text), EMBEDDING_MODEL)
