"""Compare a request with what a run already holds: what is left to do, and what must be refused."""

import platform
from collections import defaultdict
from hashlib import sha256
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from cluster.backlog import Problem, Task
from cluster.folder import without_secrets
from cluster.store import Key, RunStore
from jobs.config import Arm, Config
from jobs.identity import Identity, differences
from solver.errors import UserError
from solver.specs import Experiment

_PACKAGES = ("dual-track-cot", "torch", "transformers", "peft", "bitsandbytes", "ray")


class StoredRun:
    def __init__(self, store: RunStore, dataset: list[Problem]) -> None:
        """Refuses a run whose stored problems are not those of `dataset`."""
        self._store = store
        self._dataset = dataset
        self._manifest = store.manifest() or {"experiments": {}}
        if not self._manifest["experiments"] and store.parts():
            raise UserError(f"{store.folder.location} has a results folder but no run.json")
        # By experiment and problem: whether it was right, or None if it had no gold.
        self.finished: defaultdict[str, dict[str, bool | None]] = defaultdict(dict)
        self.failed: set[Key] = set()
        self._read_rows()
        self._with_rows = {*self.finished, *(name for name, _ in self.failed)}

    def check(self, experiments: list[Experiment], identities: dict[str, Identity]) -> None:
        for experiment in experiments:
            if experiment.name in self._with_rows:
                stored = self._manifest["experiments"][experiment.name]
                if changes := differences(experiment, stored, identities[experiment.name]):
                    raise UserError(
                        f"{self._store.folder.location} already holds {experiment.name!r} with "
                        f"other inputs: {'; '.join(changes)}. Use another --out or name"
                    )

    def tasks(self, problems: list[Problem], experiments: list[Experiment]) -> list[Task]:
        pending = (
            Task(problem, tuple(e for e in experiments if problem.id not in self.finished[e.name]))
            for problem in problems
        )
        return [task for task in pending if task.experiments]

    def record(self, config: Config, identities: dict[str, Identity]) -> None:
        """Write run.json. What an experiment with rows was run with is never rewritten."""
        fresh = {name: each for name, each in identities.items() if name not in self._with_rows}
        run = config.run.model_dump() | {"out": without_secrets(config.run.out or "")}
        problems = ascii([(each.id, each.question, each.gold) for each in self._dataset])
        self._manifest |= {
            "config": run | {"experiments": [_shareable(arm) for arm in config.arms]},
            "data": {
                "problems": len(self._dataset),
                "sha256": sha256(problems.encode()).hexdigest(),
            },
            "experiments": self._manifest["experiments"] | fresh,
            "versions": _versions(),
        }
        self._store.write_manifest(self._manifest)

    def _read_rows(self) -> None:
        by_id = {problem.id: problem for problem in self._dataset}
        columns = ["experiment", "problem_id", "question", "gold", "correct", "error"]
        for batch in self._store.scan("results", columns):
            rows = zip(*(column.to_pylist() for column in batch.columns), strict=True)
            for name, problem_id, question, gold, correct, error in rows:
                problem = by_id.get(problem_id)
                if problem is None or (problem.question, problem.gold) != (question, gold):
                    raise self._other_data(problem_id, problem, question)
                if error is None:
                    self.finished[name][problem.id] = correct
                else:
                    self.failed.add((name, problem.id))

    def _other_data(self, problem_id: str, problem: Problem | None, question: str) -> UserError:
        change = "is missing"
        if problem:
            change = f"has another {'gold' if problem.question == question else 'question'}"
        return UserError(
            f"{self._store.folder.location} was run on other data: problem {problem_id} {change} "
            "now. Use another --out"
        )


def stored_models(store: RunStore) -> dict[str, str]:
    experiments: dict[str, Any] = (store.manifest() or {}).get("experiments", {})
    return {name: identity["decomposer model"] for name, identity in experiments.items()}


def _versions() -> dict[str, str | None]:
    versions: dict[str, str | None] = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = version(package)
        except PackageNotFoundError:
            versions[package] = None
    return versions


def _shareable(arm: Arm) -> dict[str, Any]:
    located = {
        key: getattr(arm, key) for key in ("decomposer_adapter", "evaluator_adapter", "probe")
    }
    return arm.model_dump() | {key: at and without_secrets(at) for key, at in located.items()}
