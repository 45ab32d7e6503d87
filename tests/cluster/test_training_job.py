import shutil
import sys

from tests import runs
from tests.cluster.test_job import ray_job
from tests.examples import QUICK, held_out_losses, write_steps


def test_a_submitted_training_runs_on_the_worker_node(cluster, tiny_folder, tmp_path):
    checkout, adapter = tmp_path / "checkout", tmp_path / "adapter"
    for package in ("cluster", "jobs", "solver"):
        shutil.copytree(runs.ROOT / package, checkout / package)
    write_steps(checkout)
    command = [sys.executable, "-m", "jobs", "train", "decomposer", "--data", "steps.csv", *QUICK]
    command += ["--model", tiny_folder, "--steps", 6, "--workers", 2, "--device", "cpu"]
    log = ray_job(
        cluster, checkout, "submit", "--working-dir", ".", "--", *command, "--out", adapter
    )
    assert "Step 6/6" in log
    before, after = held_out_losses(adapter)
    assert after < before
