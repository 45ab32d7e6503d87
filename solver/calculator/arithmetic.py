"""Exact arithmetic on text. A parser of its own, so that no model's text ever runs as code."""

import math
import re
from fractions import Fraction

from solver.numbers import UNSIGNED, exact

MAX_LENGTH = 1000
MAX_DEPTH = 50
MAX_BITS = 4096

_SPELLINGS = {"×": "*", "x": "*", "X": "*", "·": "*", "÷": "/", "−": "-", "–": "-", "^": "**"}
_TOKEN = re.compile(rf"(?P<number>{UNSIGNED})|\*\*|//|\S")


class CalculatorError(ValueError):
    pass


def calculate(expression: str) -> str:
    """The calculator's reply, in the forms that Calcformers were trained on."""
    try:
        value = evaluate(expression)
    except CalculatorError as error:
        return f"ERROR: {error}"
    if value.denominator == 1 or re.search("[.%]", expression):
        return decimal(value, "_")
    return f"{value} = around {decimal(value, '_')}"


def decimal(value: Fraction, grouping: str = "") -> str:
    """To six places, without trailing zeros."""
    whole, millionths = divmod(abs(round(value * 10**6)), 10**6)
    sign = "-" if value < 0 and (whole or millionths) else ""
    return f"{sign}{whole:{grouping}}.{millionths:06}".rstrip("0").rstrip(".")


def evaluate(expression: str) -> Fraction:
    if len(expression) > MAX_LENGTH:
        raise CalculatorError("the expression is too long")
    parser = _Parser(expression)
    value = parser.sum(0)
    parser.expect("")
    return value


class _Parser:
    """Recursive descent, with Python's precedence."""

    def __init__(self, expression: str) -> None:
        self._tokens: list[str | Fraction] = [""]
        for token in reversed(list(_TOKEN.finditer(re.sub("[$€£]", "", expression)))):
            if not token["number"]:
                self._tokens.append(_SPELLINGS.get(token[0], token[0]))
            elif (number := exact(token[0])) is None:
                raise CalculatorError("a number is too large")
            else:
                self._tokens.append(number)

    def sum(self, depth: int) -> Fraction:
        value = self._product(depth)
        while operator := self._take("+", "-"):
            term = self._product(depth)
            value = _bounded(value + term if operator == "+" else value - term)
        return value

    def expect(self, token: str) -> None:
        if self._tokens[-1] != token:
            raise CalculatorError("invalid syntax")
        self._tokens.pop()

    def _product(self, depth: int) -> Fraction:
        value = self._signed(depth)
        while (operator := self._take("*", "/", "//")) or self._tokens[-1] == "(":
            factor = self._signed(depth)
            if operator in ("/", "//") and not factor:
                raise CalculatorError("division by zero")
            if operator == "//":
                value = Fraction(value // factor)
            else:
                value = _bounded(value / factor if operator == "/" else value * factor)
        return value

    def _signed(self, depth: int) -> Fraction:
        if depth > MAX_DEPTH:
            raise CalculatorError("the expression is nested too deeply")
        if sign := self._take("+", "-"):
            return self._signed(depth + 1) * (-1 if sign == "-" else 1)
        base = self._atom(depth)
        return _power(base, self._signed(depth + 1)) if self._take("**") else base

    def _atom(self, depth: int) -> Fraction:
        if isinstance(value := self._tokens[-1], Fraction):
            self._tokens.pop()
        else:
            self.expect("(")
            value = self.sum(depth + 1)
            self.expect(")")
        return value / 100 if self._take("%") else value

    def _take(self, *wanted: str) -> str | None:
        return str(self._tokens.pop()) if self._tokens[-1] in wanted else None


def _power(base: Fraction, exponent: Fraction) -> Fraction:
    if not base and exponent < 0:
        raise CalculatorError("division by zero")
    if (_bits(base) - 1) * abs(exponent) > MAX_BITS or abs(exponent) > MAX_BITS:
        raise CalculatorError("the result is too large")
    if exponent.denominator == 1:
        return _bounded(base**exponent.numerator)
    try:  # a root is the one thing that cannot be exact
        return Fraction(f"{math.pow(base, exponent):.15g}")
    except (ValueError, OverflowError):
        raise CalculatorError("the power has no real value in range") from None


def _bounded(value: Fraction) -> Fraction:
    if _bits(value) > MAX_BITS:
        raise CalculatorError("the result is too large")
    return value


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())
