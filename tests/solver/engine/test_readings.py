"""Hidden states and log-probabilities, against the stock model's."""

import copy

import numpy as np
import pytest
import torch
from torch.nn.functional import rms_norm

from solver.engine import weights
from solver.engine.sequence import Sequence
from tests import tiny
from tests.solver.engine.reference import family_of_prompts, finish

# The lean forward pass, the stock one, and batched `generate`.
PATHS = pytest.mark.parametrize(
    ("family", "fast"), [("llama", True), ("gemma", True), ("llama", False)]
)


def both(family, fast):
    stock = tiny.model(family, num_hidden_layers=4)
    return stock, weights.prepare(copy.deepcopy(stock), {}, fast).engine(4096).batcher


@PATHS
@torch.inference_mode()
def test_a_state_is_the_stock_models_whatever_else_is_in_the_pass(family, fast):
    stock, batcher = both(family, fast)
    wanted = [((0.5,), [2]), ((), []), ((1.0, 0.25), [3, 1])] * 3
    prompts = family_of_prompts()
    sequences = [Sequence(list(p), 1, depths=d) for p, (d, _) in zip(prompts, wanted, strict=True)]
    finish(batcher, sequences)
    for prompt, sequence, (_, layers) in zip(prompts, sequences, wanted, strict=True):
        states = stock(torch.tensor([prompt]), output_hidden_states=True).hidden_states
        expected = [rms_norm(states[layer][0, -1], [64]).tolist() for layer in layers]
        found = np.frombuffer(sequence.state, np.float32)
        assert found == pytest.approx(np.ravel(expected), abs=1e-3)


@PATHS
@torch.inference_mode()
def test_log_probabilities_ignore_temperature_and_follow_forced_tokens(family, fast):
    stock, batcher = both(family, fast)
    prompt = family_of_prompts()[3]
    sampled = Sequence(list(prompt), 3, temperature=2.0, logprobs=[])
    forced = Sequence(list(prompt), 3, forced=(7, 8, 9), logprobs=[])
    assert finish(batcher, [Sequence(list(prompt), 2), sampled, forced])[2] == [7, 8, 9]
    for sequence in (sampled, forced):
        rows = stock(torch.tensor([sequence.tokens])).logits[0, -4:-1].log_softmax(-1)
        assert sequence.logprobs == pytest.approx(
            rows[range(3), sequence.output].tolist(), abs=1e-3
        )
