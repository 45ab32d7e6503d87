import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import yaml
from ray.autoscaler._private.util import prepare_config, validate_config

from tests import runs, tiny

RAY = Path(sys.executable).with_name("ray")


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkout")
    for package in ("cluster", "jobs", "solver"):
        shutil.copytree(runs.ROOT / package, folder / package)
    shutil.copy(runs.STRATEGIES, folder / "mine.py")
    tiny.save_adapter(folder / "adapter", tiny.model(), seed=1)
    return folder


def ray_job(cluster, checkout, verb, *arguments, status=0):
    address = f"http://{cluster.webui_url}"
    done = subprocess.run(
        [RAY, "job", verb, "--address", address, *map(str, arguments)],
        cwd=checkout,
        env=runs.environment(RAY_ADDRESS=None),
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def submit(cluster, checkout, *arguments, options=(), status=0):
    job = ["--working-dir", ".", "--", sys.executable, "-m", "jobs", "evaluate", *arguments]
    return ray_job(cluster, checkout, "submit", *options, *job, status=status)


def test_a_submitted_job_uses_each_gpu_and_either_placement(
    cluster, checkout, tiny_folder, tmp_path
):
    questions = [f"problem {number}" for number in range(24)]
    flags = ["--model", tiny_folder, "--strategy", "mine.py:SaysWhere", *runs.SMALL]
    flags += ["--data", runs.write_problems(tmp_path / "problems.jsonl", questions)]
    flags += ["--decomposer-adapter", "adapter", "--device", "cpu"]
    shared, split = tmp_path / "shared", tmp_path / "split"

    log = submit(cluster, checkout, *flags, "--gpus-per-replica", 1, "--out", shared)
    results = runs.read(shared)
    details = results["details"].map(json.loads)
    assert len(results) == 24
    assert {name.partition("/")[2] for name in results["replica"]} == {"gpu0", "gpu1"}
    assert list(results["replica"].str[-1]) == [each["gpu"] for each in details]
    assert all("runtime_resources" in each["code"] for each in details), "the uploaded code runs"
    assert "24/24 done" in log
    assert "\r" not in log

    pair = ["--gpus-per-replica", 2, "--placement", "split"]
    submit(cluster, checkout, *flags, *pair, "--out", split)
    runs.assert_same(shared, split, ignore=["details"])


def test_a_relative_out_is_refused(cluster, checkout):
    assert "would vanish" in submit(cluster, checkout, "--out", "runs/a", status=1)


def test_stopping_a_job_keeps_its_rows_and_leaves_no_replica(
    cluster, checkout, tiny_folder, tmp_path
):
    data = runs.write_problems(tmp_path / "problems.jsonl", ["early", "late"])
    flags = ["--model", tiny_folder, "--data", data, *runs.SMALL, "--out", tmp_path / "run"]
    flags += ["--strategy", "mine.py:Gated", "--set", f"gate={tmp_path}", "--device", "cpu"]
    flags += ["--gpus-per-replica", 1, "--placement", "split", "--replicas", 1]
    submit(cluster, checkout, *flags, options=["--no-wait", "--submission-id", "stopped"])
    (waiting,) = runs.wait_until(
        lambda: runs.count_rows(tmp_path / "run") and list(tmp_path.glob("*.waiting"))
    )
    ray_job(cluster, checkout, "stop", "stopped")
    runs.wait_until(lambda: not psutil.pid_exists(int(waiting.name.partition(".")[0])))
    assert list(runs.read(tmp_path / "run")["question"]) == ["early"]
    assert not list((tmp_path / "run" / "claims").iterdir())


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--replicas", 3], "can never be scheduled"),
        ([], "pass --device cpu"),  # the cluster's GPUs are pretend
        (["--device", "cpu", "--set", "kv_cache_gb=100000"], "memory needed"),
    ],
)
def test_what_cannot_run_fails_with_the_reason(cluster, flags, reason, tiny_folder, tmp_path):
    command = ["evaluate", "--model", tiny_folder, "--data", "sample", "--limit", 1, *flags]
    env = runs.environment(CUDA_VISIBLE_DEVICES="")
    last_line = runs.dualtrack(*command, "--out", tmp_path, status=1, env=env).splitlines()[-1]
    assert last_line.startswith("error: ")
    assert reason in last_line


def test_a_node_without_a_dependency_is_named(cluster, checkout, tiny_folder, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(\"No module named 'torch'\")")
    environment = json.dumps({"env_vars": {"PYTHONPATH": str(tmp_path)}})
    flags = ["--model", tiny_folder, "--data", "sample", "--limit", 1, "--out", tmp_path / "run"]
    log = submit(cluster, checkout, *flags, options=["--runtime-env-json", environment], status=1)
    assert "lacks a dependency: No module named 'torch'" in log


def test_the_launcher_file_is_valid_and_closed():
    config = yaml.safe_load((runs.ROOT / "ray_config.yaml").read_text())
    validate_config(prepare_config(config))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in config["head_start_ray_commands"][-1]
    pinned = next(
        line for line in (runs.ROOT / "constraints.txt").read_text().split() if line[:5] == "ray=="
    )
    assert f":{pinned[5:]}-" in config["docker"]["worker_image"]
