"""The driver's view of one replica: its actors, its state and the tasks that it holds."""

import time
from dataclasses import replace
from typing import Any

import ray
from ray.util.placement_group import placement_group, remove_placement_group
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from cluster.backlog import Task
from cluster.placement import Slot
from cluster.replica import Replica

# Ray's default of 1,000 could leave a pulse queued behind the problems.
_Actor: Any = ray.remote(max_concurrency=100_000)(Replica)  # type: ignore[call-overload]


class Handle:
    def __init__(self, job_ref: Any, slot: Slot, number: int, split: bool) -> None:
        self.slot = slot
        self.name = str(number)
        self.placed = False  # it has answered, so Ray has found room for it
        self.checked = False
        self.loading_since = float("inf")
        self.room = 0  # how many tasks it may hold; 0 until its models are loaded
        self.tasks: dict[Task, None] = {}
        self.generated = 0
        self.awaiting_pulse = False
        self.last_progress = time.monotonic()
        self._group: Any = None
        where = {"ray.io/node-id": slot.node_id} if slot.node_id else {}
        if split:
            self.actors = self._start_pair(job_ref, number, where)
        else:
            actor = _Actor.options(
                num_cpus=slot.cpus,
                num_gpus=slot.gpus,
                label_selector=where,
                scheduling_strategy="SPREAD",
            )
            self.actors = [actor.remote(job_ref, slot, number, "both")]

    def kill(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        if self._group:
            remove_placement_group(self._group)

    def _start_pair(self, job_ref: Any, number: int, where: dict[str, str]) -> list[Any]:
        """One bundle keeps two halves of a GPU on the same card; two GPUs get a bundle each."""
        slot = self.slot
        bundles = [{"GPU": 1.0}] * 2 if slot.gpus > 1 else [{"CPU": slot.cpus, "GPU": slot.gpus}]
        self._group = placement_group(
            bundles, "PACK", bundle_label_selector=[where] * len(bundles) if where else None
        )
        half = replace(slot, threads=max(1, slot.threads // 2))

        def actor(bundle: int) -> Any:
            inside = PlacementGroupSchedulingStrategy(self._group, bundle)
            return _Actor.options(num_cpus=0, num_gpus=slot.gpus / 2, scheduling_strategy=inside)

        evaluator = actor(len(bundles) - 1).remote(job_ref, half, number, "evaluator")
        return [actor(0).remote(job_ref, half, number, "decomposer", evaluator), evaluator]
