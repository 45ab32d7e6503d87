"""Whatever dies, the run ends with the rows and calls of an undisturbed one."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from types import SimpleNamespace

import psutil
import pytest

from cluster.backlog import Problem, Task
from cluster.claim import Claim
from cluster.driver import Driver, Timeouts
from cluster.placement import Placement
from cluster.replica import Job
from cluster.session import ray_session
from cluster.store import RunStore
from cluster.writer import Writer
from solver import UserError
from solver.specs import Checkpoint, Experiment, ModelSpec, Runtime
from solver.strategies import ChainOfThought
from tests import runs

EARLY, LATE = 3, 5


@pytest.fixture(scope="module")
def setup(cluster, tiny_folder, tmp_path_factory):
    gate = tmp_path_factory.mktemp("gate")
    questions = [f"early {i}" for i in range(EARLY)] + [f"late {i}" for i in range(LATE - 1)]
    data = runs.write_problems(gate / "problems.jsonl", [*questions, "late poison"])
    command = ["evaluate", "--model", tiny_folder, "--data", data, *runs.SMALL, "--device", "cpu"]
    command += ["--strategy", f"{runs.STRATEGIES}:Gated", "--set", f"gate={gate}"]
    (gate / "open").touch()
    (gate / "antidote").touch()
    runs.dualtrack(*command, "--out", gate / "undisturbed")
    return SimpleNamespace(gate=gate, command=command, undisturbed=gate / "undisturbed")


class HalfDone:
    """A run whose early problems are committed, and whose late ones wait at the gate."""

    def __init__(self, setup, out, *flags):
        self.setup, self.out = setup, out
        self.command = [*setup.command, "--out", out, *flags]
        for path in [setup.gate / "open", *setup.gate.glob("*.waiting")]:
            path.unlink(missing_ok=True)
        self.driver = runs.start(*self.command)
        runs.wait_until(lambda: runs.count_rows(out) == EARLY and self.waiting(), self.driver)
        self.early = runs.read(out)

    def waiting(self):
        """The process and node of each replica at the gate."""
        names = (path.name.split(".") for path in self.setup.gate.glob("*.waiting"))
        return [(int(pid), node) for pid, node, _ in names]

    def open_gate(self):
        (self.setup.gate / "open").touch()

    def finish(self, rerun=False):
        self.open_gate()
        driver = runs.start(*self.command) if rerun else self.driver
        runs.wait_until(lambda: self.is_readable() and driver.poll() is not None)
        output = runs.finish(driver)
        runs.assert_same(self.out, self.setup.undisturbed)
        assert runs.read(self.out)["seconds"][:EARLY].equals(self.early["seconds"]), "recomputed"
        return output

    def is_readable(self):
        assert not runs.read(self.out).duplicated(["experiment", "problem_id"]).any()
        return len(runs.read(self.out, "calls")) > 0


def test_a_killed_actor_is_replaced(setup, tmp_path):
    run = HalfDone(setup, tmp_path)
    os.kill(run.waiting()[0][0], signal.SIGKILL)
    assert "Lost replica" in run.finish()


def test_killing_the_evaluators_actor_of_a_pair_replaces_both(setup, tmp_path):
    run = HalfDone(setup, tmp_path, "--placement", "split")
    decomposer = psutil.Process(run.waiting()[0][0])
    (evaluator,) = (
        sibling
        for sibling in decomposer.parent().children()
        if sibling != decomposer and "".join(sibling.cmdline()).startswith("ray::Replica")
    )
    evaluator.kill()
    runs.wait_until(lambda: len(run.waiting()) == 2, run.driver)
    assert "Lost replica" in run.finish()


def test_a_frozen_replica_is_replaced(setup, tmp_path):
    run = HalfDone(setup, tmp_path, "--set", "hang_timeout=10")
    frozen = run.waiting()[0][0]
    os.kill(frozen, signal.SIGSTOP)
    try:
        assert "no progress" in run.finish()
    finally:
        with suppress(ProcessLookupError):
            os.kill(frozen, signal.SIGKILL)


def test_a_node_that_joins_takes_over_from_one_that_leaves(cluster, setup, tmp_path):
    run = HalfDone(setup, tmp_path)
    (leaving,) = cluster.worker_nodes
    cluster.remove_node(leaving, allow_graceful=False)
    joined = cluster.add_node(num_cpus=2, num_gpus=2)
    assert "Lost replica" in run.finish()
    assert runs.read(tmp_path)["replica"][EARLY:].str.contains(joined.node_id[:8]).all()


def test_a_second_driver_is_refused_until_the_first_is_killed(setup, tmp_path):
    run = HalfDone(setup, tmp_path)
    assert "another driver" in runs.dualtrack(*run.command, status=1)
    run.driver.kill()
    run.driver.wait()
    output = run.finish(rerun=True)
    assert f"{LATE} of {EARLY + LATE} rows to compute" in output
    row = next(line.split() for line in output.splitlines() if line.startswith("Gated"))
    assert row[1] == str(EARLY + LATE), "the table covers both halves"


@pytest.fixture
def small_disk(tmp_path):
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", tmp_path]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small disk takes root on Linux")
    yield tmp_path
    subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_a_full_disk_ends_the_run_cleanly(setup, small_disk):
    run = HalfDone(setup, small_disk / "run")
    with pytest.raises(OSError, match="No space"):
        (small_disk / "filler").write_bytes(bytes(2**21))
    run.open_gate()
    assert "No space left" in runs.finish(run.driver, status=1).splitlines()[-1]
    assert run.is_readable()
    (small_disk / "filler").unlink()
    run.finish(rerun=True)


def test_a_problem_that_kills_replicas_fails_alone_and_is_retried(setup, tmp_path):
    (setup.gate / "open").touch()
    (setup.gate / "antidote").unlink()
    try:
        output = runs.dualtrack(*setup.command, "--out", tmp_path, status=1)
    finally:
        (setup.gate / "antidote").touch()
    failed = runs.read(tmp_path).dropna(subset="error")
    assert (list(failed["question"]), list(failed["correct"])) == (["late poison"], [False])
    assert "keeps killing its replica" in output
    assert "1 of 8 rows to compute" in runs.dualtrack(*setup.command, "--out", tmp_path)
    runs.assert_same(tmp_path, setup.undisturbed)


def test_a_replica_that_never_finishes_loading_ends_the_run(cluster, tmp_path):
    class Stalled:
        device, dtype, generated, awaiting_server = "cpu", "float32", 0, False

        def __init__(self, *arguments):
            pass

        def check_memory(self, together):
            pass

        async def load(self, mine, together):
            await asyncio.sleep(3600)

    experiments = (Experiment("e", "e", "e", ChainOfThought(), ModelSpec(Checkpoint("m"))),)
    job, store = Job(experiments, {}, Runtime(), Stalled), RunStore(tmp_path)
    with ray_session(), Claim(store.folder) as claim:
        writer, placement = Writer(store, claim, print), Placement(device="cpu")
        driver = Driver(job, placement, Timeouts(0.1, 60), writer, print, lambda *_: None)
        driver._check_waiting = lambda now: None  # only the loading is to time out
        with pytest.raises(UserError, match="did not load"):
            driver.run([Task(Problem("0", "Why?"), experiments)])
