"""The CUDA path without a GPU: Triton interprets the kernel, and a graph is a closure."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from solver.engine import kernel_check, weights
from solver.engine.cuda.graphs import Graphs
from solver.engine.fast import FastBatcher
from solver.engine.sequence import Sequence
from tests import tiny
from tests.solver.engine.reference import adapted, family_of_prompts, finish, generate, greedy

CudaKernels = pytest.importorskip("solver.engine.cuda.attention").CudaKernels
pytestmark = pytest.mark.skipif("TRITON_INTERPRET" not in os.environ, reason="the gpu tests run")
ROOT = Path(__file__).parents[3]

COMPILE = """
import sys, torch, triton
from triton.backends.compiler import GPUTarget
from solver.engine.cuda.attention import attend_tile, constants

for name, dtype, chip in (("bf16", torch.bfloat16, 90), ("fp32", torch.float32, 86)):
    fixed = constants(32, 8, 128, dtype)
    kinds = [f"*{name}"] * 4 + ["*i64", "*i64", "i32", "fp32"] + ["constexpr"] * len(fixed)
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(6)}
    signature = dict(zip(attend_tile.arg_names, kinds))
    source = triton.compiler.ASTSource(attend_tile, signature, fixed, aligned)
    print(triton.compile(source, GPUTarget("cuda", chip, 32)).metadata.shared)
"""


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.names.append(str(operation))
        return operation(*arguments, **options or {})


@pytest.fixture
def two_adapters(tmp_path):
    base = tiny.model()
    adapters, references = adapted(base, tmp_path)
    return replace(weights.prepare(base, adapters).decoder, kernels=CudaKernels()), references


def graphed(decoder, record):
    batcher = FastBatcher(decoder, 1024)
    batcher.decoder = Graphs(decoder, record)
    return batcher


@pytest.mark.parametrize(
    ("dtype", "shape"),
    [(torch.float32, (8, 2, 128)), (torch.float32, (3, 1, 24)), (torch.float16, (2, 2, 64))],
)
def test_the_kernel_equals_the_reference(dtype, shape):
    assert kernel_check.mismatch(CudaKernels(), torch.device("cpu"), dtype, shape) is None


def test_the_kernel_compiles_for_an_h100_and_fits_a_small_gpu(tmp_path):
    script = tmp_path / "compile.py"
    script.write_text(COMPILE)
    settings = {"TRITON_INTERPRET": "0", "TRITON_HOME": str(tmp_path), "PYTHONPATH": str(ROOT)}
    printed = subprocess.check_output([sys.executable, script], env=os.environ | settings)
    shared_bytes = [int(line) for line in printed.split()]
    assert len(shared_bytes) == 2
    assert max(shared_bytes) <= 99 * 1024


def test_graphs_replay_other_passes_than_they_recorded(two_adapters, caplog):
    decoder, references = two_adapters
    cases = [*zip(family_of_prompts(count=3), [*references] * 2, strict=False)]
    recorded = []

    def record(work):
        """A real graph would run these very operations, whatever its tensors then hold."""
        with Operations() as first:
            work()

        def replay():
            with Operations() as again:
                result = work()
            assert again.names == first.names
            return result

        recorded.append(first.names)
        return replay

    outputs = finish(graphed(decoder, record), [greedy(*case) for case in cases])
    assert outputs == [generate(references[name], prompt) for prompt, name in cases]
    assert len(recorded) == 2
    assert not any("_local_scalar_dense" in name or "nonzero" in name for name in recorded[0])
    assert not caplog.text


def test_a_graph_that_replays_wrongly_is_dropped_with_a_message(two_adapters, caplog):
    def ignore_new_inputs(work):
        result = work()
        return lambda: result

    decoder, references = two_adapters
    prompt = family_of_prompts()[-1]
    outputs = finish(graphed(decoder, ignore_new_inputs), [greedy(prompt)])
    assert outputs == [generate(references[None], prompt)]
    assert "without CUDA graphs" in caplog.text


def test_tensor_operations_do_not_grow_with_the_batch(two_adapters):
    decoder, _ = two_adapters

    def operations(copies):
        batcher = FastBatcher(decoder, 1024)
        passes = []
        for arrival in range(3):  # prompts, then prompts beside decoding
            for n in range(copies):
                prompt = [3 + arrival, *range(10 + n, 13 + 2 * n)]
                batcher.add(Sequence(list(prompt), 5))
                batcher.add(Sequence(list(prompt), 5, "decomposer", 0.7, 0.5, seed=n))
                batcher.add(Sequence(list(prompt), 1, "evaluator", choices=(4, 5)))
            with Operations() as counted:
                batcher.step()
            passes.append(len(counted.names))
        return passes

    operations(1)  # the first pass also looks up the layers
    assert operations(2) == operations(8)


def test_the_gpu_command_needs_neither_ray_nor_pydantic_nor_numba():
    hide = "import sys; sys.modules.update(dict.fromkeys(['ray', 'pydantic', 'numba', 'openai']))"
    load = "import benchmarks.engine, tests.solver.engine.test_cuda, solver.engine.cuda.attention"
    assert subprocess.run([sys.executable, "-c", f"{hide}; {load}"], cwd=ROOT).returncode == 0
