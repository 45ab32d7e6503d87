"""Which columns hold the question, the gold and the id."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jobs.data.spec import DataSpec
from solver.errors import UserError, unknown

# In each tuple of tiers, the first with a match decides. Two matches in a tier are ambiguous.
_QUESTION = (
    ("question", "problem", "questiontext", "problemtext", "wordproblem", "questions", "problems"),
    ("prompt", "query", "input"),
    ("instruction",),
)
_CONTEXT = (("body", "context", "passage"),)
_ANSWER = (
    ("answer", "finalanswer", "gold", "goldanswer", "groundtruth", "correctanswer", "answers"),
    ("expectedanswer", "expected", "target", "result"),
    ("solution",),
    ("output",),
)
_ID = (("id", "problemid", "questionid", "uniqueid", "uid", "qid"),)


class Columns(NamedTuple):
    question: list[str]
    answer: str | None
    id: str | None


def find_columns(names: Sequence[str], spec: DataSpec) -> Columns:
    if spec.question_column:
        question = [_named(name, names, spec.data) for name in spec.question_column]
    elif asked := _usual(_QUESTION, names, spec.data, "question"):
        question = [asked]
        if spelling(asked) == "input":  # Alpaca's layout
            question[:0] = [name for name in names if spelling(name) == "instruction"]
        if choices := [name for name in names if spelling(name) in ("choices", "options")]:
            raise UserError(
                f"{spec.data} is multiple choice, and its {choices[0]!r} would be left out; "
                "if the questions stand alone, confirm with --question-column"
            )
    else:
        raise UserError(
            f"{spec.data} has no question column; name one with --question-column. "
            f"It has {', '.join(names)[:300]}"
        )
    # SVAMP's Question makes no sense without its Body, even when a flag names only the former.
    if len(question) == 1 and spelling(question[0]) in _QUESTION[0]:
        context = _usual(_CONTEXT, names, spec.data, "question")
        question = [context, *question] if context else question

    def choose(given: str | None, tiers: Sequence[Sequence[str]], role: str) -> str | None:
        if given is None:
            return _usual(tiers, [name for name in names if name not in question], spec.data, role)
        return None if given == "none" else _named(given, names, spec.data)

    answer = choose(spec.answer_column, _ANSWER, "answer")
    return Columns(question, answer, choose(spec.id_column, _ID, "id"))


def header_score(cells: Iterable[object], spec: DataSpec) -> int:
    """How many columns a row would name as the header, or 0 if the question is not among them."""
    names = {spelling(str(cell)) for cell in cells}
    questions = {spelling(name) for name in spec.question_column or sum(_QUESTION, ())}
    others = {spelling(name or "none") for name in (spec.answer_column, spec.id_column)}
    known = questions | others | set(sum((*_CONTEXT, *_ANSWER, *_ID), ()))
    return len(names & known) if names & questions else 0


def spelling(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", name).casefold()


def _usual(
    tiers: Sequence[Sequence[str]], names: Sequence[str], data: str, role: str
) -> str | None:
    for tier in tiers:
        found = [name for name in names if spelling(name) in tier]
        if len(found) > 1:
            raise UserError(
                f"in {data}, both {found[0]!r} and {found[1]!r} could be the {role}; "
                f"choose with --{role}-column"
            )
        if found:
            return found[0]
    return None


def _named(given: str, names: Sequence[str], data: str) -> str:
    found = [name for name in names if name == given]
    found = found or [name for name in names if spelling(name) == spelling(given)]
    if len(found) > 1:
        raise UserError(f"{data} has {len(found)} columns named {given!r}")
    if not found:
        raise unknown("column", given, names)
    return found[0]
