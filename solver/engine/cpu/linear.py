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


def as_panels(weight: Tensor) -> Array:
    """[outputs, inputs] as [panels, inputs, WIDE]."""
    return as_array(weight.reshape(-1, WIDE, weight.shape[1]).mT.contiguous())


class PanelLinear(nn.Module):
    """Multiplies in float32, but stores bfloat16 where that loses nothing.

    Most checkpoints are published in bfloat16, and small batches wait for memory.
    """

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._arrange(linear)
        self._bias = None if linear.bias is None else linear.bias.data
        self._width = linear.out_features
        self.weight = linear.weight.data.new_empty(0)  # models ask it for its dtype

    def forward(self, x: Tensor) -> Tensor:
        if x.dtype != torch.float32:
            return self.forward(x.float()).to(x.dtype)
        output = torch.empty(*x.shape[:-1], self._width, dtype=torch.float32)
        self._multiply(x.contiguous(), output)
        return output if self._bias is None else output.add_(self._bias)

    def _arrange(self, linear: nn.Linear) -> None:
        weight = linear.weight.data
        halved = weight.bfloat16()
        self._panels = as_panels(halved if torch.equal(halved.to(weight.dtype), weight) else weight)

    def _multiply(self, x: Tensor, output: Tensor) -> None:
        _linear(x.numpy(), self._panels, output.numpy())


class OneDnnLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(linear.weight.data, _TYPICAL_ROWS)
        self._bias = None if linear.bias is None else linear.bias.data
        self.weight = linear.weight.data.new_empty(0)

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
