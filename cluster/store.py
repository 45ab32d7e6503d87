"""A run's files. A part of `calls` is written first; the `results` part of its name commits it."""

import json
import os
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

from cluster.folder import Folder
from cluster.rows import Record
from cluster.schema import CALLS, FORMAT_VERSION, RESULTS
from solver.errors import UserError

Key = tuple[str, str]  # experiment, problem_id

_SCHEMAS = {"results": RESULTS, "calls": CALLS}
# Rows with an error have parts of their own, the only ones that a rerun has to rewrite.
_ERROR_PART = "-errors.parquet"


class RunStore:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        self.folder = Folder(location)

    def manifest(self) -> dict[str, Any] | None:
        if (text := self.folder.read("run.json")) is None:
            return None
        try:
            manifest: dict[str, Any] = json.loads(text)
            version = manifest["format_version"]
        except (ValueError, LookupError, TypeError):
            raise UserError(f"{self.folder.location}/run.json is not a run's manifest") from None
        if version > FORMAT_VERSION:
            raise UserError(
                f"{self.folder.location} has format {version}; upgrade dual-track-cot to open it"
            )
        return manifest

    def write_manifest(self, manifest: dict[str, Any]) -> None:
        text = json.dumps({"format_version": FORMAT_VERSION} | manifest, indent=2, default=str)
        self.folder.write("run.json", text.encode())
        if not self.parts():  # pandas cannot read a missing or empty folder
            self._write_part("part-0.parquet", [])

    def parts(self) -> list[str]:
        return [name for name in self.folder.names("results") if name.endswith(".parquet")]

    def read(self, table: str, columns: Sequence[str] | None = None, where: Any = None) -> pa.Table:
        """Committed rows of `results` or `calls`. `where` is a pyarrow expression."""
        with self.folder.errors("read"):
            return self._dataset(table, self.parts()).to_table(columns, where)

    def scan(self, table: str, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self.folder.errors("read"):
            yield from self._dataset(table, self.parts()).to_batches(columns)

    def commit(self, records: Sequence[Record]) -> None:
        stem = f"part-{time.time_ns()}-{uuid.uuid4().hex[:6]}"
        for suffix, failed in ((".parquet", False), (_ERROR_PART, True)):
            if part := [each for each in records if (each.result["error"] is not None) == failed]:
                self._write_part(stem + suffix, part)

    def clear_for_resume(self, retried: Collection[Key]) -> None:
        """Drop the error rows about to be retried, and calls that were never committed.

        Files are only replaced, never deleted, so a reader's listing stays valid. A crash at any
        point leaves something that the next call finishes.
        """
        parts = self.parts()
        for name in set(self.folder.names("calls")) - set(parts):
            if name.startswith("part-"):
                self._write_part(name, [])
        for name in parts:
            if name.endswith(_ERROR_PART):
                kept = set(_keys(self.read_part("results", name))) - set(retried)
                for table in ("results", "calls"):
                    rows = self.read_part(table, name)
                    keep = [key in kept for key in _keys(rows)]
                    if not all(keep):
                        self.replace_part(table, name, rows.filter(keep))

    def read_part(self, table: str, name: str) -> pa.Table:
        with self.folder.errors("read"):
            return self._dataset(table, [name]).to_table()

    def replace_part(self, table: str, name: str, rows: pa.Table) -> None:
        buffer = pa.BufferOutputStream()
        pq.write_table(rows, buffer, compression="zstd")
        self.folder.write(f"{table}/{name}", buffer.getvalue())

    def _write_part(self, name: str, records: Sequence[Record]) -> None:
        calls = [call for record in records for call in record.calls]
        self.replace_part("calls", name, pa.Table.from_pylist(calls, CALLS))
        results = [record.result for record in records]
        self.replace_part("results", name, pa.Table.from_pylist(results, RESULTS))

    def _dataset(self, table: str, parts: list[str]) -> ds.Dataset:
        paths = [self.folder.path(f"{table}/{name}") for name in parts]
        return ds.FileSystemDataset.from_paths(
            paths, _SCHEMAS[table], ds.ParquetFileFormat(), self.folder.filesystem
        )


def _keys(rows: pa.Table) -> list[Key]:
    return list(zip(rows["experiment"].to_pylist(), rows["problem_id"].to_pylist(), strict=True))
