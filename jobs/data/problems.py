"""Turn a data set's rows into problems, and choose among them."""

import logging
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

from cluster.backlog import Problem
from jobs.data.columns import Columns, find_columns
from jobs.data.files import READERS, read_file
from jobs.data.golds import read_cell
from jobs.data.hub import read_hub
from jobs.data.spec import SHIPPED, DataSpec
from jobs.data.table import Notation, Table, cell_text, is_blank
from solver.errors import UserError

log = logging.getLogger("dualtrack")

MAX_QUESTION_CHARS = 20_000

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def load_problems(spec: DataSpec) -> list[Problem]:
    """Every problem of a data set, with ids that do not depend on which of them are run."""
    table = read_table(spec)
    if not table.columns:
        raise UserError(f"{spec.data} holds no problems")
    columns = find_columns(table.columns, spec)
    problems: list[Problem] = []
    places: dict[str, str] = {}
    for place, row in table.rows:
        if all(map(is_blank, row.values())):
            continue
        try:
            problem = _problem(len(problems), row, columns, table.notation)
            if places.setdefault(problem.id, place) != place:
                raise UserError(
                    f"repeats the id {problem.id!r} of {places[problem.id]}; "
                    "--id-column none numbers the rows instead"
                )
        except UserError as fault:
            raise UserError(f"{place} of {spec.data} {fault}") from None
        problems.append(problem)
    if not problems:
        raise UserError(f"{spec.data} holds no problems")
    ungraded = sum(problem.gold is None for problem in problems)
    if ungraded and spec.answer_column != "none":
        hint = "" if columns.answer else "; --answer-column names the column of answers"
        log.warning(
            "%d of %d problems have no gold and go ungraded%s", ungraded, len(problems), hint
        )
    return problems


def select(problems: list[Problem], spec: DataSpec) -> list[Problem]:
    """The random subset, if any, and then the slice. A larger subset holds every smaller one."""
    if spec.subset:
        if spec.subset > len(problems):
            raise UserError(f"--subset {spec.subset} is more than the {len(problems)} problems")
        drawn = sorted(
            problems, key=lambda p: sha256(f"{spec.subset_seed} {p.id}".encode()).digest()
        )
        chosen = {problem.id for problem in drawn[: spec.subset]}
        problems = [problem for problem in problems if problem.id in chosen]
    elif spec.subset_seed:
        raise UserError("--subset-seed has no effect without --subset")
    if spec.offset >= len(problems):
        raise UserError(f"--offset {spec.offset} is past the last of {len(problems)} problems")
    return problems[spec.offset :][: spec.limit]


def is_on_hub(data: str) -> bool:
    """Or in a folder laid out like it. Such a data set has splits."""
    path = Path(data).expanduser()
    is_id = _HUB_ID.fullmatch(data) and path.suffix.lower() not in READERS and not path.exists()
    return data != "sample" and (data == "gsm8k" or path.is_dir() or bool(is_id))


def read_table(spec: DataSpec) -> Table:
    path = SHIPPED / "sample.jsonl" if spec.data == "sample" else Path(spec.data).expanduser()
    kind = path.suffix.lower()
    if is_on_hub(spec.data):
        is_folder = spec.data != "gsm8k" and path.is_dir()
        return read_hub(spec, str(path.resolve()) if is_folder else spec.data)
    if spec.data_config or (spec.split and kind != ".xlsx"):
        flag = "--data-config" if spec.data_config else "--split"
        raise UserError(f"{flag} is for Hub data sets, and {spec.data} is not one")
    return read_file(spec, path)


def _problem(
    number: int, row: Mapping[str, object], columns: Columns, notation: Notation
) -> Problem:
    parts = [_text(row, column) for column in columns.question]
    if not parts[-1]:
        raise UserError(f"has an empty question in {columns.question[-1]!r}")
    question = _joined(parts)
    if re.fullmatch(r"(?:grand |sub)?totals?:?", question.casefold()):
        raise UserError("is a row of totals, not a problem; remove it")
    if len(question) > MAX_QUESTION_CHARS:
        raise UserError(
            f"has a question of {len(question):,} characters; the limit is {MAX_QUESTION_CHARS:,}"
        )
    problem_id = _text(row, columns.id) if columns.id else str(number)
    if not problem_id:
        raise UserError(f"has no {columns.id!r}; --id-column none numbers the rows instead")
    if columns.answer is None:
        return Problem(problem_id, question)
    typed = isinstance(row.get(columns.answer), str)
    gold = read_cell(_text(row, columns.answer), notation if typed else "exact")
    return Problem(problem_id, question, gold)


def _joined(parts: list[str]) -> str:
    """Many of SVAMP's bodies lack their full stop."""
    *context, question = parts
    return " ".join([*(p + "." * p[-1].isalnum() for p in context if p), question])


def _text(row: Mapping[str, object], column: str) -> str:
    cell = row.get(column)
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if is_blank(cell):
        return ""
    if isinstance(cell, float | Decimal):
        return format(Decimal(str(cell)), "f").removesuffix(".0")
    if not isinstance(cell, str | int):
        raise UserError(f"has a {type(cell).__name__} in {column!r}, not text or a number")
    return unicodedata.normalize("NFC", cell_text(cell, column))
