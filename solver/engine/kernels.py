"""The operations of a pass in plain torch: the reference, and the fallback on any device."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm, silu

from solver.engine.gathered import GatheredAttention
from solver.engine.layout import Layout

# Of queries [tokens, heads, dim], one layer's keys and values [kv_heads, slots, dim], and a scale.
Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]


class Kernels:
    """Operands are contiguous, with one row a token. A result may overwrite one of them."""

    # Whether a pass depends on nothing but its tensors, so that a CUDA graph can replay it.
    replayable = False

    def pack(self, linear: nn.Linear) -> nn.Module:
        return linear

    def add_and_norm(self, x: Tensor, update: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        """Add `update` to `x`, in place, and return the sum's RMS norm."""
        return rms_norm(x.add_(update), list(weight.shape), weight, epsilon)

    def gate(self, gate: Tensor, up: Tensor) -> Tensor:
        return silu(gate, inplace=True).mul_(up)

    def rotate(self, heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        low, high = heads.chunk(2, -1)
        return (heads * cos[:, None]).addcmul_(torch.cat((-high, low), -1), sin[:, None])

    def store(self, stored: Tensor, slots: Tensor, heads: Tensor) -> None:
        stored.index_copy_(1, slots, heads.transpose(0, 1))

    def attention(self, layout: Layout) -> Attention:
        """Planned once for a pass, and then called by every layer."""
        return GatheredAttention(layout)
