"""Read the answer out of a model's whole output, and compare it with the gold by value."""

import re
from typing import NamedTuple

from solver.latex import same_value
from solver.numbers import spell
from solver.text import after_thinking, braced
from solver.values import (
    as_formula,
    as_words,
    bare_value,
    has_maths,
    is_symbolic,
    last_value,
    lone_value,
    stated_value,
)

# Raise it with any change that can alter a verdict.
GRADER_VERSION = 1

FINAL_ANSWER = re.compile(r"FINAL\\?_ANSWER\b[*_ ]*:?|(?i:^[*#\t ]*final[ _]answer[*_ ]*:)", re.M)

_BOX = re.compile(r"\\boxed\s?\{")
_HEADING = r"[A-Za-z][^\n]{0,200}\n\s*\S|[A-Za-z]+ \d|\d+\. +[A-Za-z*]"
HASHES = re.compile(rf"(?<!#)####(?!#)(?![ *]*(?:{_HEADING}))")
# After "Answer:", sentences or a list that go on to further numbers are working, not the answer.
_WORKING = re.compile(r"[*\s]*(?:\d+\. +)?[A-Za-z].*?(?:\. |\n)\D*\d")

# The last marker of the first tier that has one wins.
_MARKER_TIERS = (
    {
        "final_answer": FINAL_ANSWER,
        "boxed": _BOX,
        "hashes": HASHES,
        "result_tag": re.compile("<result>"),
    },
    {"phrase": re.compile(r"(?i:\banswer(?: is\b[* ]*:?|[* ]*:))|^A:", re.M)},
)
_MARKED_CHARS = 400


class Answer(NamedTuple):
    text: str | None  # a number in its one spelling, or whatever else was marked as the answer
    source: str


def read_answer(output: str) -> Answer:
    """A marked answer if there is one, else the last number. `source` says which."""
    reply = after_thinking(output)
    for tier in _MARKER_TIERS:
        markers = [(m.end(), name) for name, mark in tier.items() for m in mark.finditer(reply)]
        for start, source in sorted(markers, reverse=True):
            rest = reply[start : start + _MARKED_CHARS]
            if source == "phrase" and reply[start - 1] == ":" and _WORKING.match(rest):
                continue
            marked = _marked_text(rest, source)
            if (value := stated_value(marked, whole=source == "boxed")) is not None:
                return Answer(spell(value), source)
            if marked and (source != "phrase" or has_maths(marked)):
                return Answer(marked, source)
    if (value := last_value(reply)) is not None:
        return Answer(spell(value), "last_number")
    return Answer(None, "none")


def read_gold(gold: str) -> str:
    """The gold in a bare value, a GSM8K solution or a boxed one.

    Runs store the result and compare it on resuming, so it must not change with the grader.
    """
    text = gold.rpartition("####")[2].strip()
    if boxes := list(_BOX.finditer(text)):
        text = _marked_text(text[boxes[-1].end() :], "boxed") or text
    value = bare_value(text)
    return text if value is None else spell(value)


def is_correct(answer: str | None, gold: str) -> bool:
    """Numbers are compared exactly, words as text, and anything symbolic by math-verify."""
    gold = read_gold(gold)
    if answer is None or answer == gold:
        return answer is not None
    given, wanted = lone_value(answer), lone_value(gold)
    if wanted is not None and (given is not None or not is_symbolic(answer)):
        return given == wanted
    answer, gold = as_formula(answer), as_formula(gold)
    if as_words(answer) and as_words(gold):  # as products of letters, anagrams would be equal
        return as_words(answer) == as_words(gold)
    return answer == gold or same_value(answer, gold)


def grade(text: str, gold: str | float) -> bool:
    """Whether a model's whole output gives the gold answer."""
    return is_correct(read_answer(text).text, str(gold))


def _marked_text(rest: str, source: str) -> str:
    if source == "boxed":
        return braced(rest)
    if source == "result_tag":
        return rest.partition("</result>")[0].strip()
    rest = re.sub(
        r"^[*:\s]*(?:(?:\\\[|\$\$)\s*\n\s*)?", "", rest
    )  # display maths opens a line early
    return rest.partition("\n")[0].strip().rstrip("*. ")
