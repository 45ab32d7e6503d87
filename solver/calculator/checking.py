"""Find false arithmetic in a step. Whatever cannot be read with certainty is left alone."""

import math
import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import pairwise

from solver.calculator.arithmetic import MAX_LENGTH, CalculatorError, decimal, evaluate
from solver.numbers import UNSIGNED

NOTE = re.compile(r"<<([^<>=]*)=([^<>=]*)>>")

_AWAITED = "9876543210"
_OPERATOR = r"[-+*/×÷·^−–]|(?<![A-Za-z])[xX](?= ?[$(]?[\d.])"
_PIECE = rf"(?>{UNSIGNED})|{_OPERATOR}|[$€£()% ]"
_EQUATION = re.compile(rf"(?:{_PIECE}|=)++")
_OVER_A_FRACTION = re.compile(r"/ \d+/\d")  # "3 / 1/4" means 12 to its writer
_PERCENT_CHANGE = re.compile(r"[\d)] *[-+−–] *[\d.]+% *(?:$|[-+)])")  # "$80 - 25%" means $60
_SUM_OF_PRODUCTS = re.compile(r"[*/][^-+*/]*[-+][^*/]*[*/]")  # its products tend to come next
_HAS_OPERATOR = re.compile(rf"[\d)%] *(?:{_OPERATOR}|\()")
# Next to these, what looks like a whole side is only part of one: "half of 8 + 2", "= 3 dozen".
_GOES_ON_BEFORE = re.compile(
    r"(?:\w|\d[:,] ?|\d and |['\"\\}]|\b(?:of|times|plus|minus|by|than|twice|half|[A-Zb-z]) )$"
)
_GOES_ON_AFTER = re.compile(
    r"[\w^²³'\"¼-¾⅐-⅞\\]|[:,]\d|\.\."
    r"|(?: ?[A-Za-z/$]+){1,4} ?(?:[-+*/×÷=]|x ) ?[$(]?[\d.]"
    r"| (?:of|times|plus|minus|dozen|hundred|thousand|million|billion|percent|cents|R|r|with|and \d"
    r"|remainder|[b-z])\b"
)


def false_arithmetic(step: str) -> str | None:
    """A hint with the exact value of the first false calculation, if there is one."""
    for left, right in (*NOTE.findall(step), *_written_equations(step)):
        if is_true(left, right) is False:
            return f"{left.strip()} = {decimal(evaluate(left))}, not {right.strip()}."
    return None


def open_calculation(line: str) -> str | None:
    """The calculation that a line ends in, if an equals sign after it could mean nothing else."""
    last = list(_written_equations(f"{line}= {_AWAITED}"))[-1:]
    left, right = last[0] if last else ("", "")
    is_unclear = _PERCENT_CHANGE.search(left) or _SUM_OF_PRODUCTS.search(left)
    return left if right.strip() == _AWAITED and not is_unclear else None


def is_true(left: str, right: str) -> bool | None:
    """None if a side is not arithmetic. A plain number on the right may be honestly rounded."""
    if _PERCENT_CHANGE.search(left):
        return None
    try:
        value, stated = evaluate(left), evaluate(right)
    except CalculatorError:
        return None
    # "1/4 * 100 = 25%" and "10% + 5% = 15" are how people write it.
    scales = [Fraction(100) ** power for power in ((0, 1, -1) if "%" in left + right else (0,))]
    written = re.fullmatch(r"[-$€£ ]*[\d,_]*(?:\.(\d+))?(%?) *", right)
    unit = Fraction(1, 10 ** (len(written[1] or "") + 2 * len(written[2]))) if written else 0
    if re.search("[/÷]", left) and stated == math.ceil(value):
        return True  # 17 / 5 = 4 buses
    return any(_rounds_to(value * scale, stated, unit) for scale in scales)


def _rounds_to(value: Fraction, stated: Fraction, unit: Fraction | int) -> bool:
    """To the nearest, or cut off. Long decimals may carry a float's error."""
    close = abs(value - stated) <= max(Fraction(unit) / 2, abs(value) / 10**12)
    return close or (value * stated >= 0 and 0 <= abs(value) - abs(stated) < unit)


def _written_equations(step: str) -> Iterator[tuple[str, str]]:
    text = NOTE.sub("", step[: 10 * MAX_LENGTH]).replace("**", "")
    for run in _EQUATION.finditer(text):
        start = run.start() + len(run[0]) - len(run[0].lstrip())
        end = run.start() + len(run[0].rstrip())
        sides = text[start:end].split("=")
        signed = sides[0].startswith(("+", "-", "−", "–", "("))  # it may continue "3 apples - 2"
        if (signed and start) or _GOES_ON_BEFORE.search(text[max(0, start - 12) : start]):
            sides = sides[1:]
        if _GOES_ON_AFTER.match(text, end):
            sides = sides[:-1]
        # Only a calculation and its result: people also chain "2 + 3 = 5 * 2 = 10".
        for left, right in pairwise(sides):
            calculates = _HAS_OPERATOR.search(left) and not _OVER_A_FRACTION.search(left)
            if calculates and not _HAS_OPERATOR.search(right):
                yield left, right
