from collections import Counter

import pytest
import torch
from scipy.stats import chisquare

from solver.engine import sampling, weights
from solver.engine.sequence import Sequence
from tests import tiny
from tests.solver.engine.reference import family_of_prompts, finish, greedy

DRAWS = 4000


@pytest.mark.parametrize("varying", ["seed", "position"])
@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [(1, 1, [50, 30, 15, 5]), (1, 0.7, [50, 30]), (0.5, 1, [50**2, 30**2, 15**2, 5**2])],
)
def test_draws_follow_the_distribution(varying, temperature, top_p, expected):
    sequences = [
        Sequence([0] * (i + 1 if varying == "position" else 1), 1, None, temperature, top_p)
        for i in range(DRAWS)
    ]
    for i, sequence in enumerate(sequences):
        sequence.seed = i if varying == "seed" else 0
    sampling.advance(sequences, torch.tensor([0.5, 0.3, 0.15, 0.05]).log().expand(DRAWS, 4))
    counts = Counter(sequence.output[0] for sequence in sequences)
    assert set(counts) == set(range(len(expected)))
    shares = [DRAWS * weight / sum(expected) for weight in expected]
    assert chisquare([counts[token] for token in range(len(expected))], shares).pvalue > 0.001


def test_a_flat_row_in_the_batch_does_not_change_a_peaked_rows_draw():
    torch.manual_seed(0)
    logits = torch.stack([torch.randn(2000) * 5, torch.randn(2000) * 0.1])
    for seed in range(20):
        alone, first, second = (Sequence([1], 1, None, 1, 0.9, seed) for _ in range(3))
        sampling.advance([alone], logits[:1])
        sampling.advance([first, second], logits)
        assert alone.output == first.output


def test_samples_depend_on_the_seed_and_not_on_batch_or_engine():
    prompt = family_of_prompts()[0]

    def chains():
        return [greedy(prompt, temperature=1.0, top_p=0.9, seed=seed) for seed in range(6)]

    fast, plain = (weights.prepare(tiny.model(), {}, fast) for fast in (True, False))
    together = finish(fast.engine(4096).batcher, chains())
    assert len({tuple(output) for output in together}) == 6
    assert [finish(fast.engine(128).batcher, [chain])[0] for chain in chains()] == together
    assert finish(plain.engine(4096).batcher, chains()) == together


def test_logits_that_are_not_numbers_are_never_turned_into_text():
    with pytest.raises(FloatingPointError):
        sampling.advance([Sequence([1], 1)], torch.tensor([[0.0, torch.nan]]))
