"""The keys and values of every cached token."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from solver.engine.prefix_cache import SCRATCH

Slots = NDArray[np.int64]


class KVPool:
    """Per layer, keys and values as rows: one KV head after another, each `slots` long."""

    def __init__(self, capacity: int, kv_heads: int, device: torch.device) -> None:
        self.slots = capacity + 1  # and the scratch slot
        self.kv_heads = kv_heads
        self.device = device
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def rows(self, slots: Tensor) -> Tensor:
        """The rows of `slots` [..., n] for every KV head: [..., kv_heads, n]."""
        starts = torch.arange(self.kv_heads, device=self.device) * self.slots
        return slots.to(self.device).unsqueeze(-2) + starts[:, None]

    def write(self, layer: int, rows: Tensor, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        """Store `key` and `value` [kv_heads, n, dim] at `rows`, and return the whole layer."""
        if layer not in self._layers:
            self._layers[layer] = self._allocate(key), self._allocate(value)
        keys, values = self._layers[layer]
        keys.index_copy_(0, rows, key.flatten(0, 1))
        values.index_copy_(0, rows, value.flatten(0, 1))
        return keys, values

    def _allocate(self, like: Tensor) -> Tensor:
        store = like.new_empty(self.kv_heads * self.slots, like.shape[-1])
        store[:: self.slots] = 0  # padding reads the scratch slot, and masks do not hide a NaN
        return store


def gather(store: Tensor, rows: Tensor) -> Tensor:
    return store.index_select(0, rows.flatten()).view(*rows.shape, -1)


def pad(contexts: Sequence[Slots]) -> tuple[Tensor, Tensor]:
    """The contexts as rows of equal length, and which of the entries are real."""
    slots = np.full((len(contexts), max(map(len, contexts))), SCRATCH)
    for row, context in zip(slots, contexts, strict=True):
        row[: len(context)] = context
    return torch.from_numpy(slots), torch.from_numpy(slots != SCRATCH)
