"""The ways in which a model calls the calculator in mid-reply."""

import re
from contextlib import suppress
from fractions import Fraction

from solver.calculator.arithmetic import CalculatorError, calculate, decimal, evaluate
from solver.calculator.checking import open_calculation

# T5's tokenizer puts a space after the "<" that Calcformers add to it.
_OPEN_GADGET = re.compile(r"<\s?gadget[^<>]*>([^<>]*)<\s?$")
_OPEN_NOTE = re.compile(r"<<([^<>=]*)$")


class Gadget:
    """`<gadget id="calculator">100/8</gadget>` is answered by `<output>…</output>`."""

    def pauses(self, reply: str) -> tuple[str, ...]:
        return ("/gadget>",)

    def supply(self, reply: str, pause: str) -> str:
        call = _OPEN_GADGET.search(reply)
        return f"<output>{calculate(call[1])}</output>" if call else ""


class Notes:
    """GSM8K's `<<16-7=` is completed by `9>>`. A model that writes no notes is never paused."""

    def pauses(self, reply: str) -> tuple[str, ...]:
        return ("=", ">>") if _OPEN_NOTE.search(reply) else ("<<",)

    def supply(self, reply: str, pause: str) -> str:
        note = _OPEN_NOTE.search(reply)
        try:
            return f"{decimal(evaluate(note[1]))}>>" if note and pause == "=" else ""
        except CalculatorError:
            return ""


class Results:
    """A plain `16 - 7 =` is completed by ` 9`, so that the call itself costs no tokens."""

    def pauses(self, reply: str) -> tuple[str, ...]:
        return ("=",)

    def supply(self, reply: str, pause: str) -> str:
        calculation = open_calculation(reply.rpartition("\n")[2])
        with suppress(CalculatorError):
            # Rounding is left to the model, which may rather keep a fraction.
            if calculation and Fraction(text := decimal(value := evaluate(calculation))) == value:
                return f" {text}"
        return ""
