"""What a short piece of text states: a number, words, or something symbolic."""

import re
from fractions import Fraction
from unicodedata import normalize

from solver.numbers import UNSIGNED, exact, spell

_SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9}
_NUMBER = re.compile(
    rf"""(?P<minus>(?<![\w)%])-[$€£]?)?
         (?:(?P<whole>\d+)\ (?=\d+/\d))?
         (?P<top>{UNSIGNED})
         (?:\ ?/\ ?(?P<bottom>{UNSIGNED}))?
         (?:\ (?P<scale>(?i:{"|".join(_SCALES)}))\b)?""",
    re.X,
)
_FRACTION = re.compile(r"(\d ?)?\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}")
_DECORATION = re.compile(r"<<[^<>]{0,200}>>|\*\*|\\[,!]|\\(?=[$%])")
_EXPLANATION = re.compile(r"\.\s|[,;]\s|\s(?:because|since|which)\b|\s\((?=[^()]*\)[\s.]*$)")
_MORE_ARITHMETIC = re.compile(
    r"\s?(?:[-+*×÷^x]|or\b|and\b|:(?!00)|(?:hours?|feet|foot)(?: and)?)\s?[$({]?\d"
)
# In a sentence, such a number is a circumstance: "for the 16 glasses", "in 3 weeks".
_CIRCUMSTANCE = re.compile(r"\b(?:after|all|each|every|for|in|on|over|per|the) \$?$", re.I)
_VULGAR_FRACTION = re.compile("[¼-¾⅐-⅞]")
_SPACED_THOUSANDS = re.compile(r"(?<![\d.,])\d{1,3}(?: \d{3})+(?![\d/-])")
_SCIENTIFIC = re.compile(r"(?<![\d.,])(\d{1,9}(?:\.\d{1,20})?) ?[×*x] ?10\^\{?(-?\d\d?)(?!\d)\}?")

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
      | (?<![A-Za-z'’])[A-Za-z](?:\s[-+<>]\s|[+<>]|[-/](?=\d))    # x + 1
      | \d\ ?[-+]\ ?[a-z][$ ]*$                 # 1 - i""",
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


def bare_value(text: str) -> Fraction | None:
    """The value of a text that is nothing but a number."""
    number = _NUMBER.fullmatch(_plain(text).strip("$€£% "))
    return _value(number) if number else None


def last_value(text: str) -> Fraction | None:
    values = map(_value, reversed(list(_NUMBER.finditer(_plain(text)))))
    return next((value for value in values if value is not None), None)


def has_maths(text: str) -> bool:
    return "\\" in text or _NUMBER.search(text) is not None


def is_symbolic(text: str) -> bool:
    return _SYMBOLS.search(_typed(text)) is not None


def stated_value(marked: str, whole: bool = False) -> Fraction | None:
    """The number that a marked answer states: its result if it is worked, else its main one.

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
    numbers = list(_NUMBER.finditer(text))
    main = (each for each in numbers if not _CIRCUMSTANCE.search(text, 0, each.start()))
    number = next(main, numbers[-1] if numbers else None)
    if number is None or _MORE_ARITHMETIC.match(text, number.end()):
        return None
    return None if whole and text.endswith("!") else _value(number)


def lone_value(text: str) -> Fraction | None:
    """The value of one number, with or without a name or a unit."""
    return stated_value(text, whole=True) if len(_NUMBER.findall(_typed(text))) == 1 else None


def as_formula(text: str) -> str:
    """The maths in `$...$` if there is just one such span, in LaTeX's own signs."""
    spans = _MATH_SPAN.findall(text)
    text = "".join(spans[0]) if len(spans) == 1 else text.replace("$", "")
    return re.sub(r"√(\d+|\w)", r"\\sqrt{\1}", text).replace("π", r"\pi ").strip()


def as_words(text: str) -> str | None:
    """An answer such as `\\text{(C)}` or `East`, without case or brackets."""
    words = _typed(text).strip("() ").casefold()
    return words if re.fullmatch(r"[^\W\d_]+(?: [^\W\d_]+)*", words) else None


def _typed(text: str) -> str:
    """As it would be typed without LaTeX, as far as that is possible."""
    for pattern, replacement in _TYPESETTING:
        text = pattern.sub(replacement, text)
    text = _SPACED_THOUSANDS.sub(lambda m: m[0].replace(" ", ""), text)
    text = _SCIENTIFIC.sub(lambda m: spell(Fraction(f"{m[1]}e{m[2]}")), text)
    return _plain(text).strip()


def _plain(text: str) -> str:
    text = _DECORATION.sub("", text.replace("{,}", ",").replace("−", "-").replace("–", "-"))
    text = _VULGAR_FRACTION.sub(lambda m: " " + normalize("NFKC", m[0]).replace("⁄", "/"), text)
    return _FRACTION.sub(lambda m: f"{m[1][0] + ' ' if m[1] else ''}{m[2]}/{m[3]}", text)


def _value(number: re.Match[str]) -> Fraction | None:
    whole, top = exact(number["whole"] or "0"), exact(number["top"])
    bottom = exact(number["bottom"] or "1")
    if whole is None or top is None or not bottom:
        return None
    value = (whole + top / bottom) * _SCALES.get(str(number["scale"]).lower(), 1)
    return -value if number["minus"] else value
