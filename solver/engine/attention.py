"""Attention for a packed batch over the KV pool, as a transformers attention function.

A pass is planned once, as a few parts that every layer then runs.
"""

from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

from solver.engine.in_place import InPlaceQueries, reads_in_place
from solver.engine.pool import KVPool, Slots, gather, pad
from solver.engine.scheduler import Chunk

IMPLEMENTATION = "dualtrack_packed"

# Up to this many tokens, a chunk is cheaper as separate queries than as a block of its own.
_SHORT_CHUNK = 6
# Bounds the copy of keys and values that one padded part makes.
_GATHERED_TOKENS = 32_768


class Part(Protocol):
    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        """Attend with this part's queries [n, heads, dim]; the result has the same shape."""


class PackedAttention:
    def __init__(self, chunks: list[Chunk], pool: KVPool, heads: int, dtype: torch.dtype) -> None:
        self._pool = pool
        writes = torch.tensor([slot for chunk in chunks for slot in chunk.writes])
        self._writes = pool.rows(writes).flatten()
        self._parts: list[tuple[slice | Tensor, Part]] = []
        singles: list[tuple[int, Slots]] = []
        start = 0
        for chunk in chunks:
            slots, count = np.array(chunk.slots), len(chunk.writes)
            if count > _SHORT_CHUNK:
                self._parts.append(
                    (slice(start, start + count), _Block(slots, count, pool, heads, dtype))
                )
            else:
                singles += [(start + i, slots[: at + 1]) for i, at in enumerate(chunk.positions)]
            start += count
        if singles:
            self._add_singles(singles, heads, dtype)

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        keys, values = self._pool.write(layer, self._writes, key, value)
        query = query.transpose(0, 1)
        output = query.new_empty(query.shape)
        for rows, part in self._parts:
            output[rows] = part(query[rows], keys, values, scale)
        return output

    def _add_singles(
        self, singles: list[tuple[int, Slots]], heads: int, dtype: torch.dtype
    ) -> None:
        pool = self._pool
        in_place = reads_in_place(pool.device, dtype)
        longest = max(len(context) for _, context in singles)
        size = len(singles) if in_place else max(1, _GATHERED_TOKENS // longest)
        for start in range(0, len(singles), size):
            rows, contexts = zip(*singles[start : start + size], strict=True)
            part = InPlaceQueries(contexts, pool, heads) if in_place else _Padded(contexts, pool)
            contiguous = rows[-1] - rows[0] + 1 == len(rows)
            where = (
                slice(rows[0], rows[-1] + 1)
                if contiguous
                else torch.tensor(rows, device=pool.device)
            )
            self._parts.append((where, part))


class _Block:
    """Consecutive queries of one sequence."""

    def __init__(
        self, slots: Slots, count: int, pool: KVPool, heads: int, dtype: torch.dtype
    ) -> None:
        self._rows = pool.rows(torch.from_numpy(slots)[None])
        if not reads_in_place(pool.device, dtype):
            # CUDA's kernel for masked attention wants a KV head for each query head.
            self._rows = self._rows.repeat_interleave(heads // pool.kv_heads, 1)
        future = torch.full((count, len(slots)), -torch.inf, dtype=dtype, device=pool.device)
        self._mask = future.triu_(len(slots) - count + 1)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        output = scaled_dot_product_attention(
            query.transpose(0, 1)[None],
            gather(keys, self._rows),
            gather(values, self._rows),
            self._mask,
            scale=scale,
            enable_gqa=self._rows.shape[1] != query.shape[1],
        )
        return output[0].transpose(0, 1)


class _Padded:
    """Single queries on any device, each over a padded copy of its context."""

    def __init__(self, contexts: tuple[Slots, ...], pool: KVPool) -> None:
        slots, real = pad(contexts)
        self._rows = pool.rows(slots)
        self._mask = real[:, None, None].to(pool.device)

    def __call__(self, query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
        by_kv_head = query.unflatten(1, (self._rows.shape[1], -1))
        output = scaled_dot_product_attention(
            by_kv_head,
            gather(keys, self._rows),
            gather(values, self._rows),
            self._mask,
            scale=scale,
        )
        return output.flatten(1, 2)


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    packed: PackedAttention,
    scaling: float | None = None,
    **kwargs: Any,
) -> tuple[Tensor, None]:
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    return packed(module.layer_idx, query[0], key[0], value[0], scale)[None], None


AttentionInterface.register(IMPLEMENTATION, _attend)
