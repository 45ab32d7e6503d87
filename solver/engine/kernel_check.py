"""Choose a device's tuned kernels, if they agree with the reference on the model's shapes."""

import logging
import random
from array import array
from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from solver.engine.kernels import Kernels
from solver.engine.layout import lay_out
from solver.engine.lora import linear_layer
from solver.engine.memory import head_dim, is_out_of_memory, kv_heads
from solver.engine.scheduler import Chunk
from solver.engine.sequence import Sequence
from solver.errors import first_line

log = logging.getLogger("dualtrack")

# How many tokens a chunk has, and its context: decoding, short tails, and several tiles of prompt.
_CHUNKS = ((1, 1), (1, 150), (3, 70), (70, 70), (41, 200))
_SLOTS = 256
_WIDTH = 128


def pick_kernels(model: Any) -> Kernels:
    text = model.config.get_text_config()
    if not hasattr(text, "num_attention_heads"):
        return Kernels()
    shape = text.num_attention_heads, kv_heads(text), head_dim(text)
    return _checked(model.device, model.dtype, shape)


@cache
def _checked(device: torch.device, dtype: torch.dtype, shape: tuple[int, int, int]) -> Kernels:
    try:
        kernels = _tuned(device, dtype)
        if not (reason := mismatch(kernels, device, dtype, shape)):
            return kernels
    except Exception as failure:  # compilers raise all sorts
        if is_out_of_memory(failure):
            raise
        reason = first_line(failure)
    log.warning("falling back to torch's slower kernels: %s", reason)
    return Kernels()


def _tuned(device: torch.device, dtype: torch.dtype) -> Kernels:
    if device.type == "cuda":
        from solver.engine.cuda.attention import CudaKernels

        return CudaKernels()
    if device.type == "cpu" and dtype in (torch.float32, torch.bfloat16):
        from solver.engine.cpu.kernels import CpuKernels

        return CpuKernels()
    return Kernels()


@torch.inference_mode()
def mismatch(
    kernels: Kernels, device: torch.device, dtype: torch.dtype, shape: tuple[int, int, int]
) -> str | None:
    """The first operation in which any row differs. `shape` is heads, KV heads and their width."""
    tolerance = 1e-4 if dtype == torch.float32 else 0.03
    results = (_operations(each, device, dtype, *shape) for each in (kernels, Kernels()))
    for (name, ours), (_, reference) in zip(*results, strict=True):
        ours, reference = ours.float(), reference.float()
        error = float(((ours - reference).norm(dim=-1) / reference.norm(dim=-1)).max())
        if not error <= tolerance:
            return f"the {device.type} {name} is off by {error:.2%}"
    return None


def _operations(
    kernels: Kernels, device: torch.device, dtype: torch.dtype, heads: int, kv: int, dim: int
) -> Iterator[tuple[str, Tensor]]:
    generator, rng = torch.Generator().manual_seed(0), random.Random(0)

    def noise(*size: int) -> Tensor:
        return torch.randn(size, generator=generator).to(device, dtype)

    chunks = [
        Chunk(Sequence([0] * length, 1), array("q", rng.sample(range(_SLOTS), length)), [0] * count)
        for count, length in _CHUNKS
    ]
    shared = chunks[-1].slots[:100]  # as after a few-shot prompt
    chunks += [Chunk(Sequence([0] * 102, 1), shared + array("q", (n, 0)), [0]) for n in range(24)]
    layout = lay_out(chunks, heads // kv, {}, device)
    rows, keys, values = len(layout.tokens), noise(kv, _SLOTS, dim), noise(kv, _SLOTS, dim)
    yield "attention", kernels.attention(layout)(noise(rows, heads, dim), keys, values, dim**-0.5)
    kernels.store(keys, torch.tensor([9, 2, 200], device=device), noise(3, kv, dim))
    yield "KV store", keys
    angles = noise(rows, dim // 2).repeat(1, 2)
    yield "rotation", kernels.rotate(noise(rows, heads, dim), angles.cos(), angles.sin())
    yield (
        "norm",
        kernels.add_and_norm(x := noise(rows, _WIDTH), noise(*x.shape), noise(_WIDTH), 1e-5),
    )
    yield "sum", x
    yield "gate", kernels.gate(noise(rows, _WIDTH), noise(rows, _WIDTH))
    linear = linear_layer(noise(_WIDTH, _WIDTH).bfloat16().to(dtype))
    yield "linear layer", kernels.pack(linear)(noise(rows, _WIDTH))
