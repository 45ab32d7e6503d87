"""Stored runs as DataFrames."""

import os
from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from cluster.schema import CALLS, RESULTS
from cluster.store import RunStore
from solver.errors import UserError, unknown

Location = str | os.PathLike[str]


def load_results(
    *runs: Location | Iterable[Location], columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """One row per run, experiment and problem."""
    return _load("results", runs, columns)


def load_calls(
    *runs: Location | Iterable[Location], columns: Sequence[str] | None = None
) -> pd.DataFrame:
    """One row per model call of the committed results."""
    return _load("calls", runs, columns)


def open_run(location: Location) -> RunStore:
    store = RunStore(location)
    if store.manifest() is None:
        raise UserError(f"{store.folder.location} is not a run: it has no run.json")
    return store


def to_frame(rows: pa.Table) -> pd.DataFrame:
    """`budget` and `correct` may be missing, and must not turn into floats or objects."""
    frame: pd.DataFrame = rows.to_pandas()
    nullable = {"budget": "Int64", "correct": "boolean"}
    return frame.astype({name: kind for name, kind in nullable.items() if name in frame})


def _load(
    table: str, runs: Sequence[Location | Iterable[Location]], columns: Sequence[str] | None
) -> pd.DataFrame:
    locations = [
        each for run in runs for each in ([run] if isinstance(run, str | os.PathLike) else run)
    ]
    if not locations:
        raise UserError("name at least one run")
    known = (RESULTS if table == "results" else CALLS).names
    stored = None if columns is None else [name for name in columns if name != "run"]
    for name in stored or ():
        if name not in known:
            raise unknown("column", name, known)
    frames = []
    for store in map(open_run, locations):
        frame = to_frame(store.read(table, stored))
        frame.insert(0, "run", store.folder.location)
        frames.append(frame)
    return pd.concat(frames, ignore_index=True)
