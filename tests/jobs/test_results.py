import re
from pathlib import Path

import pytest

from cluster.schema import CALLS, RESULTS
from jobs import load_calls, load_results
from solver.errors import UserError
from tests.stored import call, row, rows, write_run

DOCS = (Path(__file__).parents[2] / "docs/results.md").read_text()


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls = [call("rejected", score=1, feedback="Recount."), call("accepted", attempt=1, score=4)]
    write_run("runs/a", rows("cot", "10"), rows("dual-track", "01", calls=calls))
    write_run("runs/b", rows("cot-b100", "1"), [row("cot-b100", 1, None)])


def test_several_runs_make_one_typed_frame(runs):
    results = load_results(["runs/a", Path("runs/b")])
    assert list(results) == ["run", *RESULTS.names]
    assert (len(results), results["run"].nunique()) == (6, 2)
    assert (results["correct"].dtype, results["budget"].dtype) == ("boolean", "Int64")
    assert list(load_calls("runs/a", columns=["run", "text"])) == ["run", "text"]
    with pytest.raises(UserError, match="did you mean 'correct'"):
        load_results("runs/a", columns=["corect"])


def test_the_recipes_in_the_docs_work(runs):
    found = {}
    for recipe in re.findall(r"```python\n(.*?)```", DOCS, re.S):
        exec(recipe, found)
    assert found["accuracy"].to_dict() == {"cot": 0.5, "cot-b100": 1, "dual-track": 0.5}
    assert found["broken"].index.tolist() == ["0"]
    assert found["by_lowest_score"].to_dict() == {1: 0.5}
    assert found["transcript"]["outcome"].tolist() == ["rejected", "accepted"]


def test_the_docs_describe_every_column():
    assert [name for name in {*RESULTS.names, *CALLS.names} if f"`{name}`" not in DOCS] == []
