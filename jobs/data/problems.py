"""Read problems from GSM8K on the Hub, the built-in sample, or a JSONL file."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cluster.backlog import Problem
from jobs.data.spec import SHIPPED, DataSpec
from solver.errors import UserError, first_line
from solver.grading import read_gold

GSM8K = "openai/gsm8k"


def load_problems(spec: DataSpec) -> list[Problem]:
    """Every problem of a data set. An id is the row's number from 0, whatever slice is run."""
    data, split = spec.data, spec.split
    if data == "gsm8k":
        rows: Iterable[Mapping[str, Any]] = _hub_rows(split or "test")
    elif split:
        raise UserError(f"--split is for Hub data sets, and {data} is not one")
    else:
        rows = _file_rows(SHIPPED / "sample.jsonl" if data == "sample" else Path(data).expanduser())
    problems = [_problem(data, number, row) for number, row in enumerate(rows)]
    if not problems:
        raise UserError(f"{data} holds no problems")
    return problems


def select(problems: list[Problem], spec: DataSpec) -> list[Problem]:
    offset, limit = spec.offset, spec.limit
    if offset >= len(problems):
        raise UserError(f"--offset {offset} is past the last of {len(problems)} problems")
    return problems[offset:][:limit]


def _hub_rows(split: str) -> Any:
    from datasets import load_dataset

    try:
        return load_dataset(GSM8K, "main", split=split)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot load {GSM8K}: {first_line(error)}") from error


def _file_rows(path: Path) -> Iterator[Mapping[str, Any]]:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except (OSError, UnicodeError) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                yield {key.strip().casefold(): value for key, value in json.loads(line).items()}
            except (ValueError, AttributeError):
                raise UserError(f"line {number} of {path} is not a JSON object") from None


def _problem(data: str, number: int, row: Mapping[str, Any]) -> Problem:
    for column in ("question", "answer"):
        if row.get(column) is None or not str(row[column]).strip():
            raise UserError(f"row {number + 1} of {data} has no {column}; it has {', '.join(row)}")
    return Problem(str(number), str(row["question"]).strip(), read_gold(str(row["answer"])))
