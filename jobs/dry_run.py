"""Show what `evaluate` would do."""

from collections import Counter
from collections.abc import Mapping

from cluster.backlog import Task
from cluster.phases import group_by_models
from jobs.config import Run
from jobs.terminal import console, table, text
from solver.engine.memory import GB
from solver.host import Host
from solver.specs import Adapter, Experiment, ModelSpec, Runtime
from solver.strategies.scoring import ScoresSteps


def print_plan(
    run: Run,
    experiments: list[Experiment],
    adapters: Mapping[str, Adapter],
    tasks: list[Task],
    problems: int,
) -> None:
    pending = Counter(each.name for task in tasks for each in task.experiments)
    rows: list[list[object]] = [
        [
            each.name,
            each.strategy_name,
            _describe(each.decomposer),
            _describe(each.evaluator) if each.evaluator else _own_evaluator(each),
            each.budget or "",
            each.seed,
            problems - pending[each.name],
            pending[each.name],
        ]
        for each in experiments
    ]
    headings = ["experiment", "strategy", "decomposer", "evaluator", "budget", "seed"]
    out = console()
    out.print(table([*headings, "stored", "to run"], rows, text_columns=4))
    specs = [spec for experiment in experiments for spec in experiment.models]
    dtypes = (
        {"on a CPU": "float32", "on a GPU": "bfloat16"} if run.dtype == "auto" else {"": run.dtype}
    )
    for where, dtype in dtypes.items():
        host = Host(specs, adapters, Runtime("cpu", dtype, kv_cache_gb=run.kv_cache_gb))  # type: ignore[arg-type]
        needed = max(
            host.needed_bytes(list({each: 0 for e in group for each in e.checkpoints}))
            for group in group_by_models(experiments)
        )
        out.print(text(f"A replica needs at least {needed / GB:.1f} GB in {dtype} {where}".strip()))


def _own_evaluator(experiment: Experiment) -> str:
    return experiment.strategy.evaluator if isinstance(experiment.strategy, ScoresSteps) else ""


def _describe(spec: ModelSpec) -> str:
    checkpoint = spec.checkpoint
    extras = [
        checkpoint.quantization == "nf4" and "(NF4)",
        spec.adapter and f"+ {spec.adapter}",
        checkpoint.endpoint and f"at {checkpoint.endpoint}",
    ]
    return " ".join([checkpoint.name, *(extra for extra in extras if isinstance(extra, str))])
