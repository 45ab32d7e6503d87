"""Find the prefixes that many short tiles share, such as a few-shot prompt.

Their rows attend to such a prefix together, as a prompt's rows do, which is several times faster.
"""

from typing import NamedTuple

import numpy as np

from solver.engine.cpu.vectors import WIDE, Array
from solver.engine.layout import Runs

# With fewer query rows than this, most lanes of a panel would idle.
PANEL_ROWS = WIDE * 3 // 8
SHORTEST = 96


class Prefixes(NamedTuple):
    runs: Runs  # their first rows count in `tokens`
    tokens: Array  # rows of the pass
    lengths: Array  # for each tile, how many of its keys are covered here


def shared_prefixes(tiles: Runs, contexts: Array, group: int) -> Prefixes:
    first, count, start, length = tiles.T
    short = np.flatnonzero((count * group < PANEL_ROWS) & (length - count >= SHORTEST))
    # Slots form a trie, so two contexts that meet at one position are equal up to it.
    _, families = np.unique(contexts[start[short] + SHORTEST - 1], return_inverse=True)
    runs, tokens, lengths = [], list[int](), np.zeros(len(tiles), np.int64)
    for family in np.flatnonzero(np.bincount(families, count[short]) * group >= PANEL_ROWS):
        members = short[families == family]
        slots = contexts[start[members, None] + np.arange((length - count)[members].min())]
        lengths[members] = shared = (slots == slots[0]).all(0).cumprod().sum()
        rows = [row for m in members for row in range(first[m], first[m] + count[m])]
        size = max(1, WIDE // group)
        for at in range(0, len(rows), size):
            runs.append((len(tokens) + at, min(size, len(rows) - at), start[members[0]], shared))
        tokens += rows
    return Prefixes(np.array(runs, np.int64).reshape(-1, 4), np.array(tokens, np.int64), lengths)
