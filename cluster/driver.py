"""Keep the replicas full, replace those that die or hang, and pass their records to the writer."""

import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any

import ray

from cluster import nodes
from cluster.backlog import Backlog, Task
from cluster.handle import Handle
from cluster.interrupts import deferred_interrupts
from cluster.phases import Phase, plan_phases
from cluster.placement import Placement, Slot
from cluster.replica import Job, Pulse, Report
from cluster.rows import Record, record
from cluster.writer import Writer
from solver.errors import UserError, first_line
from solver.outcome import Outcome

log = logging.getLogger("dualtrack")

_TICK_SECONDS = 0.2
_SUPERVISE_SECONDS = 1.0
_QUIET_WAIT_SECONDS = 20.0
# Past these, the fault lies with neither a node nor a problem.
_MAX_FAILED_STARTS = 3
_MAX_DEATHS_IN_A_ROW = 25
_MAX_BLAMED_IN_A_ROW = 10


@dataclass(frozen=True)
class Timeouts:
    start: float  # seconds for a first replica to be placed, and for each to load
    hang: float  # seconds in which a busy replica generates nothing


class Driver:
    """One loop on the calling thread. Ray's replies queue up as events for it."""

    def __init__(
        self,
        job: Job,
        placement: Placement,
        timeouts: Timeouts,
        writer: Writer,
        on_checked: Callable[[Report], None],
        on_tick: Callable[[int, bool], None],
    ) -> None:
        """`on_checked` may refuse a replica before it loads. `on_tick` is told, once a second,
        how many tokens have been generated and whether problems are being solved."""
        self._timeouts = timeouts
        self._writer = writer
        self._on_checked = on_checked
        self._on_tick = on_tick
        self._launchable = nodes.launchable_nodes()
        self._remote_only = all(c.endpoint for e in job.experiments for c in e.checkpoints)
        cluster = nodes.all_nodes(self._launchable)
        gpus = 0 if self._remote_only else placement.gpus(cluster)
        self._placement = replace(placement, gpus_per_replica=gpus)
        if not self._remote_only:
            nodes.check_room(self._placement, cluster)
        # Never "auto" on a replica: one whose GPU is unusable must fail, not crawl on the CPU.
        on_gpu = gpus and placement.device != "cpu"
        self._runtime = replace(job.runtime, device="cuda" if on_gpu else "cpu")
        self._job_ref = ray.put(replace(job, runtime=self._runtime))
        self._events: SimpleQueue[tuple[Handle, Future[Any], Callable[[Any], None]]] = SimpleQueue()
        self._handles: list[Handle] = []
        self._numbers = count()
        self._phases: list[Phase] = []
        self._backlog = Backlog([])
        self._generated = self._failed_starts = self._deaths_in_a_row = 0
        self._blamed_in_a_row: set[str] = set()
        self._unplaced_since = time.monotonic()
        self._said_waiting = False

    def run(self, tasks: Sequence[Task]) -> None:
        self._phases = plan_phases(tasks)
        with deferred_interrupts() as raise_if_interrupted:
            try:
                while self._phases:
                    self._run_phase(raise_if_interrupted)
                    del self._phases[0]
            finally:
                try:
                    self._writer.commit()
                finally:
                    for handle in self._handles:
                        handle.kill()

    def _run_phase(self, raise_if_interrupted: Callable[[], None]) -> None:
        self._backlog = Backlog(self._phases[0].tasks)
        for handle in self._handles:
            if handle.checked:
                self._load(handle)
        supervised = 0.0
        while self._unfinished():
            if time.monotonic() - supervised >= _SUPERVISE_SECONDS:
                self._supervise()
                supervised = time.monotonic()
            self._dispatch()
            self._handle_events()
            self._writer.commit_if_due()
            raise_if_interrupted()

    def _unfinished(self) -> int:
        return len(self._backlog) + sum(len(handle.tasks) for handle in self._handles)

    def _dispatch(self) -> None:
        # The first replica to load must leave work for those still loading.
        placed = sum(handle.placed for handle in self._handles)
        fair_share = math.ceil(self._unfinished() / max(1, placed))
        for handle in self._handles:
            if not handle.tasks and handle.room:
                handle.last_progress = time.monotonic()
            for task in self._backlog.take(handle.tasks, min(handle.room, fair_share)):
                self._solve(handle, task)

    def _solve(self, handle: Handle, task: Task) -> None:
        def solved(records: list[Record]) -> None:
            del handle.tasks[task]
            handle.last_progress = time.monotonic()
            self._deaths_in_a_row = 0
            self._blamed_in_a_row.clear()
            for each in records:
                self._writer.add(task.problem, each)

        handle.tasks[task] = None
        names = [experiment.name for experiment in task.experiments]
        self._when(handle, handle.actors[0].solve.remote(task.problem.question, names), solved)

    def _supervise(self) -> None:
        now = time.monotonic()
        for handle in list(self._handles):
            if handle.placed and now - handle.last_progress > self._timeouts.hang:
                self._bury(handle, f"it made no progress for {self._timeouts.hang:g} s")
            elif not handle.room and now - handle.loading_since > self._timeouts.start:
                self._bury(handle, f"it did not load in {self._timeouts.start:g} s (start_timeout)")
            elif not handle.awaiting_pulse:
                self._pulse(handle)
        self._staff()
        self._check_waiting(now)
        self._on_tick(self._generated, any(handle.tasks for handle in self._handles))

    def _staff(self) -> None:
        """Start the replicas that the cluster has room for now: nodes come and go."""
        problems = self._unfinished()
        if self._remote_only:  # beside the driver, where a `localhost` endpoint is
            wanted = [Slot(0, 0, 1, 1, ray.get_runtime_context().get_node_id())]
        else:
            cluster = nodes.all_nodes(self._launchable)
            wanted = self._placement.slots(cluster, problems)
            alive = {None, *(node.id for node in cluster)}
            for handle in [each for each in self._handles if each.slot.node_id not in alive]:
                self._bury(handle, "its node left the cluster")
        missing = Counter(wanted) - Counter(handle.slot for handle in self._handles)
        for slot in list(missing.elements())[: max(0, len(wanted) - len(self._handles))]:
            self._start(slot)

    def _check_waiting(self, now: float) -> None:
        if any(handle.placed for handle in self._handles):
            self._unplaced_since, self._said_waiting = now, False
        elif (waited := now - self._unplaced_since) > self._timeouts.start:
            raise UserError(f"no replica was placed in {waited:.0f} s: {self._shortage()}")
        elif waited > _QUIET_WAIT_SECONDS and not self._said_waiting:
            self._said_waiting = True
            log.info("Waiting for a replica to be placed: %s", self._shortage())

    def _shortage(self) -> str:
        kind = "GPU" if self._placement.gpus_per_replica else "CPU"
        free, total = ray.available_resources().get(kind, 0), ray.cluster_resources().get(kind, 0)
        return f"{free:g} of the cluster's {total:g} {kind}s are free"

    def _start(self, slot: Slot) -> None:
        def checked(reports: list[Report]) -> None:
            handle.name, handle.checked, handle.placed = reports[0].name, True, True
            self._on_checked(reports[0])
            self._load(handle)

        split = self._placement.split and not self._remote_only
        handle = Handle(self._job_ref, slot, next(self._numbers), split)
        self._handles.append(handle)
        self._pulse(handle)
        self._when_all(handle, "check", [phase.names for phase in self._phases], checked)

    def _load(self, handle: Handle) -> None:
        def loaded(kv_tokens: list[int | None]) -> None:
            if phase is not self._phases[0]:  # others finished that phase meanwhile
                return
            self._failed_starts = 0
            local = [tokens for tokens in kv_tokens if tokens]
            handle.room = phase.room(min(local)) if local else self._runtime.endpoint_concurrency
            log.info("Replica %s is ready for %d problems at once", handle.name, handle.room)

        phase, handle.room, handle.loading_since = self._phases[0], 0, time.monotonic()
        self._when_all(handle, "load", phase.names, loaded)

    def _pulse(self, handle: Handle) -> None:
        def beat(pulse: Pulse) -> None:
            generated = pulse.generated
            handle.loading_since = min(handle.loading_since, time.monotonic())
            if generated != handle.generated or pulse.awaiting_server or not handle.tasks:
                handle.last_progress = time.monotonic()
            self._generated += max(0, generated - handle.generated)
            handle.generated, handle.placed, handle.awaiting_pulse = generated, True, False

        handle.awaiting_pulse = True
        self._when(handle, handle.actors[0].pulse.remote(), beat)

    def _bury(self, handle: Handle, cause: str) -> None:
        self._handles.remove(handle)
        handle.kill()
        self._deaths_in_a_row += bool(handle.tasks)
        self._failed_starts += not handle.room and not any(each.room for each in self._handles)
        if self._failed_starts >= _MAX_FAILED_STARTS + len(self._handles):
            raise UserError(f"replicas keep dying before they are ready: {cause}")
        too_many_deaths = self._deaths_in_a_row >= _MAX_DEATHS_IN_A_ROW + len(self._handles)
        if too_many_deaths or len(self._blamed_in_a_row) >= _MAX_BLAMED_IN_A_ROW:
            raise UserError(f"replicas keep dying without finishing a problem: {cause}")
        log.warning("Lost replica %s with %d problem(s): %s", handle.name, len(handle.tasks), cause)
        for task in self._backlog.put_back(list(handle.tasks)):
            self._deaths_in_a_row = 0
            self._blamed_in_a_row.add(task.problem.id)
            failure = Outcome.failed(f"it keeps killing its replica: {cause}")
            self._writer.add(task.problem, record(task.experiments[0], failure, handle.name))

    def _when(self, handle: Handle, reply: Any, then: Callable[[Any], None]) -> None:
        reply.future().add_done_callback(lambda done: self._events.put((handle, done, then)))

    def _when_all(
        self, handle: Handle, method: str, argument: object, then: Callable[[list[Any]], None]
    ) -> None:
        """Call a replica's actors in turn, since loading has a peak of memory."""
        replies: list[Any] = []

        def ask_next() -> None:
            if len(replies) == len(handle.actors):
                then(replies)
            else:
                self._when(
                    handle, getattr(handle.actors[len(replies)], method).remote(argument), got
                )

        def got(reply: object) -> None:
            replies.append(reply)
            ask_next()

        ask_next()

    def _handle_events(self) -> None:
        try:
            events = [self._events.get(timeout=_TICK_SECONDS)]
        except Empty:
            return
        events += [self._events.get() for _ in range(self._events.qsize())]
        for handle, done, then in events:
            if handle not in self._handles:
                continue  # its tasks were requeued, so a late reply would count twice
            if (error := done.exception()) is None:
                then(done.result())
            else:
                self._bury(handle, _explain(error))


def _explain(error: BaseException) -> str:
    """One line on a replica's failure. Raises for those that a new replica would repeat."""
    cause = getattr(error, "cause", None) or error
    if isinstance(cause, UserError):
        raise UserError(str(cause)) from None
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if missing := [line for line in lines if line.startswith("ModuleNotFoundError")]:
        raise UserError(f"a node lacks a dependency: {missing[-1]}") from None
    if isinstance(error, ray.exceptions.RayActorError):
        return lines[-1][:300]
    return f"{type(cause).__name__}: {first_line(cause)}"[:300]
