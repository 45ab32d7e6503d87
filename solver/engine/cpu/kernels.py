"""`Kernels` for float32 and bfloat16 on a CPU: each makes one trip over its operands."""

from collections.abc import Callable
from functools import cache, partial

import numba
import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from solver.engine.cpu.attention import attention_kernel
from solver.engine.cpu.four_bit import FourBitLinear, is_four_bit
from solver.engine.cpu.linear import OneDnnLinear, PanelLinear
from solver.engine.cpu.prefixes import shared_prefixes
from solver.engine.cpu.vectors import (
    NARROW,
    WIDE,
    Array,
    as_array,
    exp,
    kernel,
    load,
    parallel_kernel,
    splat,
    store,
    subroutine,
    total,
)
from solver.engine.kernels import Attention, Kernels
from solver.engine.layout import Layout


class CpuKernels(Kernels):
    def pack(self, linear: nn.Linear) -> nn.Module:
        plain = type(linear) is nn.Linear
        if plain and linear.weight.dtype == torch.bfloat16 and _multiplies_bfloat16():
            return OneDnnLinear(linear)
        if linear.out_features % WIDE:
            return linear
        if is_four_bit(linear):
            return FourBitLinear(linear)
        return PanelLinear(linear) if plain else linear

    def add_and_norm(self, x: Tensor, update: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        if x.shape[1] % NARROW:
            return super().add_and_norm(x, update, weight, epsilon)
        _add_and_norm(as_array(x), as_array(update), as_array(weight.data), epsilon)
        return update

    def gate(self, gate: Tensor, up: Tensor) -> Tensor:
        if gate.shape[1] % NARROW:
            return super().gate(gate, up)
        _gate(as_array(gate), as_array(up))
        return gate

    def rotate(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        _rotation_kernel(heads.shape[2] // 2)(as_array(heads), as_array(cos), as_array(sin))
        return heads

    def store(self, stored: Tensor, slots: Tensor, heads: Tensor) -> None:
        _store_kernel(heads.shape[2])(as_array(stored), slots.numpy(), as_array(heads))

    def attention(self, layout: Layout) -> Attention:
        tiles, contexts, threads = layout.tiles.numpy(), layout.contexts.numpy(), _match_threads()
        prefixes = cache(partial(shared_prefixes, tiles, contexts))

        def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
            output, shared = torch.empty_like(query), prefixes(query.shape[1] // keys.shape[0])
            operands = as_array(query), as_array(keys), as_array(values), tiles, contexts
            attention_kernel(query.shape[2])(*operands, *shared, scale, threads, as_array(output))
            return output

        return attend


def _multiplies_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


def _match_threads() -> int:
    """Give Numba as many threads as torch has. Starting them resets torch's count."""
    wanted = torch.get_num_threads()
    threads = min(wanted, numba.config.NUMBA_NUM_THREADS)  # type: ignore[attr-defined]
    numba.set_num_threads(threads)
    if torch.get_num_threads() != wanted:
        torch.set_num_threads(wanted)
    return int(threads)


@parallel_kernel
def _add_and_norm(x: Array, update: Array, weight: Array, epsilon: float) -> None:
    for row in prange(len(x)):
        _add_and_norm_row(x, update, weight, epsilon, np.intp(row) * len(weight))


@subroutine
def _add_and_norm_row(x: Array, update: Array, weight: Array, epsilon: float, start: int) -> None:
    squares = splat(0, NARROW)
    for at in range(start, start + len(weight), NARROW):
        summed = load(x, at, NARROW) + load(update, at, NARROW)
        store(x, at, summed)
        squares += summed * summed
    scale = splat(1 / np.sqrt(total(squares) / len(weight) + epsilon), NARROW)
    for at in range(0, len(weight), NARROW):
        store(update, start + at, load(x, start + at, NARROW) * scale * load(weight, at, NARROW))


@parallel_kernel
def _gate(gate: Array, up: Array) -> None:
    for block in prange(gate.size // NARROW):
        x = load(gate, block * NARROW, NARROW)
        silu = x / (splat(1, NARROW) + exp(splat(0, NARROW) - x))
        store(gate, block * NARROW, silu * load(up, block * NARROW, NARROW))


@cache
def _rotation_kernel(half: int) -> Callable[..., None]:
    @kernel
    def rotate(heads: Array, cos: Array, sin: Array) -> None:
        _, count, dim = heads.shape
        for token in range(len(heads)):
            c, s = load(cos, token * dim, half), load(sin, token * dim, half)
            for at in range(token * count * dim, (token + 1) * count * dim, dim):
                low, high = load(heads, at, half), load(heads, at + half, half)
                store(heads, at, low * c - high * s)
                store(heads, at + half, high * c + low * s)

    return rotate


@cache
def _store_kernel(dim: int) -> Callable[..., None]:
    @parallel_kernel
    def scatter(stored: Array, slots: Array, heads: Array) -> None:
        for task in prange(len(stored) * len(slots)):  # in parallel, for the page faults' sake
            head, token = divmod(np.intp(task), len(slots))
            vector = load(heads, (token * len(stored) + head) * dim, dim)
            store(stored, (head * stored.shape[1] + slots[token]) * dim, vector)

    return scatter
