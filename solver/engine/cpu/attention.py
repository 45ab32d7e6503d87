"""Attention over the KV pool, read where it lies. `head` is a vector as wide as one head."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba import prange

from solver.engine.cpu.prefixes import PANEL_ROWS
from solver.engine.cpu.product import ROWS, multiply
from solver.engine.cpu.vectors import (
    NARROW,
    WIDE,
    Array,
    aligned,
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
        runs: Array,
        tokens: Array,
        covered: Array,
        scale: float,
        threads: int,
        out: Array,
    ) -> None:
        """`runs`, `tokens` and `covered` are the pass's `Prefixes`."""
        masses = np.empty(len(query) * query.shape[1], np.float32)  # as logarithms
        for thread in prange(threads if len(runs) else 0):
            for task in range(np.intp(thread), len(keys) * len(runs), threads):
                kv = keys, values, contexts
                _prefix(query, kv, runs, tokens, scale, (out, masses), task, splat(0, dim))
        # Tiles come costliest first, so dealing them out in turn is fair.
        for thread in prange(threads):
            for task in range(np.intp(thread), len(keys) * len(tiles), threads):
                kv = keys, values, contexts
                _tile(query, kv, tiles, covered, scale, (out, masses), task, splat(0, dim))

    return attend


@subroutine
def _prefix(
    query: Array,
    kv: tuple[Array, Array, Array],
    runs: Array,
    tokens: Array,
    scale: float,
    out: tuple[Array, Array],
    task: int,
    head: Any,
) -> None:
    keys, values, contexts = kv
    kv_head, run = divmod(task, len(runs))
    first, count, start, length = runs[run, 0], runs[run, 1], runs[run, 2], runs[run, 3]
    _, heads, dim = query.shape
    group = heads // len(keys)
    rows, seen = np.empty(count * group, np.intp), np.empty(count * group, np.intp)
    for row in range(count * group):
        rows[row] = (tokens[first + row // group] * heads + kv_head * group + row % group) * dim
        seen[row] = length
    slots = np.empty(length, np.uintp)
    for key in range(length):
        slots[key] = (kv_head * keys.shape[1] + contexts[start + key]) * dim
    _by_panels(query, keys, values, rows, seen, slots, scale, out, head)


@subroutine
def _tile(
    query: Array,
    kv: tuple[Array, Array, Array],
    tiles: Array,
    covered: Array,
    scale: float,
    out: tuple[Array, Array],
    task: int,
    head: Any,
) -> None:
    keys, values, contexts = kv
    kv_head, tile = divmod(task, len(tiles))
    first, count = tiles[tile, 0], tiles[tile, 1]
    start, length = tiles[tile, 2] + covered[tile], tiles[tile, 3] - covered[tile]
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
    if len(rows) < PANEL_ROWS:
        _row_by_row(query, keys, values, rows, seen, slots, scale, out, covered[tile] > 0, head)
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
    results: tuple[Array, Array],
    resumes: bool,
    head: Any,
) -> None:
    """Decoding: lanes are a head's dimensions. A prefix's result counts as one more key."""
    out, log_masses = results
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
        before = log_masses[rows[row] // dim] if resumes else np.float32(-np.inf)
        peak = max(largest(peaks), before)
        peaks = splat(peak, NARROW)
        for at in range(start, end, NARROW):
            weights = exp(load(scores, at, NARROW) - peaks)
            store(scores, at, weights)
            mass += weights
        masses[row] = total(mass)
        if resumes:
            earlier = np.exp(before - peak)
            masses[row] += earlier
            store(mixed, row * dim, load(out, rows[row], head) * splat(earlier, head))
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
def _by_panels(
    query: Array,
    keys: Array,
    values: Array,
    rows: Array,
    seen: Array,
    slots: Array,
    scale: float,
    results: tuple[Array, Array],
    head: Any,
) -> None:
    """Prompts: lanes are query rows, which makes both products one matrix times one panel."""
    out, log_masses = results
    dim, length = query.shape[2], seen[-1]
    own_keys, own_values = aligned(length * dim), aligned(length * dim)
    scores, panel = aligned(length * WIDE), aligned(dim * WIDE)
    one_row, sums = np.empty(dim, np.float32), np.empty(WIDE, np.float32)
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
        store(scores, 0, peak)
        store(sums, 0, mass)
        for lane in range(min(WIDE, len(rows) - first)):
            log_masses[rows[first + lane] // dim] = scores[lane] + np.log(sums[lane])
            for i in range(dim):
                one_row[i] = panel[i * WIDE + lane]
            store(out, rows[first + lane], load(one_row, 0, head))
