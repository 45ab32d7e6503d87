import itertools
import os
import random
import subprocess
import sys
from array import array
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from solver.engine import kernel_check, weights
from solver.engine.cpu.four_bit import FourBitLinear
from solver.engine.cpu.kernels import CpuKernels
from solver.engine.cpu.linear import PanelLinear
from solver.engine.cpu.prefixes import SHORTEST, shared_prefixes
from solver.engine.kernels import Kernels
from solver.engine.layout import lay_out
from solver.engine.scheduler import Chunk
from solver.engine.sequence import Sequence
from tests import tiny
from tests.solver.engine.reference import family_of_prompts, finish, greedy

CPU = torch.device("cpu")
CHUNKS = st.lists(st.tuples(st.integers(1, 90), st.integers(0, 70)), min_size=1, max_size=5)


@given(CHUNKS, st.sampled_from([1, 3, 4, 71]), st.integers(1, 3), st.sampled_from([0.25, 8.0]))
def test_attention_equals_torchs_and_reads_no_unwritten_slot(sizes, group, kv_heads, scale):
    rng, written = random.Random(0), range(1, 400, 2)
    chunks = [
        Chunk(Sequence([0] * (new + old), 1), array("q", rng.sample(written, new + old)), [0] * new)
        for new, old in sizes
    ]
    layout = lay_out(chunks, group, {}, CPU)
    torch.manual_seed(0)
    query, (keys, values) = (
        torch.randn(len(layout.tokens), group * kv_heads, 16),
        torch.randn(2, kv_heads, 400, 16),
    )
    keys[:, ::2] = values[:, ::2] = torch.nan
    ours, torchs = (
        each.attention(layout)(query, keys, values, scale) for each in (CpuKernels(), Kernels())
    )
    torch.testing.assert_close(ours, torchs, atol=2e-4, rtol=0)


@given(st.integers(1, 40), st.integers(1, 70), st.integers(1, 3), st.booleans())
def test_a_packed_layer_is_exact_and_the_same_in_any_batch(rows, depth, panels, from_bfloat16):
    torch.manual_seed(0)
    linear, x = nn.Linear(depth, 64 * panels).requires_grad_(False), torch.randn(rows, depth)
    if from_bfloat16:
        linear.bfloat16().float()
    packed = PanelLinear(linear)
    torch.testing.assert_close(packed(x), linear(x), atol=1e-5, rtol=0)
    assert torch.equal(packed(x)[-1:], packed(x[-1:]))


@given(
    st.lists(
        st.tuples(st.integers(0, 1), st.integers(1, 5), st.integers(0, 9)), min_size=60, max_size=90
    ),
    st.sampled_from([1, 3, 4]),
)
@settings(max_examples=20)
def test_attention_to_shared_prefixes_equals_torchs(tails, group):
    fresh = itertools.count(300)
    prefixes = list(range(SHORTEST + 7)), list(range(150, 299))
    contexts = [
        (prefixes[which] + list(itertools.islice(fresh, new + old)), new)
        for which, new, old in tails
    ]
    chunks = [
        Chunk(Sequence([0] * len(slots), 1), array("q", slots), [0] * new)
        for slots, new in contexts
    ]
    layout = lay_out(chunks, group, {}, CPU)
    assert shared_prefixes(layout.tiles.numpy(), layout.contexts.numpy(), group).lengths.any()
    torch.manual_seed(0)
    query = torch.randn(len(layout.tokens), 2 * group, 16)
    keys, values = torch.randn(2, 2, next(fresh), 16)
    ours, torchs = (
        each.attention(layout)(query, keys, values, 2.0) for each in (CpuKernels(), Kernels())
    )
    torch.testing.assert_close(ours, torchs, atol=1e-4, rtol=0)


@pytest.mark.parametrize("nested", [True, False])
@pytest.mark.parametrize("kind", ["nf4", "fp4"])
@torch.inference_mode()
def test_a_four_bit_layer_equals_bitsandbytes(kind, nested):
    from bitsandbytes.nn import Linear4bit

    torch.manual_seed(0)
    linear = Linear4bit(192, 128, compress_statistics=nested, quant_type=kind).to("cpu")
    weights.keep_nf4_in_float32(linear)
    packed, x = CpuKernels().pack(linear), torch.randn(13, 192)
    assert isinstance(packed, FourBitLinear)
    torch.testing.assert_close(packed(x), linear(x), atol=1e-5, rtol=0)


def test_the_gate_survives_extremes_and_passes_nan_on():
    gate = torch.tensor([[-1e4, -90, -20, 0, 20, 90, 1e4, torch.nan] * 2])
    ours, torchs = (
        each.gate(gate.clone(), torch.ones(1, 16)) for each in (CpuKernels(), Kernels())
    )
    torch.testing.assert_close(ours, torchs, equal_nan=True)


def test_bfloat16_picks_tokens_that_the_stock_model_finds_best_or_nearly():
    model, stock = (tiny.model(initializer_range=0.05).bfloat16() for _ in range(2))
    ready, sequences = weights.prepare(model, {}), [greedy(each) for each in family_of_prompts()]
    assert isinstance(ready.decoder.kernels, CpuKernels)
    finish(ready.engine(4096).batcher, sequences)
    for sequence in sequences:
        logits = stock(torch.tensor([sequence.tokens])).logits[0, sequence.prompt_length - 1 : -1]
        assert (logits.amax(1) - logits[range(len(logits)), sequence.output]).max() < 0.05


def test_torchs_thread_count_is_respected_and_kept():
    import numba

    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert kernel_check.mismatch(CpuKernels(), CPU, torch.float32, (4, 2, 16)) is None
        assert (torch.get_num_threads(), numba.get_num_threads()) == (1, 1)
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(
    not torch.cpu._is_avx512_supported(), reason="the other tests use narrow panels"
)
def test_the_kernels_of_a_machine_without_avx512():
    code = (
        "import torch; from solver.engine import kernel_check; "
        "from solver.engine.cpu import kernels, vectors; "
        "where = torch.device('cpu'), torch.float32, (9, 3, 64); "
        "print(vectors.WIDE, kernel_check.mismatch(kernels.CpuKernels(), *where))"
    )
    older = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=os.environ | older, cwd=Path(__file__).parents[3]
    )
    assert printed.split() == [b"16", b"None"]
