"""An answer cell as a gold, unless it could mean two things."""

import re
from decimal import Decimal

from jobs.data.table import Notation
from solver.errors import UserError
from solver.grading import read_gold

MAX_GOLD_CHARS = 400

_MISSING = ("", "-", "n/a", "na", "nan", "null")
_EXPONENT = re.compile(r"[-+]?\d+(?:\.\d+)?(?:E[-+]?|e[-+])\d\d?")
_SHEET_ERROR = re.compile(r"#(?:N/A|(?:DIV/0|VALUE|REF|NUM|NULL)!|NAME\?)")
_WORKED = re.compile(r"\d.*[A-Za-z]{2} [A-Za-z]{2}.*\d|[A-Za-z]{2} [A-Za-z]{2}.*\d ?=")
_UNIT = re.compile(r"(?<=[$€£])\s|(?<=\d)\s?[^\W\d_]+\.?$")
_NUMERAL = re.compile(r"\(?[-+−]?[$€£]?\d[\d.,'\s]*[%€]?[-)]?")
_UNMISTAKABLE = {
    "english": re.compile(r"[-+−]?[$€£]?(?:\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.\d*)?\s?[%€]?"),
    "local": re.compile(r"[-+−]?[$€£]?(?![1-9]\d{0,2}\.\d{3}(?!\d))\d+(?:\.\d*)?\s?[%€]?"),
}


def read_cell(answer: str, notation: Notation) -> str | None:
    """Its errors continue a sentence that names the row."""
    if answer.casefold() in _MISSING:
        return None
    if _EXPONENT.fullmatch(answer):
        return read_gold(format(Decimal(answer), "f"))
    gold = read_gold(answer)
    if not gold or _SHEET_ERROR.fullmatch(gold):
        raise UserError(f"has no value in its answer {answer[-40:]!r}")
    is_prose = "\\" not in gold and _WORKED.search(gold[:MAX_GOLD_CHARS])
    if len(gold) > MAX_GOLD_CHARS or is_prose or ("\n" in gold and "\\begin" not in gold):
        raise UserError(
            "has an answer that is neither a bare value nor marked by #### or \\boxed; "
            "--answer-column names another column, or none"
        )
    bare = _UNIT.sub("", answer)
    if notation != "exact" and _is_numeral(bare) and not _UNMISTAKABLE[notation].fullmatch(bare):
        raise UserError(
            f"has the answer {answer!r}, which reads differently from country to country; "
            "write it like -1250.5, or put #### before it to have it read as in GSM8K"
        )
    return gold


def _is_numeral(answer: str) -> bool:
    is_list = ", " in answer or (answer[0] == "(" and "," in answer)
    return not is_list and _NUMERAL.fullmatch(answer) is not None
