"""Which slot of the KV pool holds which token: a trie with one node per slot."""

from collections import OrderedDict
from collections.abc import Sequence

# Takes padding and writes that nobody needs. It is never handed out.
SCRATCH = 0

# A slot, or an adapter's name at the start of a sequence: adapters share no KV.
Parent = int | str | None


class PrefixCache:
    """Sequences hold whole paths from a root, so a slot is idle only if all below it are."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._children: dict[tuple[Parent, int], int] = {}
        self._keys: list[tuple[Parent, int]] = [(None, -1)]
        self._holders = [0]
        # In eviction order: least recently used first, and children before their parents.
        self._idle: OrderedDict[int, None] = OrderedDict()

    @property
    def stored(self) -> int:
        return len(self._children)

    @property
    def available(self) -> int:
        return self.capacity - self.stored + len(self._idle)

    def match(self, parent: Parent, tokens: Sequence[int]) -> list[int]:
        """Hold and return the slots of as many of `tokens` as are stored below `parent`."""
        slots = []
        for token in tokens:
            if (slot := self._children.get((parent, token))) is None:
                break
            if not self._holders[slot]:
                del self._idle[slot]
            self._holders[slot] += 1
            slots.append(slot)
            parent = slot
        return slots

    def insert(self, parent: Parent, tokens: Sequence[int]) -> list[int]:
        """Hold and return new slots for `tokens`, which must be unmatched and `available`."""
        slots = []
        for token in tokens:
            if self.stored < self.capacity:
                slot = len(self._keys)
                self._keys.append((parent, token))
                self._holders.append(1)
            else:
                slot, _ = self._idle.popitem(last=False)
                del self._children[self._keys[slot]]
                self._keys[slot], self._holders[slot] = (parent, token), 1
            self._children[parent, token] = slot
            slots.append(slot)
            parent = slot
        return slots

    def release(self, path: Sequence[int]) -> None:
        for slot in reversed(path):
            self._holders[slot] -= 1
            if not self._holders[slot]:
                self._idle[slot] = None
