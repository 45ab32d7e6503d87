"""What the page's transcript browser reads.

A small index serves the filters. The text is in compressed blocks, each unpacked when first needed,
so that the page opens quickly however large the run is.
"""

import gzip
import json
from base64 import b64encode
from collections.abc import Iterator
from typing import Any

import pandas as pd
import pyarrow as pa

from jobs.report.effort import uses
from jobs.report.scores import Scoreboard

BLOCK_ROWS = 250

_RESULT = [
    "answer",
    "answer_source",
    "stop_reason",
    "error",
    "generated_tokens",
    "prompt_tokens",
    "output",
]
_CALL = [
    "role",
    "step",
    "attempt",
    "text",
    "generated_tokens",
    "score",
    "expected_score",
    "feedback",
    "outcome",
    "use",
]


def index(rows: pd.DataFrame, calls: pd.DataFrame, board: Scoreboard) -> str:
    """`rows` are ordered by method and seed. Each has a number whose bits are its flags."""
    flags: dict[str, Any] = {
        "right": rows["correct"].fillna(False),
        "wrong": ~rows["correct"].fillna(True),
        "forced": rows.index.isin(calls["row"][calls["outcome"] == "forced_accept"]),
        "retried": rows.index.isin(calls["row"][calls["attempt"] > 0]),
        "cache": rows["cache_hits"] > 0,
        "budget": rows["stop_reason"] == "budget",
        "error": rows["error"].notna(),
    }
    bits = {name: 1 << place for place, name in enumerate(flags)}
    marked = rows[["method", "seed", "problem"]].assign(
        flags=sum(flag.astype(int) * bits[name] for name, flag in flags.items())
    )
    seeds = rows.groupby("method")["seed"].nunique().to_dict()
    experiments = [
        {
            "name": f"{method}, seed {seed}" if seeds[method] > 1 else method,
            "method": method,
            "firstRow": int(own.index[0]),
            **_columns(own[["problem", "flags"]]),
        }
        for (method, seed), own in marked.groupby(["method", "seed"], sort=False)
    ]
    problems = rows.drop_duplicates("problem").sort_values("problem")
    last = board.comparisons[-1] if board.comparisons else None
    return _packed(
        {
            "shownFirst": [last.name, last.baseline] if last else [board.baseline.name],
            "bits": bits,
            "blockRows": BLOCK_ROWS,
            "experiments": experiments,
            "problems": _columns(problems[["problem_id", "question", "gold"]]),
        }
    )


def blocks(rows: pd.DataFrame, calls: pd.DataFrame) -> Iterator[str]:
    calls = calls.assign(use=uses(calls))
    starts = calls["row"].searchsorted(range(len(rows) + 1))
    for first in range(0, len(rows), BLOCK_ROWS):
        bounds = starts[first : first + BLOCK_ROWS + 1]
        yield _packed(
            {
                "results": _columns(rows.iloc[first : first + BLOCK_ROWS][_RESULT]),
                "calls": _columns(calls.iloc[bounds[0] : bounds[-1]][_CALL]),
                "starts": (bounds - bounds[0]).tolist(),
            }
        )


def _columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """Through Arrow, which turns NaN into null."""
    return {name: pa.array(frame[name], from_pandas=True).to_pylist() for name in frame.columns}


def _packed(value: object) -> str:
    """Base64 has no character that means anything in HTML."""
    text = json.dumps(value, separators=(",", ":"))
    return b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()
