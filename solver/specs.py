"""Descriptions of models and experiments. They travel to replicas, and never import torch."""

from dataclasses import dataclass, field
from typing import Literal

from solver.probe import Probe
from solver.strategies import Strategy

Quantization = Literal["none", "nf4"]
Device = Literal["auto", "cuda", "cpu"]
DType = Literal["auto", "float32", "bfloat16", "float16"]
EngineKind = Literal["fast", "plain"]


@dataclass(frozen=True)
class Adapter:
    """A peft adapter's two files, so that no replica needs to see the driver's disk."""

    location: str
    config: str = field(repr=False)
    weights: bytes = field(repr=False)


@dataclass(frozen=True)
class Checkpoint:
    """One set of base weights: in this process, or behind an endpoint."""

    name: str
    revision: str | None = None  # the Hub commit
    quantization: Quantization = "none"
    endpoint: str | None = None
    encoder_decoder: bool = False
    served: str | None = None  # what the endpoint calls it, which is what results should say


@dataclass(frozen=True)
class ModelSpec:
    checkpoint: Checkpoint
    adapter: str | None = None


@dataclass(frozen=True)
class Runtime:
    """How checkpoints are run."""

    device: Device = "auto"
    dtype: DType = "auto"
    engine: EngineKind = "fast"
    kv_cache_gb: float | None = None
    endpoint_concurrency: int = 32
    endpoint_retries: int = 6
    endpoint_timeout: float = 300


@dataclass(frozen=True)
class Experiment:
    name: str
    method: str  # the name without the seed: what a report pools
    strategy_name: str
    strategy: Strategy
    decomposer: ModelSpec
    evaluator: ModelSpec | None = None
    budget: int | None = None
    seed: int = 0
    soft_budget: bool = False
    embedder: Checkpoint | None = None
    probe: Probe | None = None

    @property
    def models(self) -> list[ModelSpec]:
        return [model for model in (self.decomposer, self.evaluator) if model]

    @property
    def checkpoints(self) -> tuple[Checkpoint, ...]:
        return tuple(model.checkpoint for model in self.models)
