"""Read the answer out of a model's whole output, and compare it with the gold by value."""

import re
from fractions import Fraction
from typing import NamedTuple

from solver.latex import same_value
from solver.numbers import UNSIGNED, exact, spell
from solver.text import after_thinking

# Raise it with any change that can alter a verdict.
GRADER_VERSION = 2

FINAL_ANSWER = re.compile(r"FINAL\\?_ANSWER\b[*_ ]*:?|(?i:^[*#\t ]*final[ _]answer[*_ ]*:)", re.M)

_BOX = re.compile(r"\\boxed\s?\{")

# The last marker of the first tier that has one wins.
_MARKER_TIERS = (
    {
        "final_answer": FINAL_ANSWER,
        "boxed": _BOX,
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
_MORE_ARITHMETIC = re.compile(r"\s?(?:[-+*×÷^x]|or\b)\s?[$({]?\d")

# Typesetting that does not change a value, and what it becomes.
_TYPESETTING = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\\(?:text|math)(?:bf|rm|it|sf)?\s?\{([^{}]*)\}|\\mbox\s?\{([^{}]*)\}", r" \1\2 "),
        (r"(?<=[A-Za-z] )\^\{?[23]\}?|(?:(?<=[a-z]{2})|(?<=\d m))(?<!\\pi)\^\{?[23]\}?", ""),
        (r"\^\s?\{?\\circ\}?|\\(?:left|right|displaystyle|q?quad)\b|(?<!\\)\\[ ;:()\[\]]", " "),
        (r"\\(?:boxed|pounds|euro|textdollar)\b|\\end\{(?:align|equation)[a-z*]*\}", " "),
        (r",\\!\s*", ","),
        (r"\\[dt]?frac\s?(?:(\d)|\{(\d+)\})\s?(?:(\d)|\{(\d+)\})", r"\\frac{\1\2}{\3\4}"),
        (r"\\(?:times|cdot)(?![a-z])", "×"),
        (r"\\div(?![a-z])", "÷"),
        (r"\\approx(?![a-z])", "="),
        (r"\s+", " "),
    )
]
_SYMBOLS = re.compile(
    r"""\\[A-Za-z] | [√π∞±^] | \d_(?!\d{3})
      | \d(?![mgshlLCFpd]\b|x\s?\d)[A-Za-z]\b    # 2k, but neither 5m nor 3x4
      | (?<![A-Za-z'’])[A-Za-z](?:\s[-+<>]\s|[+<>]|-(?=\d))""",
    re.X,
)
_VARIABLE = re.compile(r"(?<![A-Za-z\\])[A-Za-z](?![A-Za-z])")
_SEVERAL_VALUES = re.compile(
    r"""[$ ]*(?:[a-z]\ ?=\ ?)?
        (?: (?:[(\[]|\\\{)[^()\[\]]*,                       # a tuple, interval or set
          | -?[\d./]+(?:\ ?,\ ?-?[\d./]+)+[$ ]*$ )""",
    re.X,
)
_MATH_SPAN = re.compile(r"(?<!\\)\$+([^$]+)\$|\\[(\[](.+?)\\[)\]]")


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
            if (value := _stated_value(marked, whole=source == "boxed")) is not None:
                return Answer(spell(value), source)
            if marked and (source != "phrase" or _NUMBER.search(marked) or "\\" in marked):
                return Answer(marked, source)
    for number in reversed(list(_NUMBER.finditer(_plain(reply)))):
        if (value := _value(number)) is not None:
            return Answer(spell(value), "last_number")
    return Answer(None, "none")


def read_gold(gold: str) -> str:
    """The gold in a bare value, a GSM8K solution or a boxed one.

    Runs store the result and compare it on resuming, so it must not change with the grader.
    """
    text = gold.rpartition("####")[2].strip()
    if boxes := list(_BOX.finditer(text)):
        text = _marked_text(text[boxes[-1].end() :], "boxed") or text
    number = _NUMBER.fullmatch(_plain(text).strip("$€£% "))
    value = _value(number) if number else None
    return text if value is None else spell(value)


def is_correct(answer: str | None, gold: str) -> bool:
    """Numbers are compared exactly, words as text, and anything symbolic by math-verify."""
    gold = read_gold(gold)
    if answer is None or answer == gold:
        return answer is not None
    given, wanted = _lone_value(answer), _lone_value(gold)
    if wanted is not None and (given is not None or not _SYMBOLS.search(_typed(answer))):
        return given == wanted
    answer, gold = _formula(answer), _formula(gold)
    if _words(answer) and _words(gold):  # as products of letters, anagrams would be equal
        return _words(answer) == _words(gold)
    return answer == gold or same_value(answer, gold)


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


def _stated_value(marked: str, whole: bool = False) -> Fraction | None:
    """The number that a marked answer states: the result if it is worked, else the first.

    A box holds nothing but the answer, so with `whole` no part of it is taken for an aside.
    """
    text = _typed(marked)
    if _SEVERAL_VALUES.match(text) and len(_NUMBER.findall(text)) > 1:
        return None
    first = _NUMBER.search(text)
    if first and (aside := _EXPLANATION.search(text, first.end())):
        if whole and _NUMBER.search(text, aside.start()):
            return None
        text = text[: aside.start()]
    working, _, text = text.rpartition("=")
    if _SYMBOLS.search(text) or (_SYMBOLS.search(working) and _VARIABLE.search(working)):
        return None
    number = _NUMBER.search(text)
    if number is None or _MORE_ARITHMETIC.match(text, number.end()):
        return None
    return _value(number)


def _lone_value(text: str) -> Fraction | None:
    """The value of one number, with or without a name or a unit."""
    return _stated_value(text, whole=True) if len(_NUMBER.findall(_typed(text))) == 1 else None


def _formula(text: str) -> str:
    """The maths in `$...$` if there is just one such span, in LaTeX's own signs."""
    spans = _MATH_SPAN.findall(text)
    text = "".join(spans[0]) if len(spans) == 1 else text.replace("$", "")
    return re.sub(r"√(\d+|\w)", r"\\sqrt{\1}", text).replace("π", r"\pi ").strip()


def _words(text: str) -> str | None:
    """An answer such as `\\text{(C)}` or `East`, without case or brackets."""
    words = _typed(text).strip("() ").casefold()
    return words if re.fullmatch(r"[^\W\d_]+(?: [^\W\d_]+)*", words) else None


def _typed(text: str) -> str:
    """As it would be typed without LaTeX, as far as that is possible."""
    for pattern, replacement in _TYPESETTING:
        text = pattern.sub(replacement, text)
    return _plain(text).strip()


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
