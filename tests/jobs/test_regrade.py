import os

import pandas as pd
import pytest

from cluster.claim import Claim
from cluster.store import RunStore
from jobs.regrade import regrade
from solver.errors import UserError
from solver.grading import GRADER_VERSION
from tests.runs import read
from tests.stored import row, write_run

VERDICT = ["answer", "answer_source", "correct", "grader_version"]


@pytest.fixture
def old_run(tmp_path):
    old = {"answer": "0", "grader_version": 0}
    return write_run(
        tmp_path,
        [row("cot", 0, True, correct=False, **old), row("cot", 1, None, **old)],
        [row("cot", 2, True, output=r"\boxed{7\pi}", correct=True, **old)],
        [row("cot", 3, False, output="", error="boom", **old)],
    )


def assert_regraded(run):
    after = read(run)
    assert after["correct"].tolist() == [True, None, False, False]
    assert set(after["grader_version"]) == {GRADER_VERSION}


def test_only_verdicts_change_and_only_once(old_run, command):
    before = read(old_run)
    status, shown, _ = command("regrade", old_run)
    assert (status, shown.split()[-4:]) == (0, ["cot", "4", "1", "1"])
    assert_regraded(old_run)
    pd.testing.assert_frame_equal(read(old_run).drop(columns=VERDICT), before.drop(columns=VERDICT))
    written = {path: path.stat().st_mtime_ns for path in old_run.glob("*/*.parquet")}
    regrade(RunStore(old_run))
    assert {path: path.stat().st_mtime_ns for path in written} == written


def test_an_interruption_leaves_a_whole_run_that_a_rerun_finishes(old_run, monkeypatch):
    before = read(old_run).drop(columns=VERDICT)

    def interrupt_second_part(descriptor):
        if (read(old_run)["grader_version"] > 0).any():
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", interrupt_second_part)
        with pytest.raises(KeyboardInterrupt):
            regrade(RunStore(old_run))
    assert read(old_run)["grader_version"].tolist() == [GRADER_VERSION, GRADER_VERSION, 0, 0]
    pd.testing.assert_frame_equal(read(old_run).drop(columns=VERDICT), before)
    regrade(RunStore(old_run))
    assert_regraded(old_run)


def test_a_live_run_is_refused(old_run):
    store = RunStore(old_run)
    with Claim(store.folder), pytest.raises(UserError, match="being written"):
        regrade(store)
