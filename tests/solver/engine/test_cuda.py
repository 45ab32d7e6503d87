import pytest
import torch

from solver.engine import weights
from tests import tiny
from tests.solver.engine.reference import family_of_prompts, finish, generate, greedy

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_float32_equals_generate(family):
    model, prompts = tiny.model(family).cuda(), family_of_prompts()
    expected = [generate(model, prompt) for prompt in prompts]
    batcher = weights.prepare(model, {}).engine(4096).batcher
    assert finish(batcher, [greedy(prompt) for prompt in prompts]) == expected


def test_bfloat16_passes_the_start_up_check():
    model = tiny.model(initializer_range=0.05).to("cuda", torch.bfloat16)
    assert weights.prepare(model, {}).fast
