"""A linear probe: from a Decomposer's hidden state to the chance that its solution ends right."""

import math
from dataclasses import dataclass, field
from hashlib import sha256

from solver.prompts import StepFormat


@dataclass(frozen=True)
class Probe:
    depths: tuple[float, ...]  # of the layers that it reads, as shares of them all
    weights: bytes = field(repr=False)  # float32
    bias: float
    step_format: StepFormat  # of the prompts that it was fitted on

    @property
    def digest(self) -> str:
        return sha256(repr(self).encode() + self.weights).hexdigest()

    def chance(self, state: bytes) -> float:
        import numpy as np

        x, weights = (np.frombuffer(each, np.float32) for each in (state, self.weights))
        return (1 + math.tanh((float(x @ weights) + self.bias) / 2)) / 2
