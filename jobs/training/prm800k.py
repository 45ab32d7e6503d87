"""Evaluator examples from raw PRM800K records (Lightman et al., arXiv 2305.20050), streamed."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, NonNegativeInt, ValidationError, model_validator

from jobs.training.examples import NEUTRAL, WRONG, Rating
from jobs.training.files import ExampleFile
from jobs.training.ratings import Labelling, write_ratings
from solver.errors import UserError
from solver.steps import Candidate, read_candidate

log = logging.getLogger("dualtrack")

MAX_RECORD_CHARS = 2**22

_ANSWER_HEADING = re.compile(r"^# Answer\s*$", re.M)


class _Completion(BaseModel):
    text: str
    rating: Literal[-1, 0, 1] | None = None
    flagged: bool | None = None


class _Step(BaseModel):
    completions: list[_Completion] | None = None
    human_completion: _Completion | str | None = None
    chosen_completion: NonNegativeInt | None = None

    @model_validator(mode="after")
    def _chosen_exists(self) -> Self:
        chosen = self.chosen_completion
        if chosen is not None and chosen >= len(self.completions or ()):
            raise ValueError("chosen_completion is past the last completion")
        return self

    @property
    def taken(self) -> str | None:
        """The text that the solution goes on from."""
        if self.completions and self.chosen_completion is not None:
            return self.completions[self.chosen_completion].text
        written = self.human_completion
        return written.text if isinstance(written, _Completion) else written


class _Label(BaseModel):
    steps: list[_Step]
    finish_reason: str | None = None


class _Question(BaseModel):
    problem: str


class _Record(BaseModel):
    question: _Question
    label: _Label
    is_quality_control_question: bool | None = None
    is_initial_screening_question: bool | None = None

    @property
    def unfit(self) -> str | None:
        if self.is_quality_control_question:
            return "a quality-control question"
        if self.is_initial_screening_question:
            return "a screening question for labellers"
        if self.label.finish_reason == "bad_problem":
            return "marked as a bad problem"
        return None if self.question.problem.strip() else "an empty problem"


def prepare_prm800k(files: Sequence[str], labelling: Labelling, out: ExampleFile) -> None:
    records: Counter[str] = Counter()

    def source(skipped: Counter[str]) -> Iterator[Rating]:
        records.clear()
        for record in (record for file in files for record in _records(file)):
            ratings = [] if record.unfit else list(_ratings(record, labelling, skipped))
            records["converted" if ratings else "skipped"] += 1
            if not ratings:
                skipped[f"record(s): {record.unfit or 'no usable rating'}"] += 1
            yield from ratings

    write_ratings(source, labelling, "PRM800K's human labellers", out)
    log.info("Converted %d of %d records", records["converted"], records.total())


def _records(file: str) -> Iterator[_Record]:
    number = 0
    try:
        with Path(file).expanduser().open(encoding="utf-8-sig") as stream:
            if not stream.seekable():
                raise UserError(f"{file} is read twice, so it must be a file and not a pipe")
            for number, line in enumerate(iter(partial(stream.readline, MAX_RECORD_CHARS), ""), 1):
                if len(line) == MAX_RECORD_CHARS:
                    raise UserError(
                        f"line {number} of {file} is over the limit of {len(line):,} characters"
                    )
                if line.startswith("version https://git-lfs"):
                    raise UserError(f"{file} is a Git LFS pointer; fetch it with git lfs pull")
                if line.strip():
                    yield _Record.model_validate_json(line)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text") from None
    except ValidationError as failure:
        fault = failure.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"]]))
        raise UserError(f"line {number} of {file} is not a PRM800K record: {cause}") from None


def _ratings(record: _Record, labelling: Labelling, skipped: Counter[str]) -> Iterator[Rating]:
    scores = {-1: WRONG, 0: NEUTRAL, 1: labelling.top_score}
    question, known = record.question.problem.strip(), True
    steps: list[str] = []
    for step in record.label.steps:
        for completion in step.completions or ():
            candidate = _candidate(completion.text)
            if not known:
                skipped["step(s): no step before them was chosen"] += 1
            elif completion.flagged:
                skipped["step(s): flagged by the labeller"] += 1
            elif completion.rating is None:
                skipped["step(s): not rated"] += 1
            elif not candidate.step:
                skipped["step(s): empty or a bare answer, which the Evaluator never sees"] += 1
            else:
                yield labelling.rating(question, steps, candidate, scores[completion.rating])
        if step.taken is None:
            known = False
        elif taken := _candidate(step.taken).step:
            steps.append(taken)


def _candidate(text: str) -> Candidate:
    """As the loop would hold it: on one line, with the answer apart."""
    step, *answer = (" ".join(part.split()) for part in _ANSWER_HEADING.split(text, maxsplit=1))
    return read_candidate(Candidate(step, "".join(answer)).text)
