"""What every source of problems is read into."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from solver.errors import UserError

# How numbers in text cells are written: by a program, or by a spreadsheet in English or in a
# language where 1.250 may be over a thousand.
Notation = Literal["exact", "english", "local"]


class Table(NamedTuple):
    columns: Sequence[str]
    # Each row with its place as the user would find it, such as "line 7".
    rows: Iterable[tuple[str, Mapping[str, object]]]
    notation: Notation = "exact"


def numbered(rows: Iterable[Mapping[str, object]]) -> Iterable[tuple[str, Mapping[str, object]]]:
    return ((f"row {number}", row) for number, row in enumerate(rows, 1))


def is_blank(cell: object) -> bool:
    return cell is None or cell != cell or not str(cell).strip()  # NaN differs from itself


def cell_text(cell: object, column: str) -> str:
    """Its error continues a sentence that names the row."""
    text = "" if is_blank(cell) else str(cell).replace("\r\n", "\n").strip()
    if re.search(r"[\x00\ud800-\udfff]", text):
        raise UserError(f"has broken characters in {column!r}")
    return text
