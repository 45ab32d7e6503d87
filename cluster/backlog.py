"""The problems still to solve, and what to do with those whose replica died."""

from collections import deque
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from solver.specs import Experiment

# After a second death, a problem may have only this share of its last batch for company.
_SHRINK = 4
_DEATHS_ALONE = 2


@dataclass(frozen=True, slots=True)
class Problem:
    id: str
    question: str
    gold: str | None = None


@dataclass(eq=False, slots=True)
class Task:
    """A problem with its unfinished experiments. They stay together to share their calls."""

    problem: Problem
    experiments: tuple[Experiment, ...]
    max_batch: float = float("inf")
    deaths: int = 0
    deaths_alone: int = 0


class Backlog:
    def __init__(self, tasks: Iterable[Task]) -> None:
        self._queue = deque(tasks)

    def __len__(self) -> int:
        return len(self._queue)

    def take(self, running: Collection[Task], room: int) -> list[Task]:
        """Tasks for a replica that is already running `running`, and may hold `room` in all."""
        taken: list[Task] = []
        limit = min([room, *(task.max_batch for task in running)])
        while self._queue:
            limit = min(limit, self._queue[0].max_batch)
            if len(running) + len(taken) >= limit:
                break
            taken.append(self._queue.popleft())
        return taken

    def put_back(self, batch: Sequence[Task]) -> list[Task]:
        """Requeue a dead replica's tasks, and return any that is proven to kill replicas.

        One death is bad luck. After that the batches shrink until the culprit runs alone, one
        experiment at a time, so that nothing innocent gets the blame.
        """
        for task in batch:
            task.deaths += 1
            if len(batch) == 1 and len(task.experiments) == 1:
                task.deaths_alone += 1
                if task.deaths_alone == _DEATHS_ALONE:
                    return [task]
            if task.deaths == 1:
                self._queue.appendleft(task)
                continue
            task.max_batch = max(1, len(batch) // _SHRINK)
            if len(batch) == 1:
                self._queue.extendleft(replace(task, experiments=(e,)) for e in task.experiments)
            else:
                self._queue.append(task)
        return []
