"""Numbers as people and models write them."""

import re
from fractions import Fraction

# Digit runs past this length are not numbers, which keeps exact arithmetic cheap.
MAX_DIGITS = 100

_GROUPED = r"\d{1,3}(?:[,_]\d{3})+(?!\d)"
UNSIGNED = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|(?<![\w.])\.\d+)"


def exact(digits: str) -> Fraction | None:
    """The value of a match of `UNSIGNED`."""
    return Fraction(re.sub("[,_]", "", digits)) if len(digits) <= MAX_DIGITS else None


def spell(value: Fraction) -> str:
    """The one spelling of a value: an integer, a finite decimal, or else a fraction."""
    for places in range(value.denominator.bit_length()):
        if 10**places % value.denominator == 0:
            digits = str(abs(value) * 10**places).zfill(places + 1)
            whole = len(digits) - places
            return f"{'-' * (value < 0)}{digits[:whole]}.{digits[whole:]}".rstrip(".")
    return str(value)
