"""A scheduled pass as a few flat tensors, which is all that the layers see of it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from solver.engine.scheduler import Chunk

# The query rows (tokens times the heads that share a KV head) that attend together.
TILE_ROWS = 64

# One row for each run of tokens: its first row in the pass, how many it has, where its context
# starts in `contexts`, and how long that context is, the run included.
Runs = NDArray[np.int64]


@dataclass(frozen=True)
class Layout:
    tokens: Tensor
    positions: Tensor
    writes: Tensor  # the slot of each token
    adapters: Tensor  # the number of each token's adapter, or 0
    contexts: Tensor  # the slots of every chunk's sequence, one after another
    tiles: Tensor  # the chunks, cut into runs of at most TILE_ROWS
    last_rows: Tensor  # where logits are due; never empty, so that no kernel need cope with that
    chunks: Runs
    adapted: bool  # whether any token has an adapter


def lay_out(
    chunks: list[Chunk], group: int, adapters: Mapping[str | None, int], device: torch.device
) -> Layout:
    """`group` is how many query heads share a KV head."""
    tokens: list[int] = []
    writes: list[int] = []
    facts = []
    for sequence, slots, written in chunks:
        length = len(slots)
        tokens += sequence.tokens[length - len(written) : length]
        writes += written
        due = length == len(sequence.tokens)
        facts.append((len(written), length, adapters.get(sequence.adapter, 0), due))
    counts, lengths, numbers, are_due = np.array(facts, np.int64).T
    ends = counts.cumsum()
    runs = np.stack([ends - counts, counts, lengths.cumsum() - lengths, lengths], 1)
    arrays = (
        np.array(tokens, np.int64),
        np.arange(len(tokens)) + (lengths - ends).repeat(counts),
        np.array(writes, np.int64),
        numbers.repeat(counts),
        np.frombuffer(bytearray().join(chunk.slots for chunk in chunks), np.int64),
        _tiles(runs, max(1, TILE_ROWS // group)),
        (ends[are_due > 0] if are_due.any() else ends[-1:]) - 1,
    )
    tensors = [torch.from_numpy(each).to(device) for each in arrays]
    return Layout(*tensors, runs, bool(numbers.any()))  # type: ignore[arg-type, call-arg]


def _tiles(runs: Runs, size: int) -> Runs:
    pieces = -(-runs[:, 1] // size)
    first, count, start, length = runs.repeat(pieces, 0).T
    skipped = (np.arange(len(first)) - (pieces.cumsum() - pieces).repeat(pieces)) * size
    own = np.minimum(size, count - skipped)
    tiles = np.stack([first + skipped, own, start, length - count + skipped + own], 1)
    costliest_first: Runs = tiles[np.argsort(-own * tiles[:, 3], kind="stable")]
    return costliest_first
