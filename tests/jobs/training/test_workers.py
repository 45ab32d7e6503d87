from contextlib import suppress

import psutil

from tests import runs
from tests.examples import QUICK, assert_same_adapter


def test_two_workers_stay_on_loopback_and_train_what_one_does(
    command, steps_file, tiny_folder, tmp_path
):
    flags = ["train", "decomposer", "--data", steps_file, "--model", tiny_folder, *QUICK]
    flags += ["--steps", 12, "--checkpoint-steps", 1, "--device", "cpu"]
    env = runs.environment(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=None, HF_HUB_OFFLINE="1")
    driver = runs.start(*flags, "--workers", 2, "--out", tmp_path / "two", env=env)
    runs.wait_until((tmp_path / "two" / "checkpoint.zip").exists, driver)
    addresses = set()
    for process in psutil.Process(driver.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            addresses |= {each.laddr.ip for each in process.net_connections("tcp")}
    assert "Starting 2 Ray Train worker(s)" in runs.finish(driver)
    assert addresses
    assert {ip.removeprefix("::ffff:") for ip in addresses} <= {"127.0.0.1", "::1"}
    command(*flags, "--out", tmp_path / "one")
    assert_same_adapter(tmp_path / "one", tmp_path / "two", 1e-3)
