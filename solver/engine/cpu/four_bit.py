"""bitsandbytes' 4-bit layers in float32, expanded a panel at a time instead of whole."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from solver.engine.cpu.linear import PanelLinear, as_panels
from solver.engine.cpu.product import ROWS, multiply
from solver.engine.cpu.vectors import (
    NARROW,
    WIDE,
    Array,
    aligned,
    load,
    look_up,
    parallel_kernel,
    store,
    subroutine,
)

_BLOCK = 64  # weights that share a scale


def is_four_bit(linear: Any) -> bool:
    """In bitsandbytes' plain layout, and expanded to float32 by it too."""
    state = getattr(linear.weight, "quant_state", None)
    return (
        type(linear).__name__ == "Linear4bit"
        and state is not None
        and (state.blocksize, state.dtype, linear.weight.dtype)
        == (_BLOCK, torch.float32, torch.uint8)
        and linear.compute_dtype in (None, torch.float32)
        and not linear.in_features % _BLOCK
        and not getattr(state, "packing_format_for_cpu", False)
    )


class FourBitLinear(PanelLinear):
    def _arrange(self, linear: Any) -> None:
        from bitsandbytes.functional import dequantize_blockwise

        state = linear.weight.quant_state
        scales = state.absmax
        if state.nested:
            scales = dequantize_blockwise(scales, state.state2) + state.offset
        self._panels = as_panels(linear.weight.data.view(linear.out_features, -1))
        self._scales = as_panels(scales.float().view(linear.out_features, -1))
        self._levels = state.code.float().numpy()

    def _multiply(self, x: Tensor, output: Tensor) -> None:
        _linear(x.numpy(), self._panels, self._scales, self._levels, output.numpy())


@parallel_kernel
def _linear(x: Array, codes: Array, scales: Array, levels: Array, out: Array) -> None:
    for panel in prange(len(codes)):
        _panel(x, codes, scales, levels, out, np.intp(panel))


@subroutine
def _panel(x: Array, codes: Array, scales: Array, levels: Array, out: Array, panel: int) -> None:
    depth, width = x.shape[-1], len(codes) * WIDE
    weights, table = aligned(depth * WIDE), load(levels, 0, NARROW)
    for k in range(0, depth, 2):  # a byte holds two weights, the earlier in its high half
        for lane in range(0, WIDE, NARROW):
            scale = load(scales, (panel * depth + k) // _BLOCK * WIDE + lane, NARROW)
            at = (panel * depth + k) // 2 * WIDE + lane
            store(weights, k * WIDE + lane, look_up(table, codes, at, 4) * scale)
            store(weights, (k + 1) * WIDE + lane, look_up(table, codes, at, 0) * scale)
    rows = x.size // depth
    for row in range(0, rows, ROWS):
        some, into = (x, row * depth, depth, 1), (out, row * width + panel * WIDE, width)
        multiply(some, (weights, 0), into, rows - row, depth, (0, 0))
