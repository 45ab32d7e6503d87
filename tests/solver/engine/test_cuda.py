"""On a real GPU. test_cuda_logic.py checks what can be checked without one."""

from array import array

import pytest
import torch
from peft import PeftModel

from solver.engine import kernel_check, weights
from solver.engine.cuda.graphs import Graphs
from solver.engine.sequence import Sequence
from solver.specs import Checkpoint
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


@pytest.mark.parametrize("fast", [True, False])
def test_samples_and_readings_equal_the_cpus(fast):
    def run(model, fast):
        prompt = family_of_prompts()[3]
        chains = [Sequence(list(prompt), 10, None, 1.0, 0.9, n, logprobs=[]) for n in range(8)]
        state = Sequence(prompt[:-1], 1, depths=(0.5, 1.0))
        choice = Sequence(prompt[:-2], 1, choices=(5, 9, 7))
        batcher = weights.prepare(model, {}, fast).engine(2048).batcher
        outputs = finish(batcher, [*chains, state, choice])
        return outputs, [*chains[0].logprobs, *array("f", state.state), *choice.probabilities]

    outputs, readings = run(tiny.model(num_hidden_layers=4), False)
    on_gpu = run(tiny.model(num_hidden_layers=4).cuda(), fast)
    assert on_gpu == (outputs, pytest.approx(readings, abs=1e-3))


def test_nf4_with_an_adapter_equals_generate(tiny_folder, tmp_path):
    pytest.importorskip("bitsandbytes")
    adapter = tiny.save_adapter(tmp_path, tiny.model(), seed=1)
    checkpoint, prompts = Checkpoint(tiny_folder, quantization="nf4"), family_of_prompts()
    where = torch.device("cuda"), torch.float32
    stock = weights.load(checkpoint, {}, *where, fast=False).model
    reference = PeftModel.from_pretrained(stock, tmp_path)
    batcher = weights.load(checkpoint, {"a": adapter}, *where, fast=True).engine(4096).batcher
    outputs = finish(batcher, [greedy(prompt, "a") for prompt in prompts])
    assert outputs == [generate(reference, prompt) for prompt in prompts]
    assert batcher.decoder.recorded
