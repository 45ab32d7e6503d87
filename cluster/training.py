"""Run a training function on Ray Train workers, and bring what they report to the driver."""

import ipaddress
import logging
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchConfig, TorchTrainer
from ray.train.torch import config as torch_config
from ray.util.queue import Empty, Queue

from cluster import nodes
from cluster.interrupts import deferred_interrupts
from cluster.placement import Placement, Slot
from cluster.session import ray_session
from solver.errors import UserError, first_line
from solver.specs import Device

log = logging.getLogger("dualtrack")

Emit = Callable[[Any], None]
# Takes `emit`, the number of workers, and whether each has a GPU.
Fit = Callable[[Emit, int, bool], None]

_TICK_SECONDS = 0.2
_QUEUED_EVENTS = 8  # a checkpoint can be a gigabyte
_STARTED = "started"


def run_workers(
    fit: Fit,
    on_event: Emit,
    workers: int | None,
    device: Device,
    batch_size: int,
    start_timeout: float,
) -> None:
    """By default, as many of the cluster's GPUs as share a batch evenly, or one CPU worker."""
    with (
        # Without a dashboard, as in a local session, Ray Train logs tracebacks that mean nothing.
        patch.object(ray_constants, "RAY_LOG_TO_DRIVER", "RAY_ADDRESS" in os.environ),
        ray_session(),
        TemporaryDirectory() as storage,
        deferred_interrupts() as raise_if_stopped,
    ):
        slot, workers = _layout(workers, device, batch_size)
        log.info("Starting %d Ray Train worker(s)", workers)
        here = {ray._raylet.RAY_NODE_ID_KEY: ray.get_runtime_context().get_node_id()}  # type: ignore[attr-defined]
        events = Queue(_QUEUED_EVENTS, actor_options={"num_cpus": 0, "label_selector": here})
        on_loopback = ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
        trainer = TorchTrainer(
            partial(_work, fit, events, workers, slot),
            torch_config=_LoopbackConfig(init_method=f"file://{storage}/meeting")
            if on_loopback
            else TorchConfig(),
            scaling_config=ScalingConfig(
                num_workers=workers,
                use_gpu=bool(slot.gpus),
                resources_per_worker={"CPU": slot.cpus, "GPU": slot.gpus},
            ),
            run_config=RunConfig(storage_path=storage),  # it stays empty: files come as events
        )
        ended = _in_background(trainer.fit)
        deadline: float | None = time.monotonic() + start_timeout
        while not (ended.done() and events.empty()):
            raise_if_stopped()
            if deadline and time.monotonic() > deadline:
                raise UserError(f"{workers} worker(s) were not placed in {start_timeout:g} s")
            with suppress(Empty):
                event, deadline = events.get(timeout=_TICK_SECONDS), None
                if isinstance(event, UserError):
                    raise event
                if event != _STARTED:
                    on_event(event)
        if error := ended.exception():
            cause = str(error).strip().splitlines()[-1:] or [first_line(error)]
            raise UserError(f"a worker failed: {cause[0][:300]}; the same command resumes")


def _layout(workers: int | None, device: Device, batch_size: int) -> tuple[Slot, int]:
    cluster = nodes.all_nodes(nodes.launchable_nodes())
    on_gpus = Placement(device=device).gpus(cluster)
    placement = Placement(workers or (None if on_gpus else 1), on_gpus, device=device)
    nodes.check_room(placement, cluster)
    slots = placement.slots(cluster, batch_size)
    return slots[0], max(count for count in range(1, len(slots) + 1) if batch_size % count == 0)


def _in_background(function: Callable[[], object]) -> Future[object]:
    """Off the main thread, Ray Train leaves the signals to us. A daemon does not delay an exit."""
    ended: Future[object] = Future()

    def run() -> None:
        try:
            ended.set_result(function())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return ended


def _work(fit: Fit, events: Queue, workers: int, slot: Slot) -> None:
    import torch

    events.put(_STARTED)
    # accelerate would otherwise give each CPU worker a share of the machine's cores.
    os.environ["OMP_NUM_THREADS"] = str(slot.threads)
    torch.set_num_threads(slot.threads)
    try:
        fit(events.put, workers, bool(slot.gpus))
    except UserError as error:
        events.put(error)


class _LoopbackBackend(torch_config._TorchBackend):
    """torch's TCP meeting point listens on every interface, so these workers meet in a file."""

    def on_start(self, worker_group: Any, backend_config: TorchConfig) -> None:  # type: ignore[override]
        backend = "nccl" if worker_group.get_resources_per_worker().get("GPU") else "gloo"
        size, meeting = len(worker_group), backend_config.init_method
        join = partial(worker_group.execute_single_async, fn=_join, backend=backend, url=meeting)
        ray.get([join(rank, place=(rank, size)) for rank in range(size)])


def _join(backend: str, url: str, place: tuple[int, int]) -> None:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.update(
        GLOO_SOCKET_IFNAME=interface, NCCL_SOCKET_IFNAME=interface, MASTER_ADDR="127.0.0.1"
    )
    torch_config._set_torch_distributed_env_vars()
    torch_config._setup_torch_process_group(backend, *place, url)


@dataclass
class _LoopbackConfig(TorchConfig):
    @property
    def backend_cls(self) -> type[_LoopbackBackend]:
        return _LoopbackBackend
