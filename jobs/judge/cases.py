"""Steps known to be right or wrong: ProcessBench's records, or held-out training examples."""

import json
from contextlib import suppress
from typing import NamedTuple

from jobs.training.examples import NEUTRAL, RATING_COLUMNS, Rating, top_score_of
from jobs.training.files import Row, has_columns, open_table, parse_rows
from solver.errors import UserError

MAX_STEPS = 200

_PROCESSBENCH_COLUMNS = ("problem", "steps", "label")


class Case(NamedTuple):
    """Every judged step but the last is right."""

    id: str
    question: str
    steps: list[str]
    ends_wrong: bool


class Cases(NamedTuple):
    cases: list[Case]
    # Of held-out examples only the last step is judged, and a threshold may be tuned on them.
    held_out: bool


def read_cases(location: str) -> Cases:
    table = open_table(location, "problem")
    if held_out := has_columns(table, ["Next Step"]):
        ratings = parse_rows(table, location, RATING_COLUMNS, Rating.parse)
        top_score_of(ratings)
        found = [
            (rating.question, [*rating.steps, rating.candidate.text], rating.score < NEUTRAL)
            for rating in ratings
            if rating.held_out
        ]
        if not found:
            raise UserError("these examples have none held out; prepare them with --held-out")
    else:
        found = parse_rows(table, location, _PROCESSBENCH_COLUMNS, _solution)
    return Cases([Case(str(number), *each) for number, each in enumerate(found)], held_out)


def _solution(row: Row) -> tuple[str, list[str], bool]:
    """Steps after the first wrong one have no label, and cannot change a verdict."""
    steps = row.cell("steps")
    if isinstance(steps, str):
        with suppress(ValueError, RecursionError):
            steps = json.loads(steps)
    if not (isinstance(steps, list) and steps):
        raise UserError("needs a JSON list of texts in 'steps'")
    if len(steps) > MAX_STEPS:
        raise UserError(f"has {len(steps)} steps; the limit is {MAX_STEPS}")
    if not all(isinstance(step, str) for step in steps):
        raise UserError("has a step that is not text")
    label = row.number("label", -1, len(steps) - 1)
    judged = steps if label < 0 else steps[: label + 1]
    # On one line each, as the loop would show them.
    lines = [" ".join(Row({"steps": step}).text("steps").split()) for step in judged]
    return row.text("problem"), lines, label >= 0
