"""GSM8K's worked solutions as examples for the Decomposer and for a Calcformer."""

import logging
import re
from collections.abc import Iterator

from cluster.backlog import Problem
from jobs.data.columns import find_columns
from jobs.data.problems import read_table, select
from jobs.data.spec import DataSpec
from jobs.training.examples import CHAINS, STEPS, Chain, NextStep
from jobs.training.files import ExampleFile, Row, parse_rows
from solver import prompts
from solver.calculator.checking import NOTE, is_true
from solver.errors import UserError

log = logging.getLogger("dualtrack")

# Every row repeats the steps before it, so the output grows with their square.
MAX_STEPS = 200
MAX_SOLUTION_CHARS = 20_000

_MARK = "####"
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+")


def prepare_stepwise(spec: DataSpec, out: ExampleFile) -> None:
    problems = _read_solutions(spec)
    rows = (step.row() for p in problems for step in next_steps(p.question, p.gold or ""))
    log.info("%s: %d rows from %d problems", out.location, out.write(STEPS, rows), len(problems))


def prepare_calcformer(spec: DataSpec, out: ExampleFile) -> None:
    problems = _read_solutions(spec)
    chains = [Chain(p.question, gadget_chain(p.gold or "")) for p in problems]
    notes = sum(len(NOTE.findall(problem.gold or "")) for problem in problems)
    calls = sum(each.chain.count("</gadget>") for each in chains)
    if not calls:
        raise UserError(f"{spec.data} has no true <<expression=value>> note to make a call of")
    log.info("%s: %d rows with %d calculator calls", out.location, out.write(CHAINS, chains), calls)
    if notes > calls:
        log.info("Dropped %d note(s) that the calculator cannot confirm", notes - calls)


def split_solution(solution: str) -> tuple[list[str], str]:
    """The steps and the answer. Each line is a step; a single line is split into sentences."""
    working, _, answer = solution.rpartition(_MARK)
    lines = [line.strip() for line in working.split("\n") if line.strip()]
    return _SENTENCE_END.split(lines[0]) if len(lines) == 1 else lines, answer.strip()


def next_steps(question: str, solution: str) -> Iterator[NextStep]:
    steps, answer = split_solution(solution)
    for done, step in enumerate(steps):
        yield NextStep(question, steps[:done], f"STEP: {step}")
    yield NextStep(question, steps, f"{prompts.ANSWER_LABEL} {answer}")


def gadget_chain(solution: str) -> str:
    """The space after a call keeps the tool's last token apart from the model's next."""

    def call(note: re.Match[str]) -> str:
        return f"{prompts.gadget_call(note[1])} " if is_true(note[1], note[2]) else ""

    steps, answer = split_solution(solution)
    lines = [NOTE.sub(call, step) for step in steps]
    return "\n".join([*lines, f"{prompts.RESULT_LABEL}{answer}</result>"])


def _read_solutions(spec: DataSpec) -> list[Problem]:
    """Problems whose `gold` is the whole worked solution."""
    table = read_table(spec)
    if not table.columns:
        raise UserError(f"{spec.data} holds no problems")
    columns = find_columns(table.columns, spec)
    if (answer_column := columns.answer) is None:
        raise UserError(f"{spec.data} has no column of solutions; name it with --answer-column")

    def parse(row: Row) -> tuple[str, str]:
        solution = row.text(answer_column)
        steps, answer = split_solution(solution)
        if not (steps and answer) or "\n" in answer:
            raise UserError(f"needs steps, then '{_MARK}' and the answer, in {answer_column!r}")
        if len(steps) > MAX_STEPS or len(solution) > MAX_SOLUTION_CHARS:
            raise UserError(
                f"is over the limit of {MAX_STEPS} steps or {MAX_SOLUTION_CHARS:,} characters"
            )
        return " ".join(map(row.text, columns.question)), solution

    pairs = parse_rows(table, spec.data, (), parse)
    return select([Problem(str(number), *pair) for number, pair in enumerate(pairs)], spec)
