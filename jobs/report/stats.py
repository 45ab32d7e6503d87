"""Intervals and tests. The unit is the problem: its score is the share of seeds that got it right.

With one seed these are the textbook methods for proportions.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import bdtr, ndtri

ALPHA = 0.05

_Z = float(ndtri(1 - ALPHA / 2))
_WEIGHTS = 60  # differences are rounded to sixtieths, which is exact up to six seeds


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(scores: ArrayLike) -> Estimate:
    """Seeds of a problem are not independent, so they never add to the sample's size."""
    count, share = np.size(scores), float(np.asarray(scores, float).mean())
    centre = share + _Z**2 / (2 * count)
    reach = _Z * (share * (1 - share) / count + _Z**2 / (4 * count**2)) ** 0.5
    scale = 1 + _Z**2 / count
    low, high = (centre - reach) / scale, (centre + reach) / scale
    return Estimate(share, max(0, min(low, share)), min(1, max(high, share)))


def paired_difference(differences: NDArray[np.float64]) -> Estimate:
    """Bonett and Price's interval: Wald's, after adding one fixed and one broken problem."""
    padded = np.append(differences, [1, -1])
    centre, reach = padded.mean(), _Z * padded.std() / len(padded) ** 0.5
    return Estimate(differences.mean(), max(-1, centre - reach), min(1, centre + reach))


def mcnemar(differences: NDArray[np.float64]) -> float:
    """The exact two-sided p-value, when each problem's difference could have had either sign.

    Differences count by their size. Signs alone would tell one seed from five of the same method.
    """
    steps = np.rint(differences * _WEIGHTS).astype(np.int64)
    steps = steps[steps != 0]
    if not len(steps):
        return 1.0
    steps //= np.gcd.reduce(steps)
    total = int(np.abs(steps).sum())
    lesser = int(min(steps[steps > 0].sum(), -steps[steps < 0].sum()))
    if total == len(steps):
        return min(1.0, 2 * float(bdtr(lesser, total, 0.5)))
    # The distribution of the weight on one side, from its Fourier transform.
    turns = np.exp(-2j * np.pi * np.fft.rfftfreq(total + 1))
    transform = np.ones_like(turns)
    for size, count in zip(*np.unique(np.abs(steps), return_counts=True), strict=True):
        transform *= ((1 + turns**size) / 2) ** count
    return float(np.clip(2 * np.fft.irfft(transform, total + 1)[: lesser + 1].sum(), 0, 1))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """P-values corrected for their number."""
    raw = np.asarray(p_values, float)
    order = raw.argsort()
    corrected = np.empty_like(raw)
    corrected[order] = np.maximum.accumulate(raw[order] * np.arange(len(raw), 0, -1))
    return corrected.clip(max=1)
