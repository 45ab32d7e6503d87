"""The keys and values of every cached token."""

from torch import Tensor


class KVPool:
    def __init__(self, capacity: int) -> None:
        self._slots = capacity + 1  # and the scratch slot
        self._layers: dict[int, tuple[Tensor, Tensor]] = {}

    def layer(self, index: int, key: Tensor) -> tuple[Tensor, Tensor]:
        """Keys and values [kv_heads, slots, dim], shaped on first use after `key`."""
        if index not in self._layers:
            shape = key.shape[1], self._slots, key.shape[2]
            self._layers[index] = key.new_empty(shape), key.new_empty(shape)
        return self._layers[index]
