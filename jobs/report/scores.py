"""What each method scored and cost, and how it compares with a baseline."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from jobs.report import stats
from jobs.report.stats import Estimate
from solver.errors import unknown

COLUMNS = [
    *("experiment", "method", "strategy", "model", "budget", "seed", "problem_id", "correct"),
    *("stop_reason", "error", "generated_tokens", "prompt_tokens"),
]


@dataclass(frozen=True, eq=False)
class Method:
    """An experiment with its seeds pooled. Every problem weighs the same in every figure."""

    name: str
    rows: pd.DataFrame

    @cached_property
    def by_problem(self) -> pd.DataFrame:
        values = self.rows[["correct", "generated_tokens", "prompt_tokens"]].astype(float)
        return values.groupby(self.rows["problem"]).mean()

    @cached_property
    def scores(self) -> "pd.Series[float]":
        return self.by_problem["correct"].dropna()

    @cached_property
    def accuracy(self) -> Estimate | None:
        return stats.wilson(self.scores) if len(self.scores) else None

    @cached_property
    def weights(self) -> "pd.Series[float]":
        """Of the rows; they sum to 1."""
        seeds = self.rows.groupby("problem")["problem"].transform("size")
        return 1 / seeds / len(self.by_problem)

    @property
    def generated(self) -> float:
        return float(self.by_problem["generated_tokens"].mean())

    @property
    def prompt(self) -> float:
        return float(self.by_problem["prompt_tokens"].mean())

    @property
    def per_correct(self) -> float | None:
        """All tokens generated on graded problems, over the right answers."""
        spent = self.by_problem["generated_tokens"][self.scores.index].sum()
        return float(spent / self.scores.sum()) if self.scores.any() else None

    @cached_property
    def stops(self) -> dict[str, float]:
        shares = self.weights.groupby(self.rows["stop_reason"]).sum()
        return {str(reason): share for reason, share in shares.items()}

    @property
    def budget(self) -> int | None:
        budget = self.rows["budget"].iloc[0]
        return None if pd.isna(budget) else int(budget)

    @property
    def budget_bound(self) -> float | None:
        return None if self.budget is None else self.stops.get("budget", 0.0)

    @property
    def allowance(self) -> float:
        return self.budget or float("inf")

    @property
    def model(self) -> str:
        return str(self.rows["model"].iloc[0])

    @property
    def family(self) -> str:
        """The name that it shares with the same method at other budgets."""
        return "".join(self.name.rsplit(f"-b{self.budget}", 1))

    @property
    def seeds(self) -> int:
        return self.rows["seed"].nunique()

    @property
    def errors(self) -> int:
        return int(self.rows["error"].count())


@dataclass(frozen=True)
class Comparison:
    name: str
    baseline: str
    problems: int
    difference: Estimate
    fixed: int
    broken: int
    p: float
    corrected_p: float

    @property
    def verdict(self) -> str:
        if self.corrected_p >= stats.ALPHA:
            return "noise"
        return "better" if self.difference.value > 0 else "worse"


class Scoreboard:
    def __init__(self, rows: pd.DataFrame, baseline: str | None = None) -> None:
        """`rows` has `COLUMNS`, and a `problem` that is equal only for the same question."""
        groups = rows.groupby("method", sort=False)
        self.methods = [Method(str(name), group) for name, group in groups]
        candidates = [self._find(baseline)] if baseline else self._plainest()
        self.baseline = max(candidates, key=lambda method: method.allowance)
        rivals = {m: _nearest(m, candidates) for m in self.methods if m not in candidates}
        self._baselines = {each: each for each in (self.baseline, *rivals.values())} | rivals
        pairs = ((method, self.baseline_of(method)) for method in self.methods)
        found = [each for m, base in pairs if m is not base and (each := _compare(m, base))]
        corrected = stats.holm([comparison.p for comparison in found])
        self.comparisons = [
            replace(each, corrected_p=p) for each, p in zip(found, corrected.tolist(), strict=True)
        ]

    def baseline_of(self, method: Method) -> Method:
        return self._baselines.get(method, self.baseline)

    def _find(self, name: str) -> Method:
        methods = {method.name: method for method in self.methods}
        if name not in methods:
            raise unknown("baseline", name, methods)
        return methods[name]

    def _plainest(self) -> list[Method]:
        """Chain of thought, or else the first method at its budgets. Never chosen by score."""
        graded = [method for method in self.methods if method.accuracy] or self.methods
        plain = [method for method in graded if method.rows["strategy"].iloc[0] == "cot"]
        return plain or [method for method in graded if method.family == graded[0].family]


def _nearest(method: Method, candidates: list[Method]) -> Method:
    """The fairest opponent: on the same problems, with the same model, at the same budget."""

    def likeness(other: Method) -> tuple[float, ...]:
        overlaps = bool(other.scores.index.isin(method.scores.index).any())
        return overlaps, other.model == method.model, other.budget == method.budget, other.allowance

    return max(candidates, key=likeness)


def _compare(method: Method, baseline: Method) -> Comparison | None:
    differences = np.asarray((method.scores - baseline.scores).dropna(), np.float64)
    if not len(differences):
        return None
    fixed, broken = int((differences > 0).sum()), int((differences < 0).sum())
    estimate, p = stats.paired_difference(differences), stats.mcnemar(differences)
    return Comparison(method.name, baseline.name, len(differences), estimate, fixed, broken, p, p)
