"""With no cluster, the command starts a Ray session of its own."""

import asyncio
import ipaddress
import os
import re
import shutil
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import ray

from jobs import evaluate
from tests import runs, tiny


def test_it_listens_on_loopback_and_ctrl_c_saves_and_cleans_up(tiny_folder, tmp_path):
    data = runs.write_problems(tmp_path / "problems.jsonl", ["early", "late"])
    flags = ["--model", tiny_folder, "--data", data, *runs.SMALL, "--out", tmp_path / "run"]
    flags += ["--strategy", f"{runs.STRATEGIES}:Gated", "--set", f"gate={tmp_path}"]
    env = runs.environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=None)
    driver = runs.start("evaluate", *flags, start_new_session=True, env=env)
    runs.wait_until(lambda: runs.count_rows(tmp_path / "run"), driver)
    family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
    addresses = {
        ipaddress.ip_address(connection.laddr.ip.removeprefix("::ffff:"))
        for process in family
        for connection in process.net_connections("tcp")
    }
    os.killpg(driver.pid, signal.SIGINT)
    assert "the same command resumes" in runs.finish(driver, status=130)
    assert addresses
    assert all(address.is_loopback for address in addresses)
    assert psutil.wait_procs(family, timeout=10)[1] == []
    assert list(runs.read(tmp_path / "run")["question"]) == ["early"]


@pytest.mark.skipif(not shutil.which("strace"), reason="strace is not installed")
def test_it_contacts_nobody(tiny_folder, tmp_path):
    """Inside a network namespace of its own, where a stray packet could go nowhere."""
    isolate = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if subprocess.run([*isolate, "true"], capture_output=True).returncode:
        pytest.skip("making a network namespace takes root")
    trace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,sendto", "-o", tmp_path / "log"]
    flags = ["--model", tiny_folder, "--data", "sample", "--limit", "1", "--out", tmp_path / "run"]
    command = [*isolate, *trace, sys.executable, "-m", "jobs", "evaluate", *flags]
    env = runs.environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=None)
    subprocess.run(command, cwd=runs.ROOT, env=env, check=True, timeout=240)
    pattern = r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"'
    assert set(re.findall(pattern, (tmp_path / "log").read_text())) - {"::1"} == {"127.0.0.1"}


def test_evaluate_works_in_a_running_loop_and_every_replica_has_the_adapter(tiny_folder, tmp_path):
    tiny.save_adapter(tmp_path / "adapter", tiny.model(), seed=1)
    experiments = [{"name": "base", "fine_tuned": []}, {"name": "tuned"}]
    options = {"model": tiny_folder, "decomposer_adapter": tmp_path / "adapter"}
    options |= {"step_format": "published", "budget": 40}
    options["data"] = runs.write_problems(tmp_path / "a.jsonl", [f"late {n}" for n in range(5)])
    home = os.environ["HOME"]

    def open_once_all_have_work(gate, replicas):
        try:
            runs.wait_until(lambda: len(list(gate.glob("*.waiting"))) == replicas)
        finally:
            (gate / "open").touch()

    async def notebook_cell(replicas):
        (gate := tmp_path / f"gate{replicas}").mkdir()
        threading.Thread(target=open_once_all_have_work, args=(gate, replicas)).start()
        gated = {"strategy": f"{runs.STRATEGIES}:Gated", "gate": str(gate)}
        arms = [each | gated for each in experiments]
        return evaluate(
            **options, experiments=arms, replicas=replicas, out=tmp_path / str(replicas)
        )

    one, two = (asyncio.run(notebook_cell(replicas)) for replicas in (1, 2))
    assert (len(two), one["replica"].nunique(), two["replica"].nunique()) == (10, 1, 2)
    runs.assert_same(tmp_path / "1", tmp_path / "2")
    outputs = two.pivot(index="problem_id", columns="experiment", values="output")
    assert (outputs["base-b40"] != outputs["tuned-b40"]).all()
    assert (ray.is_initialized(), os.environ["HOME"]) == (False, home)
