"""Votes over answers (Wang et al., arXiv 2203.11171)."""

from collections.abc import Iterable

from solver.grading import read_gold
from solver.text import after_thinking, braced


def extract_answer(text: str) -> str | None:
    r"""The content of the last `\boxed{…}`, else what follows the last `####`, else None."""
    reply = after_thinking(text)
    for rest in reversed(reply.split("\\boxed{")[1:]):
        if content := braced(rest):
            return content
    _, marker, rest = reply.rpartition("####")
    return rest.strip() or None if marker else None


def majority_vote(texts: Iterable[str]) -> str | None:
    """The commonest extracted answer, as it was first spelt. The first seen wins a tie."""
    return next(iter(tally(map(extract_answer, texts))), None)


def tally(answers: Iterable[str | None]) -> dict[str, list[int]]:
    """Each answer with the positions that gave it: most votes first, then first seen."""
    spellings: dict[str, str] = {}
    votes: dict[str, list[int]] = {}
    for position, answer in enumerate(answers):
        if answer is not None:
            first_spelling = spellings.setdefault(read_gold(answer), answer)
            votes.setdefault(first_spelling, []).append(position)
    return dict(sorted(votes.items(), key=lambda entry: -len(entry[1])))
