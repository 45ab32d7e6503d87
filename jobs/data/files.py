"""Problem files, by their extension."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

from jobs.data.columns import header_score, spelling
from jobs.data.sheets import read_delimited, read_workbook
from jobs.data.spec import DataSpec
from jobs.data.table import Table, numbered
from solver.errors import UserError, first_line

MAX_FILE_BYTES = 2**30

_NEXT_VALUE = re.compile(r"\S")


def read_file(spec: DataSpec, path: Path) -> Table:
    try:
        size = path.stat().st_size
        if (reader := READERS.get(path.suffix.lower())) is None:
            raise UserError(f"{path} must end in one of {', '.join(READERS)}")
        if size > MAX_FILE_BYTES:
            raise UserError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**30} GiB")
        return reader(spec, path)
    except UserError:
        raise
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except (
        OSError,
        ValueError,
        RecursionError,
        BadZipFile,
        KeyError,
        csv.Error,
        ParseError,
    ) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise UserError(f"cannot read {path}: {cause}") from None


def _read_json(spec: DataSpec, path: Path) -> Table:
    """One object a line, an array of objects, or an object with one such array."""
    values = list(_json_values(path))
    if len(values) == 1:
        values = _unwrapped(values[0], spec, path)
    names: dict[str, str] = {}
    rows = []
    for place, value in values:
        if not isinstance(value, dict):
            raise UserError(f"{place} of {path} is not a JSON object")
        # A key is the same column however each row spells it, unless one row has both spellings.
        row = {names.setdefault(spelling(key), key): cell for key, cell in value.items()}
        rows.append((place, row if len(row) == len(value) else value))
    return Table(list({name: None for _, row in rows for name in row}), rows)


def _json_values(path: Path) -> Iterator[tuple[str, Any]]:
    text = path.read_text(encoding="utf-8-sig")
    decoder = json.JSONDecoder()
    start = end = 0
    line = 1
    while gap := _NEXT_VALUE.search(text, end):
        line += text.count("\n", start, gap.start())
        start = gap.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise UserError(f"line {error.lineno} of {path} is not JSON: {error.msg}") from None
        yield f"line {line}", value


def _unwrapped(only: tuple[str, Any], spec: DataSpec, path: Path) -> list[tuple[str, Any]]:
    value = only[1]
    texts = [k for k, v in value.items() if isinstance(v, str)] if isinstance(value, dict) else []
    if isinstance(value, dict) and not header_score(texts, spec):  # else it is the one problem
        arrays = [k for k, v in value.items() if v and isinstance(v, list) and type(v[0]) is dict]
        if len(arrays) > 1:
            raise UserError(f"{path} holds several lists ({', '.join(arrays)}); keep one")
        value = value[arrays[0]] if arrays else value
    return list(numbered(value)) if isinstance(value, list) else [only]


def _read_parquet(spec: DataSpec, path: Path) -> Table:
    import pyarrow.parquet as pq

    file = pq.ParquetFile(path)
    rows = (row for batch in file.iter_batches(1024) for row in batch.to_pylist())
    return Table(file.schema_arrow.names, list(numbered(rows)))


READERS: dict[str, Callable[[DataSpec, Path], Table]] = {
    ".jsonl": _read_json,
    ".ndjson": _read_json,
    ".json": _read_json,
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".parquet": _read_parquet,
    ".xlsx": read_workbook,
}
