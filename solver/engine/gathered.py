"""Attention through torch's own kernel, on padded copies of each chunk's context."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from solver.engine.layout import Layout, Runs

# Bounds the copy of keys and values that one batch makes.
_GATHERED_TOKENS = 32_768


class GatheredAttention:
    """Chunks of equal size, such as all that are decoding, attend as one batch."""

    def __init__(self, layout: Layout) -> None:
        self._batches = []
        for count in np.unique(layout.chunks[:, 1]):
            alike = layout.chunks[layout.chunks[:, 1] == count]
            size = max(1, _GATHERED_TOKENS // alike[:, 3].max())
            for at in range(0, len(alike), size):
                self._batches.append(_plan(alike[at : at + size], layout.contexts))

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        output = torch.empty_like(query)
        group = query.shape[1] // len(keys)
        for rows, slots, visible in self._batches:
            # Heads that share a KV head become more rows of it, which every backend supports.
            queries = query[rows].unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
            mixed = scaled_dot_product_attention(
                queries,
                keys[:, slots].transpose(0, 1),
                values[:, slots].transpose(0, 1),
                visible.repeat_interleave(group, 1)[:, None],
                scale=scale,
            )
            output[rows] = mixed.unflatten(2, (-1, group)).transpose(1, 2).flatten(2, 3)
        return output


def _plan(chunks: Runs, contexts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The rows [chunks, queries], the slots [chunks, keys], and which keys each query sees."""
    first, count, start, length = torch.from_numpy(chunks).to(contexts.device).T[..., None]
    queries = torch.arange(chunks[0, 1], device=contexts.device)
    keys = torch.arange(chunks[:, 3].max(), device=contexts.device)
    # Padding repeats a real slot: an unwritten one could hold a NaN, which masks do not hide.
    slots = contexts[start + keys.minimum(length - 1)]
    return first + queries, slots, keys <= (length - count + queries)[..., None]
