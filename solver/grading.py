"""Read the answer out of a model's whole output, and compare it with the gold by exact value."""

import re
from fractions import Fraction
from typing import NamedTuple

from solver.numbers import UNSIGNED, exact, spell
from solver.text import after_thinking

# Raise it with any change that can alter a verdict.
GRADER_VERSION = 1

FINAL_ANSWER = re.compile(r"FINAL\\?_ANSWER\b[*_ ]*:?|(?i:^[*#\t ]*final[ _]answer[*_ ]*:)", re.M)

# The last marker of the first tier that has one wins.
_MARKER_TIERS = (
    {
        "final_answer": FINAL_ANSWER,
        "boxed": re.compile(r"\\boxed\s?\{"),
        "hashes": re.compile(r"(?<!#)####(?!#)(?![ *]*(?:[A-Za-z]+ \d|\d+\. +[A-Za-z*]))"),
        "result_tag": re.compile("<result>"),
    },
    {"phrase": re.compile(r"(?i:\banswer(?: is\b[* ]*:?|[* ]*:))|^A:", re.M)},
)
_MARKED_CHARS = 400

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)%])-[$€£]?)?
         (?:(?P<whole>\d+)\ (?=\d+/\d))?
         (?P<top>{UNSIGNED})
         (?:\ ?/\ ?(?P<bottom>{UNSIGNED}))?
         (?:\ (?P<scale>{"|".join(_SCALES)})\b)?""",
    re.X,
)
_FRACTION = re.compile(r"(\d ?)?\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}")
_DECORATION = re.compile(r"<<[^<>]{0,200}>>|\*\*|\\[,!]|\\(?=[$%])")
_EXPLANATION = re.compile(r"\.\s|[,;]\s|\s(?:because|since|which)\b|\s\((?=[^()]*\)[\s.]*$)")
_MORE_ARITHMETIC = re.compile(r"\s?(?:[-+*×÷^x]|\\times|\\cdot|or\b)\s?[$({]?\d")


class Answer(NamedTuple):
    text: str | None  # a number in its one spelling, or whatever else was marked as the answer
    source: str


def read_answer(output: str) -> Answer:
    """A marked answer if there is one, else the last number. `source` says which."""
    reply = after_thinking(output)
    for tier in _MARKER_TIERS:
        markers = [(m.end(), name) for name, mark in tier.items() for m in mark.finditer(reply)]
        for start, source in sorted(markers, reverse=True):
            marked = _marked_text(reply[start : start + _MARKED_CHARS], source)
            if (value := _stated_value(marked)) is not None:
                return Answer(spell(value), source)
            if marked and (source != "phrase" or _NUMBER.search(marked)):
                return Answer(marked, source)
    for number in reversed(list(_NUMBER.finditer(_plain(reply)))):
        if (value := _value(number)) is not None:
            return Answer(spell(value), "last_number")
    return Answer(None, "none")


def read_gold(gold: str) -> str:
    """The gold answer in a bare value or a GSM8K solution, spelt as answers are."""
    text = gold.rpartition("####")[2].strip()
    number = _NUMBER.fullmatch(_plain(text).strip("$€£% "))
    value = _value(number) if number else None
    return text if value is None else spell(value)


def is_correct(answer: str | None, gold: str) -> bool:
    return answer == read_gold(gold)


def grade(text: str, gold: str | float) -> bool:
    """Whether a model's whole output gives the gold answer."""
    return is_correct(read_answer(text).text, str(gold))


def _marked_text(rest: str, source: str) -> str:
    if source == "boxed":
        depth = 1
        for at, character in enumerate(rest):
            depth += (character == "{") - (character == "}")
            if depth == 0:
                return rest[:at].strip()
        return ""
    if source == "result_tag":
        return rest.partition("</result>")[0].strip()
    return rest.lstrip("*: \t\r\n").partition("\n")[0].strip().rstrip("*. ")


def _stated_value(marked: str) -> Fraction | None:
    """The number that a marked answer states: the result if it is worked, else the first."""
    text = _plain(marked)
    first = _NUMBER.search(text)
    if first and (aside := _EXPLANATION.search(text, first.end())):
        text = text[: aside.start()]
    text = text.rpartition("=")[2]
    number = _NUMBER.search(text)
    if number is None or _MORE_ARITHMETIC.match(text, number.end()):
        return None
    return _value(number)


def _plain(text: str) -> str:
    text = _DECORATION.sub("", text.replace("{,}", ",").replace("−", "-"))
    return _FRACTION.sub(lambda m: f"{m[1][0] + ' ' if m[1] else ''}{m[2]}/{m[3]}", text)


def _value(number: re.Match[str]) -> Fraction | None:
    whole, top = exact(number["whole"] or "0"), exact(number["top"])
    bottom = exact(number["bottom"] or "1")
    if whole is None or top is None or not bottom:
        return None
    value = (whole + top / bottom) * _SCALES.get(number["scale"], 1)
    return -value if number["minus"] else value
