"""Attention over the KV pool, read where it lies. `head` is a vector as wide as one head."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import prange

from solver.engine.cpu.product import ROWS, multiply
from solver.engine.cpu.vectors import (
    NARROW,
    WIDE,
    Array,
    exp,
    largest,
    load,
    parallel_kernel,
    prefetch,
    splat,
    spread,
    store,
    subroutine,
    total,
)

# With fewer query rows than this, most lanes of a panel would idle.
_PANEL_ROWS = WIDE * 3 // 8
_KEYS_AHEAD = 24
# So many values stay in the first-level cache while each row mixes them.
_VALUE_BLOCK = 16


@cache
def attention_kernel(dim: int) -> Callable[..., None]:
    @parallel_kernel
    def attend(
        query: Array,
        keys: Array,
        values: Array,
        tiles: Array,
        contexts: Array,
        scale: float,
        threads: int,
        out: Array,
    ) -> None:
        # Tiles come costliest first, so dealing them out in turn is fair.
        for thread in prange(threads):
            for task in range(np.intp(thread), len(keys) * len(tiles), threads):
                _tile(query, keys, values, tiles, contexts, scale, out, task, splat(0, dim))

    return attend


@subroutine
def _tile(
    query: Array,
    keys: Array,
    values: Array,
    tiles: Array,
    contexts: Array,
    scale: float,
    out: Array,
    task: int,
    head: Any,
) -> None:
    kv_head, tile = divmod(task, len(tiles))
    first, count, start, length = tiles[tile, 0], tiles[tile, 1], tiles[tile, 2], tiles[tile, 3]
    _, heads, dim = query.shape
    group = heads // len(keys)
    # Where each query row and each key starts, and how many keys each row sees.
    rows, seen = np.empty(count * group, np.intp), np.empty(count * group, np.intp)
    for row in range(count * group):
        rows[row] = ((first + row // group) * heads + kv_head * group + row % group) * dim
        seen[row] = length - count + 1 + row // group
    # Keys that every row sees may come in any order. Early ones are shared, and so in the cache:
    # taking them in turn with late ones keeps arithmetic and memory busy together.
    slots, half = np.zeros(length + _KEYS_AHEAD, np.uintp), (length - count) // 2
    for key in range(length):
        position = key // 2 + key % 2 * half if key < 2 * half else key
        slots[key] = (kv_head * keys.shape[1] + contexts[np.uintp(start + position)]) * dim
    if len(rows) < _PANEL_ROWS:
        _row_by_row(query, keys, values, rows, seen, slots, scale, out, head)
    else:
        _by_panels(query, keys, values, rows, seen, slots, scale, out, head)


@subroutine
def _row_by_row(
    query: Array,
    keys: Array,
    values: Array,
    rows: Array,
    seen: Array,
    slots: Array,
    scale: float,
    out: Array,
    head: Any,
) -> None:
    """Decoding: lanes are a head's dimensions."""
    dim, length = query.shape[2], seen[-1]
    room, coming = length + NARROW, slots[_KEYS_AHEAD:]
    scores, masses = np.empty(len(rows) * room, np.float32), np.empty(len(rows), np.float32)
    mixed = np.zeros(len(rows) * dim, np.float32)
    for block in range(0, length, _VALUE_BLOCK):
        for row in range(len(rows)):
            q = load(query, rows[row], head) * splat(scale, head)
            for key in range(np.uintp(block), np.uintp(min(block + _VALUE_BLOCK, length))):
                if row == 0:
                    prefetch(keys, coming[key], head)
                scores[np.uintp(row * room) + key] = total(q * load(keys, slots[key], head))
    for row in range(len(rows)):
        start, end = row * room, row * room + length
        scores[start + seen[row] : start + room] = -np.inf
        peaks, mass = load(scores, start, NARROW), splat(0, NARROW)
        for at in range(start, end, NARROW):
            peaks = max(peaks, load(scores, at, NARROW))
        peaks = splat(largest(peaks), NARROW)
        for at in range(start, end, NARROW):
            weights = exp(load(scores, at, NARROW) - peaks)
            store(scores, at, weights)
            mass += weights
        masses[row] = total(mass)
    for block in range(0, length, _VALUE_BLOCK):
        for row in range(len(rows)):
            part = head
            for key in range(np.uintp(block), np.uintp(min(block + _VALUE_BLOCK, length))):
                if row == 0:
                    prefetch(values, coming[key], head)
                weight = spread(scores, np.uintp(row * room) + key, head)
                part += weight * load(values, slots[key], head)
            store(mixed, row * dim, load(mixed, row * dim, head) + part)
    for row in range(len(rows)):
        store(out, rows[row], load(mixed, row * dim, head) / splat(masses[row], head))


@subroutine
def _aligned(size: int) -> Array:
    """Vectors that straddle cache lines load at half the speed."""
    spare = np.empty(size + NARROW, np.float32)
    return spare[-np.intp(spare.ctypes.data // 4) % NARROW :]


@subroutine
def _by_panels(
    query: Array,
    keys: Array,
    values: Array,
    rows: Array,
    seen: Array,
    slots: Array,
    scale: float,
    out: Array,
    head: Any,
) -> None:
    """Prompts: lanes are query rows, which makes both products one matrix times one panel."""
    dim, length = query.shape[2], seen[-1]
    own_keys, own_values = _aligned(length * dim), _aligned(length * dim)
    scores, panel = _aligned(length * WIDE), _aligned(dim * WIDE)
    one_row = np.empty(dim, np.float32)
    for key in range(length):
        store(own_keys, key * dim, load(keys, slots[key], head))
        store(own_values, key * dim, load(values, slots[key], head))
    for first in range(0, len(rows), WIDE):
        for lane in range(WIDE):
            row = min(first + lane, len(rows) - 1)
            store(one_row, 0, load(query, rows[row], head) * splat(scale, head))
            for i in range(dim):
                panel[i * WIDE + lane] = one_row[i]
        for key in range(0, length, ROWS):
            some, into = (own_keys, key * dim, dim, 1), (scores, key * WIDE, WIDE)
            multiply(some, (panel, 0), into, length - key, dim, (0, 0))
        for lane in range(min(WIDE, len(rows) - first)):
            for key in range(seen[first + lane], length):
                scores[key * WIDE + lane] = -np.inf
        peak, mass = load(scores, 0, WIDE), splat(0, WIDE)
        for key in range(length):
            peak = max(peak, load(scores, key * WIDE, WIDE))
        for key in range(length):
            weights = exp(load(scores, key * WIDE, WIDE) - peak)
            store(scores, key * WIDE, weights)
            mass += weights
        for i in range(0, dim, ROWS):
            some, into = (own_values, i, 1, dim), (panel, i * WIDE, WIDE)
            multiply(some, (scores, 0), into, dim - i, length, (0, 0))
        for i in range(dim):
            store(panel, i * WIDE, load(panel, i * WIDE, WIDE) / mass)
        for lane in range(min(WIDE, len(rows) - first)):
            for i in range(dim):
                one_row[i] = panel[i * WIDE + lane]
            store(out, rows[first + lane], load(one_row, 0, head))
