"""Order a sweep so that each model is loaded once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cluster.backlog import Task
from solver.engine.scheduler import problems_at_once
from solver.specs import Checkpoint, Experiment


@dataclass(frozen=True)
class Phase:
    """Experiments whose models a replica holds at the same time."""

    experiments: list[Experiment]
    tasks: list[Task]

    @property
    def names(self) -> list[str]:
        return [experiment.name for experiment in self.experiments]

    def room(self, kv_tokens: int) -> int:
        """How many problems fill a KV cache. Budgets of one method share their calls."""
        lines = {(e.strategy_name, repr(e.strategy), e.decomposer): e for e in self.experiments}
        chains = sum(experiment.strategy.chains for experiment in lines.values())
        return problems_at_once(kv_tokens, chains)


def group_by_models(experiments: Sequence[Experiment]) -> list[list[Experiment]]:
    """An experiment without an Evaluator joins the first group that has its Decomposer."""
    groups: dict[tuple[Checkpoint, ...], list[Experiment]] = {}
    for experiment in sorted(experiments, key=lambda each: each.evaluator is None):
        wanted = experiment.checkpoints
        home = next((key for key in groups if key[: len(wanted)] == wanted), wanted)
        groups.setdefault(home, []).append(experiment)
    # Neighbours with the same Decomposer keep it loaded.
    order = list(dict.fromkeys(each.decomposer.checkpoint for each in experiments))
    return [groups[key] for key in sorted(groups, key=lambda key: order.index(key[0]))]


def plan_phases(tasks: Sequence[Task]) -> list[Phase]:
    pending = {each.name: each for task in tasks for each in task.experiments}
    phases = []
    for group in group_by_models(list(pending.values())):
        names = {experiment.name for experiment in group}
        parts = (
            replace(task, experiments=tuple(e for e in task.experiments if e.name in names))
            for task in tasks
        )
        phases.append(Phase(group, [task for task in parts if task.experiments]))
    return phases
