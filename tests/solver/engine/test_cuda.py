"""On a real GPU. test_cuda_logic.py checks what can be checked without one."""

import pytest
import torch

from solver.engine import kernel_check, weights
from solver.engine.cuda.graphs import Graphs
from solver.engine.sequence import Sequence
from tests import tiny
from tests.solver.engine.reference import adapted, family_of_prompts, finish, generate, greedy

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device"),
]


@pytest.fixture(autouse=True)
def nothing_falls_back(caplog):
    yield
    assert [each.message for each in caplog.get_records("call") if each.name == "dualtrack"] == []


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("shape", [(32, 8, 128), (32, 32, 64), (9, 3, 64), (8, 1, 256)])
def test_the_kernels_equal_the_reference(dtype, shape):
    from solver.engine.cuda.attention import CudaKernels

    assert kernel_check.mismatch(CudaKernels(), torch.device("cuda"), dtype, shape) is None


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_float32_with_adapters_equals_generate(family, tmp_path):
    base = tiny.model(family).cuda()
    adapters, references = adapted(base, tmp_path)
    cases = [(prompt, name) for prompt in family_of_prompts() for name in references]
    expected = [generate(references[name], prompt) for prompt, name in cases]
    batcher = weights.prepare(base, adapters).engine(4096).batcher
    assert isinstance(batcher.decoder, Graphs) == (family != "gemma")
    assert finish(batcher, [greedy(*case) for case in cases]) == expected


def test_bfloat16_picks_tokens_that_the_stock_model_finds_best_or_nearly():
    model = tiny.model(initializer_range=0.05, head_dim=128).to("cuda", torch.bfloat16)
    sequences = [greedy(prompt) for prompt in family_of_prompts()]
    finish(weights.prepare(model, {}).engine(4096).batcher, sequences)
    for sequence in sequences:
        tokens = torch.tensor([sequence.tokens], device="cuda")
        logits = model(tokens).logits[0, sequence.prompt_length - 1 : -1].float()
        picked = logits.gather(1, tokens[0, sequence.prompt_length :, None])[:, 0]
        assert (logits.amax(1) - picked).max() < 0.05


def test_samples_equal_the_cpus():
    def draw(model):
        chains = [Sequence([5, 6, 7], 10, None, 1.0, 0.9, seed) for seed in range(8)]
        return finish(
            weights.prepare(model, {}, model.device.type == "cuda").engine(512).batcher, chains
        )

    assert draw(tiny.model().cuda()) == draw(tiny.model())
