"""Several runs as one table, in which a method or a problem is the same thing throughout."""

import json
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import pandas as pd

from jobs.report import scores
from jobs.results import Location, open_run, to_frame
from solver.errors import UserError
from solver.grading import GRADER_VERSION

_RESULTS = [
    *scores.COLUMNS,
    *("question", "gold", "answer", "answer_source", "output", "grader_version"),
    "cache_hits",
]
_CALLS = [
    *("experiment", "problem_id", "call", "role", "step", "attempt", "text", "generated_tokens"),
    *("score", "expected_score", "feedback", "outcome"),
]


class _Source(NamedTuple):
    run: int
    experiment: str
    method: str


class Runs:
    def __init__(self, locations: Sequence[Location]) -> None:
        stores = {store.folder.location: store for store in map(open_run, locations)}
        self.stores = list(stores.values())
        self.names = _short_names(list(stores))
        self.notes: list[str] = []
        frames = [to_frame(store.read("results", _RESULTS)) for store in self.stores]
        # Read after the rows, so that it has every experiment among them.
        self.manifests: list[dict[str, Any]] = [store.manifest() or {} for store in self.stores]
        rows = pd.concat([f.assign(run=run) for run, f in enumerate(frames)], ignore_index=True)
        if rows.empty:
            raise UserError(f"{', '.join(stores)} holds no results yet")
        rows["problem"] = _number_problems(rows)
        self.rows = self._without_repeats(self._pooled(rows))
        self._note_doubts()

    def calls(self) -> pd.DataFrame:
        """The calls behind `rows`, in order. Their `row` is its index."""
        calls = pd.concat(map(self._calls_of, range(len(self.stores))), ignore_index=True)
        return calls.sort_values(["row", "call"], ignore_index=True)

    def _calls_of(self, run: int) -> pd.DataFrame:
        keys = ["experiment", "problem_id"]
        rows = self.rows.loc[self.rows["run"] == run, keys].reset_index(names="row")
        calls = to_frame(self.stores[run].read("calls", _CALLS))
        return calls.merge(rows, on=keys).drop(columns=keys)

    def _pooled(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Experiments pool if they differ in nothing but the seed and the slice of one data set."""
        present = rows[list(_Source._fields)].drop_duplicates().itertuples(index=False)
        places = [{name: at for at, name in enumerate(m["experiments"])} for m in self.manifests]
        sources = sorted(map(_Source._make, present))
        sources.sort(key=lambda each: (each.run, places[each.run].get(each.experiment, 0)))
        pools: defaultdict[str, list[_Source]] = defaultdict(list)
        for source in sources:
            manifest = self.manifests[source.run]
            identity = manifest["experiments"].get(source.experiment, {}) | {"seed": None}
            key = json.dumps([source.method, identity, manifest.get("data")], sort_keys=True)
            pools[key].append(source)
        names = self._pool_names([sources[0] for sources in pools.values()])
        members = pd.DataFrame(
            [
                (source.run, source.experiment, name, place)
                for place, (name, sources) in enumerate(zip(names, pools.values(), strict=True))
                for source in sources
            ],
            columns=["run", "experiment", "method", "place"],
        )
        rows = rows.drop(columns="method").merge(members, on=["run", "experiment"])
        return rows.sort_values(["place", "seed", "problem"], kind="stable").drop(columns="place")

    def _pool_names(self, firsts: list[_Source]) -> list[str]:
        anywhere = Counter(source.method for source in firsts)
        in_run = Counter((source.run, source.method) for source in firsts)
        if shared := [method for method, count in anywhere.items() if count > 1]:
            self.notes.append(
                f"Kept apart, since their settings, models or data differ: {', '.join(shared)}."
            )
        return [
            (f"{self.names[run]}/" if anywhere[method] > in_run[run, method] else "")
            + (experiment if in_run[run, method] > 1 else method)
            for run, experiment, method in firsts
        ]

    def _without_repeats(self, rows: pd.DataFrame) -> pd.DataFrame:
        errors_last = rows.sort_values("error", key=pd.notna, kind="stable")
        repeats = errors_last.index[errors_last.duplicated(["method", "seed", "problem"])]
        if len(repeats):
            self.notes.append(f"{len(repeats):,} rows repeat those of another run, and count once.")
        return rows.drop(repeats).reset_index(drop=True)

    def _note_doubts(self) -> None:
        for name, store in zip(self.names, self.stores, strict=True):
            if store.folder.names("claims"):
                self.notes.append(
                    f"{name} is still running, or was killed. Quick problems finish first, "
                    "so early figures may flatter."
                )
        if len(failed := self.rows.loc[self.rows["error"].notna(), "method"].value_counts()):
            named = ", ".join(f"{count:,} of {method}" for method, count in failed.items())
            self.notes.append(
                f"Failed rows count as wrong, at the tokens they had used ({named}). "
                "Rerun the evaluation to retry them before trusting these figures."
            )
        counts = self.rows.groupby("method")["problem"].nunique()
        if counts.min() < self.rows["problem"].nunique():
            self.notes.append(
                "The methods did not all see the same problems: "
                "trust the paired differences over the accuracies."
            )
        if (self.rows["grader_version"] < GRADER_VERSION).any():
            self.notes.append("Some rows have an older grader's verdict; run dualtrack regrade.")


def _short_names(locations: list[str]) -> list[str]:
    names = [PurePosixPath(location).name or location for location in locations]
    return names if len(set(names)) == len(names) else locations


def _number_problems(rows: pd.DataFrame) -> "pd.Series[int]":
    """By question and gold, since ids mean nothing across data sets. In the order of the ids."""
    keys = ["run", "problem_id"]
    problems = rows[[*keys, "question", "gold"]].drop_duplicates(keys)
    problems["length"] = problems["problem_id"].str.len()
    problems = problems.sort_values(["run", "length", "problem_id"])
    problems["question"] = [" ".join(text.split()) for text in problems["question"]]
    # A data set that asks a question twice has two problems, which only their ids tell apart.
    same = ["question", "gold"]
    problems["twin"] = problems.duplicated(["run", *same])
    has_twin = problems.groupby(same, dropna=False)["twin"].transform("any")
    problems["twin"] = problems["problem_id"].where(has_twin, "")
    problems["problem"] = problems.groupby([*same, "twin"], sort=False, dropna=False).ngroup()
    return rows[keys].merge(problems[[*keys, "problem"]], on=keys, how="left")["problem"]
