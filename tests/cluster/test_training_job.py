import shutil
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from unittest.mock import patch

import psutil
from typer.testing import CliRunner

from jobs.cli import app
from tests import runs
from tests.cluster.test_job import ray_job
from tests.examples import QUICK, assert_same_adapter, write_steps


def listeners_of_workers(cluster):
    (node,) = cluster.worker_nodes
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    found = set()
    for process in raylet.children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            if "RayTrainWorker" in "".join(process.cmdline()):
                listening = (c for c in process.net_connections("tcp") if c.status == "LISTEN")
                found |= {(process.pid, c.laddr.ip.removeprefix("::ffff:")) for c in listening}
    return found


def test_two_submitted_workers_stay_on_loopback_and_train_what_one_does(
    cluster, tiny_folder, tmp_path
):
    checkout = tmp_path / "checkout"
    for package in ("cluster", "jobs", "solver"):
        shutil.copytree(runs.ROOT / package, checkout / package)
    flags = ["train", "decomposer", "--data", write_steps(tmp_path), "--model", tiny_folder, *QUICK]
    flags += ["--steps", 12, "--checkpoint-steps", 4, "--device", "cpu"]
    job = [sys.executable, "-m", "jobs", *flags, "--workers", 2, "--out", tmp_path / "two"]
    listeners = set()
    with ThreadPoolExecutor() as pool:
        log = pool.submit(ray_job, cluster, checkout, "submit", "--working-dir", ".", "--", *job)
        while not wait([log], timeout=0.2).done:
            listeners |= listeners_of_workers(cluster)
    assert "Step 8: checkpoint saved" in log.result()
    assert len({pid for pid, _ in listeners}) == 2
    assert {address for _, address in listeners} == {"127.0.0.1"}

    with patch.dict("os.environ", RAY_ADDRESS=""):
        alone = CliRunner().invoke(app, list(map(str, [*flags, "--out", tmp_path / "one"])))
    assert alone.exit_code == 0
    assert_same_adapter(tmp_path / "one", tmp_path / "two", 1e-3)
