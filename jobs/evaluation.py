"""Run experiments over a data set on Ray, into a run folder."""

import logging
import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from cluster.backlog import Problem, Task
from cluster.claim import Claim
from cluster.store import RunStore
from cluster.writer import Writer
from jobs.config import Config, Run, load_config
from jobs.data.problems import load_problems, select
from jobs.data.spec import DataSpec
from jobs.experiments import expand
from jobs.identity import Identity, identify
from jobs.progress import Progress
from jobs.resume import StoredRun, stored_models
from jobs.sources import Sources, is_ray_job
from jobs.terminal import show_log
from solver.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

    from cluster.replica import Report

log = logging.getLogger("dualtrack")


def evaluate(config: str | os.PathLike[str] | None = None, **options: Any) -> "pd.DataFrame":
    """Takes the options of `dualtrack evaluate`, and returns the rows that they ask for."""
    show_log()
    evaluation = Evaluation(load_config(config, options))
    evaluation.run()
    return evaluation.results()


class Evaluation:
    """Building one checks all input that can be checked without Ray or weights."""

    def __init__(self, config: Config, problems: list[Problem] | None = None) -> None:
        """`problems` stand in for those of the configured data set."""
        run = config.run
        check_out(run.out)
        self._config = config
        self._dataset = problems or load_problems(run)
        self._problems = select(self._dataset, run)
        self.sources = Sources(run.runtime)
        stored = stored_models(RunStore(run.out)) if run.out else {}
        self.experiments = expand(config, self.sources, stored)
        if run.placement == "split" and not any(each.evaluator for each in self.experiments):
            raise UserError("--placement split needs a strategy that has an Evaluator")
        self._identities = identify(self.experiments, run.runtime, self.sources)
        self.store = RunStore(run.out or _default_out(run, self._identities))

    def run(self) -> None:
        if self._config.run.dry_run:
            from jobs.dry_run import print_plan

            _, tasks = self._plan()
            adapters, count = self.sources.adapters, len(self._problems)
            print_plan(self._config.run, self.experiments, adapters, tasks, count)
            return
        with Claim(self.store.folder) as claim:
            stored, tasks = self._plan()
            total = len(self._problems) * len(self.experiments)
            pending = sum(len(task.experiments) for task in tasks)
            log.info(
                "%s: %d experiment(s) on %d problem(s), %d of %d rows to compute",
                self.store.folder.location,
                *(len(self.experiments), len(self._problems), pending, total),
            )
            if tasks:
                self._compute(stored, tasks, claim)
            else:
                self.store.clear_for_resume(())

    def results(self, columns: Sequence[str] | None = None) -> "pd.DataFrame":
        """The requested rows, stored earlier or just now, in the order they were asked for."""
        from jobs.results import to_frame

        names = pa.array([experiment.name for experiment in self.experiments])
        ids = pa.array([problem.id for problem in self._problems])
        wanted = pc.field("experiment").isin(names) & pc.field("problem_id").isin(ids)
        rows = self.store.read("results", columns, wanted)
        places = pa.table(
            [pc.index_in(rows["experiment"], names), pc.index_in(rows["problem_id"], ids)],
            ["experiment", "problem"],
        )
        order = pc.sort_indices(places, [(name, "ascending") for name in places.column_names])
        return to_frame(rows.take(order))

    def _plan(self) -> tuple[StoredRun, list[Task]]:
        stored = StoredRun(self.store, self._dataset)
        stored.check(self.experiments, self._identities)
        return stored, stored.tasks(self._problems, self.experiments)

    def _compute(self, stored: StoredRun, tasks: list[Task], claim: Claim) -> None:
        from cluster.driver import Driver, Timeouts
        from cluster.placement import Placement
        from cluster.replica import Job
        from cluster.session import ray_session

        def settle_dtype(report: "Report") -> None:
            """The first replica decides what "auto" means. Only then is the run touched."""
            if not dtypes:
                for identity in self._identities.values():
                    if "dtype" in identity:
                        identity["dtype"] = report.dtype
                stored.check(self.experiments, self._identities)
                stored.record(self._config, self._identities)
                retried = {(e.name, task.problem.id) for task in tasks for e in task.experiments}
                self.store.clear_for_resume(stored.failed & retried)
            dtypes.add(report.dtype)
            if len(dtypes) > 1:
                raise UserError(f"the cluster's GPUs mix {sorted(dtypes)}; --set dtype=float16")

        dtypes: set[str] = set()
        run = self._config.run
        earlier = [
            verdicts[problem.id]
            for verdicts in (stored.finished[each.name] for each in self.experiments)
            for problem in self._problems
            if problem.id in verdicts
        ]
        job = Job(self.experiments, self.sources.adapters, run.runtime)
        split = run.placement == "split"
        placement = Placement(run.replicas, run.gpus_per_replica, split, run.device)
        timeouts = Timeouts(run.start_timeout, run.hang_timeout)
        total = len(self._problems) * len(self.experiments)
        with Progress(total, earlier) as progress, ray_session():
            writer = Writer(self.store, claim, progress.committed)
            Driver(job, placement, timeouts, writer, settle_dtype, progress.tick).run(tasks)


def check_out(out: str | None) -> None:
    """A job runs in Ray's temporary copy of the working directory."""
    if not is_ray_job() or (out and "://" in out):
        return
    path = Path(out or ".").expanduser()
    if not path.is_absolute() or "runtime_resources" in path.parts:
        raise UserError(
            "under ray job submit, --out must be a URI or an absolute path on lasting storage: "
            f"{out or 'the default'} would vanish with Ray's copy of the working directory"
        )


def _default_out(run: Run, identities: dict[str, Identity]) -> Path:
    """The same command gets the same folder, and so resumes."""
    slicing = {"offset", "limit", "subset", "subset_seed"}
    data = run.model_dump(include=DataSpec.model_fields.keys() - slicing)
    digest = sha256(ascii((data, identities)).encode()).hexdigest()
    return Path("runs", f"{Path(run.data).stem}-{digest[:8]}")
