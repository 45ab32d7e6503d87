"""Which replicas a cluster should hold. No Ray calls here, only arithmetic on its nodes."""

import math
from dataclasses import dataclass

from solver.errors import UserError
from solver.specs import Device

# A GPU replica's own work is tokenizing and scheduling.
_MAX_THREADS_BESIDE_A_GPU = 4
# An autoscaler is asked for no more replicas than give each this many problems.
_PROBLEMS_WORTH_A_NODE = 64


@dataclass(frozen=True)
class Node:
    id: str | None  # None for a node that the autoscaler could start
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Slot:
    """What one replica asks Ray for."""

    cpus: float
    gpus: float
    threads: int
    memory_share: float  # of its GPU, or of its node if it computes on the CPU
    node_id: str | None = None


@dataclass(frozen=True)
class Placement:
    replicas: int | None = None
    gpus_per_replica: float | None = None
    split: bool = False
    device: Device = "auto"

    def gpus(self, nodes: list[Node]) -> float:
        if self.gpus_per_replica is not None:
            return self.gpus_per_replica
        has_gpus = any(node.gpus for node in nodes)
        return float(self.device == "cuda" or (self.device == "auto" and has_gpus))

    def slots(self, nodes: list[Node], problems: int) -> list[Slot]:
        gpus = self.gpus(nodes)
        slots = self._gpu_slots(nodes, gpus, problems) if gpus else self._cpu_slots(nodes)
        return slots[:problems]

    def check(self, nodes: list[Node]) -> None:
        """Refuse what these nodes can never hold: Ray would wait for it forever."""
        if not (gpus := self.gpus(nodes)):
            if not any(node.cpus and (node.id or self.replicas) for node in nodes):
                raise UserError("no node of the cluster offers a CPU or a GPU to run a replica on")
        elif (room := _room(nodes, gpus)) < (self.replicas or 1):
            raise UserError(
                f"{self.replicas or 1} replica(s) of {gpus:g} GPU(s) can never be scheduled: "
                f"the cluster's {sum(node.gpus for node in nodes):g} GPU(s) have room for {room}"
            )

    def _gpu_slots(self, nodes: list[Node], gpus: float, problems: int) -> list[Slot]:
        live = _room([node for node in nodes if node.id], gpus)
        worthwhile = min(_room(nodes, gpus), math.ceil(problems / _PROBLEMS_WORTH_A_NODE))
        hosts = [node for node in nodes if _room([node], gpus)]
        cpus = min((node.cpus / _room([node], gpus) for node in hosts), default=1)
        threads, share = max(1, int(cpus)), min(1, gpus)
        if self.device != "cpu":
            threads = min(threads, _MAX_THREADS_BESIDE_A_GPU)
        return [Slot(0, gpus, threads, share)] * (self.replicas or max(1, live, worthwhile))

    def _cpu_slots(self, nodes: list[Node]) -> list[Slot]:
        hosts = [node for node in nodes if node.cpus >= 1]
        if not self.replicas:
            return [Slot(int(n.cpus), 0, int(n.cpus), 1, n.id) for n in hosts if n.id]
        largest = max((int(node.cpus) for node in hosts), default=1)
        for cpus in range(largest, 0, -1):
            if sum(node.cpus // cpus for node in hosts) >= self.replicas:
                return [Slot(cpus, 0, cpus, cpus / largest)] * self.replicas
        per_cpu = math.ceil(self.replicas / max(1, sum(int(node.cpus) for node in hosts)))
        fraction = math.floor(10_000 / per_cpu) / 10_000  # Ray counts in ten-thousandths
        return [Slot(fraction, 0, 1, fraction / largest)] * self.replicas


def _room(nodes: list[Node], gpus: float) -> int:
    """How many replicas fit. A fraction cannot span two GPUs."""
    if gpus < 1:
        return sum(int(node.gpus) * int(1 / gpus) for node in nodes)
    return sum(int(node.gpus // gpus) for node in nodes)
