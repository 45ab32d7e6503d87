"""A run of each stored format lies in tests/formats, as its release wrote it. Never rewrite one."""

import shutil
from pathlib import Path

import pytest

from cluster.schema import FORMAT_VERSION
from jobs import load_calls, load_results
from tests import runs


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_a_run_of_every_format_opens_whole(version, tmp_path):
    run = shutil.copytree(Path(__file__).parent / "formats" / str(version), tmp_path / "run")
    results, calls = load_results(run), load_calls(run)
    assert len(results) == len(runs.read(run)) == 4
    assert set(runs.read(run)) <= set(results)
    assert set(runs.read(run, "calls")) <= set(calls)
    assert calls["generated_tokens"].sum() == results["generated_tokens"].sum() > 0
    assert "dual-track-b80" in runs.dualtrack("report", run)
