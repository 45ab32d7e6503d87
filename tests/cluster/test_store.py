import json
from unittest.mock import patch

import pytest

from cluster import claim
from cluster.claim import Claim
from cluster.folder import Folder
from cluster.rows import Record
from cluster.store import RunStore
from solver import UserError
from tests import runs


def record(problem, error=None):
    key = {"experiment": "e", "problem_id": problem}
    return Record(key | {"error": error}, [key | {"call": 0}])


def failing_after(writes):
    """Patches in a crash that lets so many files through."""
    write, left = Folder.write, iter(range(writes))

    def crashing(folder, name, data):
        if next(left, None) is None:
            raise UserError("crash")
        write(folder, name, data)

    return patch.object(Folder, "write", crashing)


@pytest.mark.parametrize("writes", range(8))
def test_a_crash_between_any_two_files_loses_and_doubles_nothing(writes, tmp_path):
    store = RunStore(tmp_path)
    store.write_manifest({})

    def run(attempt):
        stored = runs.read(tmp_path)
        store.clear_for_resume({("e", "flaky")})
        done = set(stored[stored["error"].isna()]["problem_id"]) | {"other"}
        wanted = [record("good"), record("flaky", attempt)]
        store.commit([each for each in wanted if each.result["problem_id"] not in done])

    store.commit([record("other", "not retried")])
    with failing_after(writes), pytest.raises(UserError):  # noqa: PT012
        run("failed")
        run(None)
    assert len(store.read("calls")) >= len(runs.read(tmp_path))
    run(None)
    assert list(runs.read(tmp_path)["problem_id"]) == ["flaky", "good", "other"]
    assert list(runs.read(tmp_path)["error"].notna()) == [False, False, True]
    assert list(runs.read(tmp_path, "calls")["problem_id"]) == ["flaky", "good", "other"]


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(UserError, match="upgrade"):
        RunStore(tmp_path).manifest()


@pytest.fixture
def separate_machines(monkeypatch):
    numbers = iter(range(10**6))
    monkeypatch.setattr(claim, "_machine", lambda: str(next(numbers)))
    monkeypatch.setattr(claim, "BEAT_SECONDS", 0.05)
    monkeypatch.setattr(claim, "STALE_SECONDS", 1)


@pytest.mark.usefixtures("separate_machines")
def test_a_claim_from_another_machine_holds_only_while_it_beats(tmp_path):
    with Claim(Folder(tmp_path)) as first:
        with pytest.raises(UserError, match="another driver"), Claim(Folder(tmp_path)):
            pass
        with patch.object(first, "_beat"), Claim(Folder(tmp_path)) as second:
            second.check()
            with pytest.raises(UserError, match="taken over"):
                first.check()
