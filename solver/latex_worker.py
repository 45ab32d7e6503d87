"""The process behind `solver.latex`: a JSON pair in, true or false out, one a line."""

import json
import logging
import re
import resource
import signal
import sys
import warnings
from contextlib import suppress
from typing import Any

from math_verify import LatexExtractionConfig, parse, verify

# Processor time, so that a busy machine gives the same verdicts.
CPU_SECONDS = 3.0
MEMORY_BYTES = 4 * 2**30

_NUMERAL = re.compile(r"[-+]?(?:Integer \(\d+ \)|Float \('[-+.\deE]+' \))")


def serve() -> None:
    logging.disable()
    warnings.simplefilter("ignore")
    evaluate_only_numbers()
    with suppress(ValueError, OSError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)  # the kernel ends the process
    _equal(r"\frac{x}{2} + \sqrt{2}", "(1, y)")  # lazy imports must not count against an answer
    for line in sys.stdin:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        print(json.dumps(_equal(*json.loads(line))), flush=True)


def evaluate_only_numbers() -> None:
    """SymPy runs any string that reaches it as Python, always through `eval_expr`."""
    parser = vars(sys.modules["sympy.parsing.sympy_parser"])
    evaluate = parser["eval_expr"]

    def guarded(code: object, *namespaces: object) -> Any:
        if not (isinstance(code, str) and _NUMERAL.fullmatch(code)):
            raise ValueError("only numerals are evaluated")
        return evaluate(code, *namespaces)

    parser["eval_expr"] = guarded


def _equal(answer: str, gold: str) -> bool:
    return bool(verify(_parsed(gold), _parsed(answer), timeout_seconds=None))


def _parsed(latex: str) -> Any:
    # The default also tries plain expressions, which go to SymPy's parse_expr.
    only_latex = [LatexExtractionConfig(boxed_match_priority=0)]
    return parse(
        rf"\boxed{{{latex}}}", only_latex, extraction_mode="first_match", parsing_timeout=None
    )


if __name__ == "__main__":
    serve()
