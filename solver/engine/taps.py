"""Hand hidden states to the sequences that ask for them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import rms_norm

from solver.engine.sequence import Sequence


class Taps:
    """A forward pass fills `states`: for each of `layers`, its input, one row a sequence."""

    def __init__(self, sequences: Iterable[Sequence], config: Any) -> None:
        self._readers = [(row, each) for row, each in enumerate(sequences) if each.depths]
        self._config = config
        self.layers = {self._layer(depth) for _, each in self._readers for depth in each.depths}
        self.states: dict[int, Tensor] = {}

    def deliver(self) -> None:
        """Each layer is scaled to unit RMS, since its norm says little and can be huge."""
        states = {
            layer: rms_norm(rows.float(), rows.shape[1:]).cpu()
            for layer, rows in self.states.items()
        }
        for row, sequence in self._readers:
            parts = [states[self._layer(depth)][row] for depth in sequence.depths]
            sequence.state = torch.cat(parts).numpy().tobytes()

    def _layer(self, depth: float) -> int:
        count: int = self._config.get_text_config().num_hidden_layers
        return min(round(depth * count), count - 1)
