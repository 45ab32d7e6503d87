"""Decide which tokens the next forward pass computes. No tensors here."""

from array import array
from collections import deque
from typing import NamedTuple

from solver.engine.prefix_cache import SCRATCH, Parent, PrefixCache
from solver.engine.sequence import Sequence

# Slots left for each running sequence to grow into, so that preemption stays rare.
_HEADROOM = 16
# What one chain adds to the KV cache; the long few-shot prefixes are stored once for all.
_TOKENS_PER_CHAIN = 200
_FEWEST_PROBLEMS, _MOST_PROBLEMS = 2, 512


def problems_at_once(capacity: int, chains: int) -> int:
    """How many problems of so many chains each fill a KV cache."""
    return min(max(_FEWEST_PROBLEMS, capacity // (chains * _TOKENS_PER_CHAIN)), _MOST_PROBLEMS)


class Chunk(NamedTuple):
    """The last `len(writes)` positions of `slots` are computed in this pass."""

    sequence: Sequence
    slots: "array[int]"  # of the sequence's tokens, up to the end of this chunk
    writes: list[int]

    @property
    def needs_logits(self) -> bool:
        return len(self.slots) == len(self.sequence.tokens)


class Scheduler:
    """Tokens enter the cache when they are scheduled, not once they are computed.

    Each layer writes a whole pass's KV before it reads any, so prompts that arrive together
    share their prefix within one pass.
    """

    def __init__(self, capacity: int, batch_tokens: int) -> None:
        self.cache = PrefixCache(capacity)
        self.batch_tokens = batch_tokens
        self.waiting: deque[Sequence] = deque()
        self._running: dict[Sequence, array[int]] = {}  # oldest first

    def schedule(self) -> list[Chunk]:
        chunks: list[Chunk] = []
        room, preempted = self.batch_tokens, False
        for sequence in list(self._running):
            while room and sequence in self._running:
                if chunk := self._extend(sequence, room):
                    chunks.append(chunk)
                    room -= len(chunk.writes)
                    break
                self._preempt_youngest()
                preempted = True
        while self.waiting and room and not preempted:
            sequence = self.waiting.popleft()
            self._running[sequence] = array("q")
            spare = _HEADROOM * len(self._running) if chunks else 0
            if not (chunk := self._extend(sequence, room, spare)):
                self._preempt_youngest()
                break
            chunks.append(chunk)
            room -= len(chunk.writes)
        return chunks

    def retire(self) -> list[Sequence]:
        """Remove the finished sequences. Their KV stays cached until its room is needed."""
        finished = [sequence for sequence in self._running if sequence.finished]
        for sequence in finished:
            self.cache.release(self._running.pop(sequence))
        return finished

    def forget(self) -> None:
        """Drop all KV: after a failed pass, some slots hold nothing."""
        while self._running:
            self._preempt_youngest()
        self.cache = PrefixCache(self.cache.capacity)

    def _extend(self, sequence: Sequence, room: int, spare: int = 0) -> Chunk | None:
        slots = self._running[sequence]
        slots.extend(self.cache.match(_tip(sequence, slots), sequence.tokens[len(slots) :]))
        missing = sequence.tokens[len(slots) :]
        if len(missing) + spare > self.cache.available:
            return None
        if not missing:
            # Logits are not cached, so the last token runs again and its KV is thrown away.
            return Chunk(sequence, slots, [SCRATCH])
        writes = self.cache.insert(_tip(sequence, slots), missing[:room])
        sequence.computed += max(0, min(len(writes), sequence.prompt_length - len(slots)))
        slots.extend(writes)
        return Chunk(sequence, slots, writes)

    def _preempt_youngest(self) -> None:
        sequence, slots = self._running.popitem()
        self.cache.release(slots)
        self.waiting.appendleft(sequence)


def _tip(sequence: Sequence, slots: "array[int]") -> Parent:
    return slots[-1] if slots else sequence.adapter
