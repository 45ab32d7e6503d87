"""The three kinds of example, and their rows in a file."""

from hashlib import sha256
from typing import NamedTuple, Self

import pyarrow as pa

from jobs.training.files import Row
from solver.errors import UserError
from solver.prompts import published_message
from solver.published import is_published, read_published
from solver.steps import Candidate, read_candidate

STEPS = pa.schema({"Problem": pa.string(), "Next Step": pa.string()})
CHAINS = pa.schema({"question": pa.string(), "chain": pa.string()})
RATINGS = pa.schema(
    [
        *STEPS,
        ("Score", pa.int64()),
        ("Top Score", pa.int64()),
        ("Split", pa.string()),
        ("Labelled By", pa.string()),
    ]
)
RATING_COLUMNS = RATINGS.names[:5]

WRONG, NEUTRAL = 1, 2
_SPLITS = ("train", "held-out")


def is_held_out(question: str, share: float) -> bool:
    """Depends on the question alone, so a problem is held out of every file alike."""
    digest = sha256(" ".join(question.split()).encode()).digest()
    return int.from_bytes(digest[:4]) < share * 2**32


class NextStep(NamedTuple):
    question: str
    steps: list[str]
    reply: str

    @classmethod
    def parse(cls, row: Row) -> Self:
        if not is_published(message := row.text("Problem")):
            raise UserError(
                "has a 'Problem' that is not 'Problem: …', an empty line, 'Steps completed so far:'"
            )
        question, steps = read_published(message)
        if published_message(question, steps) != message:
            raise UserError("has steps that are not lines of 'STEP 1: …', 'STEP 2: …' and so on")
        return cls(question, steps, row.text("Next Step"))

    def row(self) -> tuple[str, str]:
        return published_message(self.question, self.steps), self.reply


class Chain(NamedTuple):
    question: str
    chain: str

    @classmethod
    def parse(cls, row: Row) -> Self:
        return cls(row.text("question"), row.text("chain"))


class Rating(NamedTuple):
    question: str
    steps: list[str]
    candidate: Candidate
    score: int
    top_score: int
    held_out: bool
    feedback: str = ""

    @classmethod
    def parse(cls, row: Row) -> Self:
        question, steps, reply = NextStep.parse(row)
        if not (candidate := read_candidate(reply)).step:
            raise UserError("has no step to score in 'Next Step'")
        if (split := row.text("Split").casefold()) not in _SPLITS:
            raise UserError(f"has 'Split' {split[:20]!r}, not {' or '.join(_SPLITS)}")
        top = row.number("Top Score", 2, 9)
        score, feedback = row.number("Score", 0, top), " ".join(row.optional("Feedback").split())
        return cls(question, steps, candidate, score, top, split == _SPLITS[1], feedback)

    def row(self, labelled_by: str) -> tuple[object, ...]:
        shown = NextStep(self.question, self.steps, f"STEP: {self.candidate.text}")
        return *shown.row(), self.score, self.top_score, _SPLITS[self.held_out], labelled_by


def top_score_of(ratings: list[Rating]) -> int:
    """Refuses ratings on several scales, and a problem on both sides of the split."""
    if len(scales := {rating.top_score for rating in ratings}) > 1:
        raise UserError(f"the examples mix the top scores {sorted(scales)}")
    trained = {rating.question for rating in ratings if not rating.held_out}
    if both := next((r.question for r in ratings if r.held_out and r.question in trained), None):
        raise UserError(f"a problem has both training and held-out examples: {both[:80]}")
    return scales.pop()
