from itertools import product

import numpy as np
import pytest
from scipy.stats import binomtest, norm, permutation_test, sem
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

from jobs.report import stats


def differences(fixed, broken, same):
    return np.repeat([1.0, -1.0, 0.0], [fixed, broken, same])


@pytest.mark.parametrize(("right", "count"), [(39, 50), (0, 20), (20, 20), (1, 1), (700, 1319)])
def test_wilson_matches_scipy_and_statsmodels(right, count):
    _, *interval = stats.wilson(np.arange(count) < right)
    assert interval == pytest.approx(proportion_confint(right, count, method="wilson"))
    assert interval == pytest.approx(list(binomtest(right, count).proportion_ci(method="wilson")))


@pytest.mark.parametrize(("fixed", "broken"), [(1, 7), (0, 0), (5, 5), (0, 6), (210, 95)])
def test_mcnemar_matches_statsmodels(fixed, broken):
    expected = mcnemar([[30, fixed], [broken, 9]], exact=True).pvalue
    assert stats.mcnemar(differences(fixed, broken, 39)) == pytest.approx(expected, rel=1e-9, abs=0)


def test_with_seeds_the_test_matches_scipys_exact_permutation_test():
    pooled = np.array([1, 2 / 3, 1 / 3, -1 / 3, 0, 1, 1 / 2, -1 / 6, 2 / 3, 1 / 5, 1])
    expected = permutation_test([pooled], np.mean, permutation_type="samples", n_resamples=np.inf)
    assert stats.mcnemar(pooled) == pytest.approx(expected.pvalue)


def test_the_paired_interval_is_walds_with_one_more_of_each():
    padded = differences(1 + 1, 7 + 1, 13)
    value, *interval = stats.paired_difference(differences(1, 7, 13))
    assert value == pytest.approx(-6 / 21)
    assert interval == pytest.approx(norm.interval(0.95, padded.mean(), sem(padded, ddof=0)))


def test_holm_matches_statsmodels():
    raw = [0.04, 0.001, 0.03, 0.5, 0.03, 0.9]
    assert stats.holm(raw) == pytest.approx(multipletests(raw, method="holm")[1])


def simulated(rng, problems, seeds, advantage=0.0):
    """The baseline's scores first. Problems differ in difficulty; many are nearly always solved."""
    chances = rng.beta(2, 0.6, problems)
    return [
        rng.binomial(count, np.minimum(1, chances + advantage * (index > 0))) / count
        for index, count in enumerate(seeds)
    ]


@pytest.mark.parametrize(
    ("problems", "seeds"), list(product((50, 1319), [(1, 1), (3, 3), (1, 5), (1,) * 10])), ids=str
)
def test_equal_methods_are_rarely_called_different(problems, seeds):
    rng = np.random.default_rng(0)
    alarms = []
    for _ in range(2000):
        baseline, *rivals = simulated(rng, problems, seeds)
        corrected = stats.holm([stats.mcnemar(rival - baseline) for rival in rivals])
        alarms.append(corrected.min() < stats.ALPHA)
    print(f"called different in {np.mean(alarms):.1%}")
    assert np.mean(alarms) <= 0.06


def test_a_real_difference_is_found_and_its_interval_covers_it():
    rng = np.random.default_rng(0)
    pairs = (simulated(rng, 1319, (1, 1), advantage=0.1) for _ in range(1000))
    samples = [rival - baseline for baseline, rival in pairs]
    truth = np.mean(samples)
    intervals = list(map(stats.paired_difference, samples))
    assert np.mean([stats.mcnemar(each) < stats.ALPHA for each in samples]) > 0.9
    assert np.mean([low <= truth <= high for _, low, high in intervals]) == pytest.approx(
        0.95, abs=0.02
    )
