"""Read one step out of the Decomposer's reply."""

import re
from typing import NamedTuple

from solver.grading import FINAL_ANSWER, HASHES
from solver.text import after_thinking

LABEL = re.compile(r"^[*#\t ]*STEP(?: ?\d+)?[* ]*:[* ]*", re.I | re.M)
# A step ends with its line, so only its several words tell a heading from an answer.
_ANSWER = re.compile(rf"{FINAL_ANSWER.pattern}|{HASHES.pattern}(?![ *]*[A-Za-z]+ \w)", re.M)


class Candidate(NamedTuple):
    """Either part may be empty. A bare answer has no step."""

    step: str
    answer: str

    @property
    def text(self) -> str:
        answer = f"FINAL_ANSWER: {self.answer}" if self.answer else ""
        return f"{self.step}\n{answer}".strip()


def read_candidate(reply: str) -> Candidate:
    """The first step of a reply without its label, and the answer if it carries one."""
    first = next((part for part in LABEL.split(after_thinking(reply)) if part.strip()), "")
    step, *marked = _ANSWER.split(first, maxsplit=2)
    answer = marked[0].lstrip("*: \t\r\n").partition("\n")[0] if marked else ""
    return Candidate(" ".join(step.split()).strip("* "), answer.strip("* \r\t"))
