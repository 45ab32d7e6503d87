"""Files of examples: CSV or Parquet, on disk or at a URI."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from pyarrow.fs import FileType

from cluster.folder import Folder, joined, parent_and_name, read_bytes, without_secrets
from jobs.data.columns import spelling
from jobs.data.files import read_file
from jobs.data.spec import DataSpec
from jobs.data.table import Table, cell_text, is_blank
from jobs.evaluation import check_out
from solver.errors import UserError

T = TypeVar("T")

_WRITERS = {".csv": pyarrow.csv.CSVWriter, ".parquet": pyarrow.parquet.ParquetWriter}
_BATCH_ROWS = 10_000
# A spreadsheet would run such a cell, unless an apostrophe leads it.
_FORMULA = re.compile(r"'*[=+\-@]")


class OutputFile:
    """Building one checks the place, before any work is done."""

    def __init__(self, location: str, overwrite: bool, suffixes: Sequence[str]) -> None:
        check_out(location)
        self.location = without_secrets(location)
        self._parent, self._name = parent_and_name(location)
        self._folder = Folder(self._parent)
        self._suffix = PurePosixPath(self._name).suffix.lower()
        if self._suffix not in suffixes:
            raise UserError(f"--out {self.location} must end in {' or '.join(suffixes)}")
        with self._folder.errors("open"):
            found = self._folder.filesystem.get_file_info(self._folder.path(self._name))
        if not overwrite and found.type != FileType.NotFound:
            raise UserError(f"{self.location} exists; choose another --out, or pass --overwrite")

    def sibling(self, suffix: str) -> str:
        return joined(self._parent, PurePosixPath(self._name).stem + suffix)

    def write_bytes(self, content: "bytes | pa.Buffer") -> None:
        self._folder.write(self._name, content)


class ExampleFile(OutputFile):
    def __init__(self, location: str, overwrite: bool) -> None:
        super().__init__(location, overwrite, list(_WRITERS))

    def write(self, schema: pa.Schema, rows: Iterable[Sequence[object]]) -> int:
        """The file appears whole or not at all. Returns the number of rows."""
        buffer, count, rest = pa.BufferOutputStream(), 0, iter(rows)
        if self._suffix == ".csv":
            rest = ([_guarded(cell) for cell in row] for row in rest)
        with _WRITERS[self._suffix](buffer, schema) as writer:
            while batch := list(islice(rest, _BATCH_ROWS)):
                writer.write_table(pa.table(list(zip(*batch, strict=True)), schema=schema))
                count += len(batch)
        self.write_bytes(buffer.getvalue())
        return count


class Row:
    """A row's cells, however the file spells its column names."""

    def __init__(self, cells: Mapping[str, object], from_csv: bool = False) -> None:
        self._from_csv = from_csv
        self._cells = {spelling(name): cell for name, cell in cells.items()}

    def cell(self, column: str) -> Any:
        cell = self._cells.get(spelling(column))
        return None if is_blank(cell) else cell

    def optional(self, column: str) -> str:
        text = cell_text(self.cell(column), column)
        return text.removeprefix("'") if self._from_csv and _FORMULA.match(text) else text

    def text(self, column: str) -> str:
        if not (text := self.optional(column)):
            raise UserError(f"has no {column!r}")
        return text

    def number(self, column: str, low: int, high: int) -> int:
        text = self.text(column).removesuffix(".0")
        if not (re.fullmatch(r"-?[0-9]{1,9}", text) and low <= int(text) <= high):
            raise UserError(
                f"has {column!r} {text[:20]!r}, not a whole number from {low} to {high}"
            )
        return int(text)


def open_table(location: str, first_column: str) -> Table:
    spec = DataSpec(data=without_secrets(location), question_column=[first_column])
    if "://" not in location:
        return read_file(spec, Path(location).expanduser())
    (_, name), content = parent_and_name(location), read_bytes(location)
    with TemporaryDirectory() as scratch:
        Path(scratch, name).write_bytes(content)
        return read_file(spec, Path(scratch, name))


def has_columns(table: Table, columns: Iterable[str]) -> bool:
    return set(map(spelling, columns)) <= set(map(spelling, table.columns))


def parse_rows(
    table: Table, location: str, columns: Sequence[str], parse: Callable[[Row], T]
) -> list[T]:
    """`parse` raises a UserError that reads on from "row 7 of file.csv"."""
    name = without_secrets(location)
    if table.columns and not has_columns(table, columns):
        raise UserError(
            f"{name} needs the columns {', '.join(columns)}, "
            f"and has {', '.join(table.columns)[:300]}"
        )
    parsed, from_csv = [], name.lower().endswith(".csv")
    for place, cells in table.rows:
        try:
            if not all(map(is_blank, cells.values())):
                parsed.append(parse(Row(cells, from_csv)))
        except UserError as fault:
            raise UserError(f"{place} of {name} {fault}") from None
    if not parsed:
        raise UserError(f"{name} holds no examples")
    return parsed


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
