"""CSV, TSV and xlsx: grids with a header somewhere near the top."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from jobs.data.columns import header_score, spelling
from jobs.data.spec import DataSpec
from jobs.data.table import Table, is_blank
from solver.errors import UserError, unknown

HEADER_ROWS = 20
_SEPARATORS = ",;\t|"

Grid = Iterable[tuple[int, Sequence[object]]]  # rows that are not blank, with their numbers


def read_delimited(spec: DataSpec, path: Path) -> Table:
    """The separator is the one that makes the best header."""
    text = path.read_text(encoding="utf-8-sig")

    def fit(separator: str) -> tuple[int, int]:
        top: list[tuple[int, Sequence[object]]] = []
        with suppress(UserError):  # quoting looks broken under the wrong separator
            top.extend(islice(_cells(text, separator, path), HEADER_ROWS))
        return _best_score(top, spec), len(top[0][1]) if top else 0

    separator = max("\t" + _SEPARATORS if path.suffix.lower() == ".tsv" else _SEPARATORS, key=fit)
    table = _below_header(list(_cells(text, separator, path)), spec, path)
    return table if separator == ";" else table._replace(notation="english")


def read_workbook(spec: DataSpec, path: Path) -> Table:
    """The one sheet that has a question column, or the one that --split names."""
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        sheets = {sheet.title: list(_sheet_cells(sheet)) for sheet in book.worksheets}
    if spec.split and spec.split not in sheets:
        raise unknown("sheet", spec.split, sheets)
    found = [name for name, grid in sheets.items() if _best_score(grid, spec)]
    if len(found) > 1 and not spec.split:
        raise UserError(f"{path} has problems on sheets {', '.join(found)}; choose with --split")
    return _below_header(sheets[spec.split or next(iter(found or sheets))], spec, path)


def _cells(text: str, separator: str, path: Path) -> Iterator[tuple[int, Sequence[object]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if not all(map(is_blank, cells)):
                yield number, cells
    except csv.Error as error:
        cause = "a cell that is too long" if "limit" in str(error) else "a quotation mark astray"
        raise UserError(f"row {number + 1} of {path} has {cause}: {error}") from None


def _sheet_cells(sheet: Any) -> Iterator[tuple[int, Sequence[object]]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    for number, row in enumerate(sheet.iter_rows(), 1):
        if not all(is_blank(cell.value) for cell in row):
            yield number, [_shown(cell) for cell in row]


def _shown(cell: Any) -> object:
    """A spreadsheet stores a typed 35% as 0.35, and its formulas' noise in the last digits."""
    if type(cell.value) not in (int, float):
        return cell.value
    if "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):  # a quoted sign scales nothing
        return f"{cell.value * 100:.15g}%"
    return float(f"{cell.value:.15g}") if isinstance(cell.value, float) else cell.value


def _best_score(grid: Grid, spec: DataSpec) -> int:
    return max((header_score(cells, spec) for _, cells in islice(grid, HEADER_ROWS)), default=0)


def _below_header(grid: list[tuple[int, Sequence[object]]], spec: DataSpec, path: Path) -> Table:
    if not grid:
        return Table([], [])
    scores = [header_score(cells, spec) for _, cells in grid[:HEADER_ROWS]]
    at = scores.index(max(scores))
    if scores[at] and scores[at + 1 : at + 2] == [scores[at]]:  # a title such as "Questions"
        at += 1
    header = ["" if is_blank(cell) else str(cell).strip() for cell in grid[at][1]]
    while path.suffix.lower() != ".xlsx" and not header[-1]:  # or a stray separator could hide
        header.pop()
    spelt = [spelling(name) for name in header]
    rows = []
    for number, cells in grid[at + 1 :]:
        if not all(map(is_blank, cells[len(header) :])):
            raise UserError(
                f"row {number} of {path} has more cells than the header; "
                "text that holds the separator needs quotation marks"
            )
        # Files that were joined repeat their header.
        if [spelling(str(cell or "")) for cell in cells[: len(header)]] != spelt:
            rows.append((f"row {number}", dict(zip(header, cells, strict=False))))
    return Table([name for name in header if name], rows, "local")
