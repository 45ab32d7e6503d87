"""An Evaluator's scores against the labels."""

from collections.abc import Sequence
from statistics import harmonic_mean
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from jobs.judge.cases import Case

RESAMPLES = 1000

Scores = Sequence[Sequence[float]]  # for each case, of its judged steps


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


class Verdicts(NamedTuple):
    """Shares. Each is None where the data has no case of the kind."""

    wrong_steps_passed: float | None
    right_steps_refused: float | None
    first_errors_found: float | None
    right_solutions_passed: float | None

    @property
    def f1(self) -> float | None:
        """ProcessBench's."""
        found, passed = self.first_errors_found, self.right_solutions_passed
        return None if found is None or passed is None else harmonic_mean([found, passed])


def verdicts(cases: Sequence[Case], scores: Scores, threshold: float) -> Verdicts:
    refused = [[score < threshold for score in each] for each in scores]
    exact = [
        refusals == _wrong(case, refusals) for case, refusals in zip(cases, refused, strict=True)
    ]
    right, accepted = _right(cases, scores), np.concatenate(scores) >= threshold
    flawed = np.array([case.ends_wrong for case in cases])
    groups = accepted[~right], ~accepted[right], np.array(exact)[flawed], np.array(exact)[~flawed]
    return Verdicts(*(float(group.mean()) if len(group) else None for group in groups))


def auc(cases: Sequence[Case], scores: Scores, minus: Scores | None = None) -> Estimate | None:
    """Of steps, or its gain over `minus`. The 95% interval resamples whole problems."""
    right = _right(cases, scores)
    if right.all() or not right.any():
        return None
    ranks = [
        np.unique(np.concatenate(each), return_inverse=True)[1] for each in (scores, minus) if each
    ]

    def measure(weights: NDArray[np.int64]) -> float:
        value, *base = (_weighted_auc(each, right, weights) for each in ranks)
        return value - sum(base)

    numbers: dict[str, int] = {}
    of_case = [numbers.setdefault(case.question, len(numbers)) for case in cases]
    problem = np.repeat(of_case, [len(each) for each in scores])
    value = measure(np.ones_like(problem))
    if (count := len(numbers)) == 1:  # one problem says nothing about the next
        return Estimate(value, 0 if minus is None else -1, 1)
    rng = np.random.default_rng(0)
    draws = (rng.multinomial(count, np.full(count, 1 / count))[problem] for _ in range(RESAMPLES))
    values = [measure(each) for each in draws if each[right].any() and each[~right].any()]
    return Estimate(value, *map(float, np.quantile(values, [0.025, 0.975])))


def best_threshold(cases: Sequence[Case], scores: Scores) -> float:
    """It maximises the harmonic mean of right steps passed and wrong steps refused."""
    right, flat = _right(cases, scores), np.concatenate(scores)
    wrong_passed, right_passed, thresholds = roc_curve(right, flat, drop_intermediate=False)
    means = list(map(harmonic_mean, np.c_[right_passed, 1 - wrong_passed].tolist()))
    return float(thresholds[1 + np.argmax(means[1:])])  # the first is infinite


def _weighted_auc(
    ranks: NDArray[np.intp], right: NDArray[np.bool_], weights: NDArray[np.int64]
) -> float:
    """scikit-learn's would sort the scores again for every resample."""
    good, bad = np.bincount(ranks, weights * right), np.bincount(ranks, weights * ~right)
    return float(good @ (bad.cumsum() - bad / 2) / (good.sum() * bad.sum()))


def _wrong(case: Case, judged: Sequence[object]) -> list[bool]:
    return [False] * (len(judged) - 1) + [case.ends_wrong]


def _right(cases: Sequence[Case], scores: Scores) -> NDArray[np.bool_]:
    return ~np.concatenate([_wrong(*pair) for pair in zip(cases, scores, strict=True)])
