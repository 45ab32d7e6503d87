"""The actor that pins a GPU, or a share of the CPUs, and runs whole problems on its models."""

import asyncio
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import psutil
import ray

from cluster.placement import Slot
from cluster.rows import Record, record
from solver.engine.engine import compute
from solver.errors import EngineError, ProblemError, UserError
from solver.model import Completion, Model, Prompt, Request
from solver.outcome import solve_all
from solver.specs import Adapter, Checkpoint, Experiment, ModelSpec, Runtime

if TYPE_CHECKING:
    from solver.host import Host

# Which models an actor holds. In the split placement, the Decomposer's actor calls the other.
Duty = Literal["both", "decomposer", "evaluator"]


def _host(*arguments: Any) -> "Host":
    from solver.host import Host  # late, so that a node without torch can say so

    return Host(*arguments)


@dataclass(frozen=True)
class Job:
    """What every replica is told, once."""

    experiments: Sequence[Experiment]
    adapters: Mapping[str, Adapter]
    runtime: Runtime
    make_host: Callable[..., "Host"] = _host


@dataclass(frozen=True)
class Report:
    name: str
    device: str
    dtype: str


@dataclass(frozen=True)
class Pulse:
    generated: int  # tokens so far
    awaiting_server: bool  # which is no hang, since those requests time out by themselves


class Replica:
    def __init__(self, job: Job, slot: Slot, number: int, duty: Duty, partner: Any = None) -> None:
        self._job = job
        self._experiments = {experiment.name: experiment for experiment in job.experiments}
        self._slot = slot
        self._duty = duty
        self._partner = partner
        self._node = ray.get_runtime_context().get_node_id()[:8]
        gpus = "+".join(f"gpu{index}" for index in ray.get_gpu_ids())
        self._name = f"{number}@{self._node}/{gpus or 'cpu'}"
        self._host: Host | None = None
        self._loading = asyncio.Lock()

    async def check(self, phases: list[list[str]]) -> Report:
        """Everything that can be known before weights load."""
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages for weights and KV
        job, slot = self._job, self._slot
        specs = [spec for experiment in job.experiments for spec in experiment.models]
        threads = min(slot.threads, psutil.cpu_count(logical=False) or slot.threads)
        with self._naming_the_node():
            host = self._host = await compute(
                lambda: job.make_host(specs, job.adapters, job.runtime, slot.memory_share, threads)
            )
            for names in phases:
                host.check_memory(self._on_my_device(names))
        return Report(self._name, host.device, host.dtype)

    async def load(self, names: list[str]) -> int | None:
        """Load what these experiments need. Returns the size of the KV cache in tokens."""
        mine, together = self._checkpoints(names, self._duty), self._on_my_device(names)
        async with self._loading:  # the next phase can begin while a late replica still loads
            with self._naming_the_node():
                await self.host.load(mine, together)
            return self.host.kv_tokens

    async def solve(self, question: str, names: list[str]) -> list[Record]:
        experiments = [self._experiments[name] for name in names]
        evaluators: Mapping[ModelSpec, Model] = self.host.models
        if self._partner:
            specs = {experiment.evaluator for experiment in experiments}
            evaluators = {spec: _RemoteModel(self._partner, spec) for spec in specs if spec}
        outcomes = await solve_all(question, experiments, self.host.models, evaluators)
        return [record(*pair, self._name) for pair in zip(experiments, outcomes, strict=True)]

    async def generate(self, spec: ModelSpec, request: Request) -> Completion:
        return await self.host.models[spec].generate(request)

    async def choose(self, spec: ModelSpec, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        return await self.host.models[spec].choose(prompt, options)

    async def pulse(self) -> Pulse:
        pulses = [Pulse(self._host.generated, self._host.awaiting_server)] if self._host else []
        if self._partner:
            pulses.append(await self._partner.pulse.remote())
        return Pulse(sum(p.generated for p in pulses), any(p.awaiting_server for p in pulses))

    @property
    def host(self) -> "Host":
        assert self._host, "check comes first"
        return self._host

    def _checkpoints(self, names: list[str], duty: Duty) -> list[Checkpoint]:
        roles = {"both": slice(None), "decomposer": slice(1), "evaluator": slice(1, None)}[duty]
        wanted = (each for name in names for each in self._experiments[name].checkpoints[roles])
        return list(dict.fromkeys(wanted))

    def _on_my_device(self, names: list[str]) -> list[Checkpoint]:
        own_gpu = self._slot.gpus > 1 and self._job.runtime.device != "cpu"
        if self._duty == "both" or own_gpu:
            return self._checkpoints(names, self._duty)
        return self._checkpoints(names, "decomposer") + self._checkpoints(names, "evaluator")

    @contextmanager
    def _naming_the_node(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            node = f"{self._node} ({ray.util.get_node_ip_address()})"
            raise UserError(f"node {node} lacks a dependency: {error}") from None


class _RemoteModel:
    def __init__(self, actor: Any, spec: ModelSpec) -> None:
        self._actor = actor
        self._spec = spec

    async def generate(self, request: Request) -> Completion:
        return await _reply(self._actor.generate.remote(self._spec, request))

    async def choose(self, prompt: Prompt, options: tuple[str, ...]) -> Completion:
        return await _reply(self._actor.choose.remote(self._spec, prompt, options))

    async def read(self, prompt: Prompt, depths: tuple[float, ...]) -> Completion:
        raise NotImplementedError("only a Decomposer is read, and it is never remote")


async def _reply(pending: Any) -> Completion:
    """Raise what the model raised. A lost partner is no fault of the problem's."""
    try:
        completion: Completion = await pending
    except ray.exceptions.RayError as error:
        if isinstance(cause := getattr(error, "cause", None), ProblemError | UserError):
            raise cause from None
        raise EngineError(
            f"the Evaluator's actor failed: {cause or type(error).__name__}"
        ) from None
    return completion
