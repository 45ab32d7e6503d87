"""Grade records as they arrive, and commit them in parts."""

import time
from collections.abc import Callable, Sequence

from cluster.backlog import Problem
from cluster.claim import Claim
from cluster.rows import Record, Row
from cluster.store import RunStore
from solver.grading import GRADER_VERSION, is_correct, read_answer

# Commits grow rarer as parts pile up, so that a long run leaves thousands of files, not millions.
_MIN_SECONDS, _MAX_SECONDS, _SECONDS_PER_PART = 1.0, 30.0, 0.1
_MAX_BUFFERED_CALLS = 20_000


class Writer:
    def __init__(
        self, store: RunStore, claim: Claim, on_commit: Callable[[Sequence[Row]], None]
    ) -> None:
        self._store = store
        self._claim = claim
        self._on_commit = on_commit
        self._buffer: list[Record] = []
        self._buffered_calls = 0
        self._parts = len(store.parts())
        self._due = 0.0

    def add(self, problem: Problem, record: Record) -> None:
        result = record.result
        result |= {"problem_id": problem.id, "question": problem.question, "gold": problem.gold}
        result |= verdict(result)
        for call in record.calls:
            call.update(experiment=result["experiment"], problem_id=problem.id)
        self._buffer.append(record)
        self._buffered_calls += len(record.calls) + 1

    def commit_if_due(self) -> None:
        if time.monotonic() >= self._due or self._buffered_calls >= _MAX_BUFFERED_CALLS:
            self.commit()

    def commit(self) -> None:
        # Emptied first: a commit that fails half-way must not be repeated.
        records, self._buffer, self._buffered_calls = self._buffer, [], 0
        if records:
            self._claim.check()
            self._store.commit(records)
            self._parts += 1
            pause = min(max(_MIN_SECONDS, self._parts * _SECONDS_PER_PART), _MAX_SECONDS)
            self._due = time.monotonic() + pause
            self._on_commit([record.result for record in records])


def verdict(result: Row) -> Row:
    """The columns that follow from a row's output and gold."""
    answer, gold = read_answer(result["output"]), result["gold"]
    return {
        "answer": answer.text,
        "answer_source": answer.source,
        "correct": None if gold is None else is_correct(answer.text, gold),
        "grader_version": GRADER_VERSION,
    }
