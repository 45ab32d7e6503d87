"""Flash attention over the KV pool, read where it lies: one launch a layer, whatever the batch."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from solver.engine.kernels import Attention, Kernels
from solver.engine.layout import TILE_ROWS, Layout

_LOG2_E = 1.4426950408889634
_SMALLEST_BLOCK = 16  # of tl.dot


class CudaKernels(Kernels):
    replayable = True

    def attention(self, layout: Layout) -> Attention:
        def attend(query: Tensor, keys: Tensor, values: Tensor, scale: float) -> Tensor:
            output = torch.empty_like(query)
            kv_heads, slots, dim = keys.shape
            with torch.cuda.device_of(query):  # Triton launches on the current device
                attend_tile[len(layout.tiles), kv_heads](
                    *(query, keys, values, output, layout.tiles, layout.contexts),
                    slots,
                    scale * _LOG2_E,
                    **constants(query.shape[1], kv_heads, dim, query.dtype),
                )
            return output

        return attend


def constants(heads: int, kv_heads: int, dim: int, dtype: torch.dtype) -> dict[str, Any]:
    group = heads // kv_heads
    return {
        "HEADS": heads,
        "GROUP": group,
        "DIM": dim,
        "BLOCK_ROWS": max(TILE_ROWS, triton.next_power_of_2(group)),
        "BLOCK_DIM": max(_SMALLEST_BLOCK, triton.next_power_of_2(dim)),
        # Stays within the shared memory of small GPUs.
        "BLOCK_KEYS": 64 if dim * dtype.itemsize <= 256 else _SMALLEST_BLOCK,
        "PRECISION": "ieee" if dtype == torch.float32 else "tf32",  # half types ignore it
    }


@triton.jit(do_not_specialize=["slots"])  # type: ignore[untyped-decorator]
def attend_tile(  # type: ignore[no-untyped-def]  # Triton reads annotations as its own types
    query,
    keys,
    values,
    out,
    tiles,
    contexts,
    slots,
    scale,
    HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    DIM: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_DIM: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
    PRECISION: tl.constexpr,
):
    """One tile of queries, for all the heads that share one KV head. An empty tile does nothing."""
    tile, kv_head = tiles + 4 * tl.program_id(0), tl.program_id(1).to(tl.int64)
    first, count, start = tl.load(tile), tl.load(tile + 1).to(tl.int32), tl.load(tile + 2)
    length = tl.load(tile + 3).to(tl.int32)
    rows, dims = tl.arange(0, BLOCK_ROWS), tl.arange(0, BLOCK_DIM)
    token = rows // GROUP
    where = ((first + token) * HEADS + kv_head * GROUP + rows % GROUP)[:, None] * DIM + dims[
        None, :
    ]
    real = (token < count)[:, None] & (dims < DIM)[None, :]
    q = tl.load(query + where, mask=real, other=0.0)
    # Rows past the tile's end see every key, which keeps them finite. They are not stored.
    seen = tl.minimum(length - count + 1 + token, length)

    peak = tl.full([BLOCK_ROWS], float("-inf"), tl.float32)
    mass = tl.zeros([BLOCK_ROWS], tl.float32)
    mixed = tl.zeros([BLOCK_ROWS, BLOCK_DIM], tl.float32)
    for at in range(0, length, BLOCK_KEYS):
        key = at + tl.arange(0, BLOCK_KEYS)
        slot = tl.load(contexts + start + key, mask=key < length, other=0)
        stored = (kv_head * slots + slot)[:, None] * DIM + dims[None, :]
        present = (key < length)[:, None] & (dims < DIM)[None, :]
        k = tl.load(keys + stored, mask=present, other=0.0)
        scores = tl.dot(q, tl.trans(k), input_precision=PRECISION) * scale
        scores = tl.where(key[None, :] < seen[:, None], scores, float("-inf"))
        higher = tl.maximum(peak, tl.max(scores, 1))
        fade, weights = tl.exp2(peak - higher), tl.exp2(scores - higher[:, None])
        v = tl.load(values + stored, mask=present, other=0.0)
        mixed = tl.dot(weights.to(v.dtype), v, mixed * fade[:, None], input_precision=PRECISION)
        mass = mass * fade + tl.sum(weights, 1)
        peak = higher
    mixed = mixed / tl.maximum(mass, 1.0)[:, None]  # only an empty tile has less
    tl.store(out + where, mixed.to(out.dtype.element_ty), mask=real)
