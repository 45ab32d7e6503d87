"""Linear layers whose weights are rearranged once, into the order in which they are read."""

import numpy as np
import torch
from numba import prange
from torch import Tensor, nn

from solver.engine.cpu.product import ROWS, multiply
from solver.engine.cpu.vectors import WIDE, Array, as_array, parallel_kernel

# Weights to prefetch ahead of the one in use, when each is used only once.
_STREAM_AHEAD = 2048
_TYPICAL_ROWS = 64


def pack(linear: nn.Linear) -> nn.Module:
    if linear.weight.dtype == torch.bfloat16 and _multiplies_bfloat16():
        return OneDnnLinear(linear)
    return linear if linear.out_features % WIDE else PanelLinear(linear)


def _multiplies_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()


class PanelLinear(nn.Module):
    """Multiplies in float32, but stores bfloat16 where that loses nothing.

    Most checkpoints are published in bfloat16, and small batches wait for memory.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        weight = linear.weight.data
        halved = weight.bfloat16()
        stored = halved if torch.equal(halved.to(weight.dtype), weight) else weight
        self._panels = as_array(stored.view(-1, WIDE, weight.shape[1]).mT.contiguous())
        self._bias = None if linear.bias is None else linear.bias.data
        self._width = linear.out_features

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            return self.forward(x.float()).to(x.dtype)
        output = torch.empty(*x.shape[:-1], self._width, dtype=torch.float32)
        _linear(x.contiguous().numpy(), self._panels, output.numpy())
        return output if self._bias is None else output.add_(self._bias)


class OneDnnLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.data, _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.data

    def forward(self, x: Tensor) -> Tensor:
        output: Tensor = torch.ops.mkldnn._linear_pointwise.default(
            x, self._weight, self._bias, "none", [], ""
        )
        return output


@parallel_kernel
def _linear(x: Array, panels: Array, out: Array) -> None:
    depth = x.shape[-1]
    rows = x.size // depth
    width, size = len(panels) * WIDE, depth * WIDE
    blocks = (rows + ROWS - 1) // ROWS
    for task in prange(len(panels) * blocks):
        panel, block = divmod(np.intp(task), blocks)
        row = block * ROWS
        # While a panel's blocks are multiplied, each fetches its share of the next panel.
        pace = (WIDE + blocks - 1) // blocks
        ahead = size + block * depth * pace if blocks > 1 else _STREAM_AHEAD
        multiply(
            (x, row * depth, depth, 1),
            (panels, panel * size),
            (out, row * width + panel * WIDE, width),
            rows - row,
            depth,
            (panel * size + ahead, pace),
        )
