import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from jobs.judge.cases import Case, read_cases
from jobs.judge.measures import auc, best_threshold, verdicts
from solver.errors import UserError
from tests import runs


def cases(*ends_wrong):
    return [Case(str(at), f"Problem {at}", [], wrong) for at, wrong in enumerate(ends_wrong)]


def write_records(path, *records):
    path.write_text(
        json.dumps(
            [dict(zip(("problem", "steps", "label"), each, strict=True)) for each in records]
        )
    )
    return str(path)


def test_f1_needs_the_first_refusal_on_the_first_wrong_step():
    scores = [[4, 1], [1, 1], [4, 2], [4, 4, 0], [2, 4], [4, 1], [3], [4]]
    found = verdicts(cases(*[True] * 4, *[False] * 4), scores, threshold=2)
    assert found == (1 / 4, 2 / 11, 2 / 4, 3 / 4)
    assert found.f1 == pytest.approx(0.6)
    assert verdicts(cases(False), [[4]], 2).f1 is None


def test_auc_counts_ties_as_half_and_its_change_is_paired():
    known, scores = cases(*[True] * 20), [[3, 1], [2, 2]] * 10
    estimate = auc(known, scores)
    assert estimate.low < estimate.value == 0.875 < estimate.high
    assert auc(known, scores, minus=scores) == (0, 0, 0)
    assert auc(cases(False), [[1, 2]]) is None


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 4), st.booleans()), max_size=20))
def test_auc_is_scikit_learns(steps):
    scores, wrong = zip((1, True), (2, False), *steps, strict=True)
    found = auc(cases(*wrong), [[score] for score in scores])
    assert found.value == pytest.approx(1 - roc_auc_score(wrong, scores))


def test_steps_of_one_problem_do_not_narrow_the_interval():
    known, scores = cases(True, True, True), [[3, 1], [1, 2], [4, 3]]
    assert auc(known * 50, scores * 50) == pytest.approx(auc(known, scores))


def test_the_threshold_separates_what_can_be_separated():
    known, scores = cases(True, True, False, False), [[1.2], [2.6], [2.7], [3.5]]
    assert best_threshold(known, scores) == 2.7


def test_processbench_is_read_up_to_each_first_error(public_data):
    path = public_data("processbench_gsm8k.json")
    found, held_out = read_cases(str(path))
    labels = [row["label"] for row in json.loads(path.read_bytes())]
    assert not held_out
    assert [len(case.steps) - 1 if case.ends_wrong else -1 for case in found] == labels


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (("Q?", ["a"], 1), "not a whole number from -1 to 0"),
        (("Q?", "a", 0), "list of texts"),
        (("Q?", [1], 0), "not text"),
        (("", ["a"], 0), "no 'problem'"),
    ],
)
def test_a_malformed_record_is_reported_with_its_place(record, cause, tmp_path):
    with pytest.raises(UserError, match=f"row 2 of .*{cause}"):
        read_cases(write_records(tmp_path / "a.json", ("Q?", ["a"], -1), record))


def test_judging_hides_labels_tunes_nothing_and_reports_what_is_too_long(
    command, tiny_folder, tmp_path
):
    records = [("A?", ["a", "b", "c"], 1), ("B?", ["d\ne"], -1), ("C?", ["f" * 5000], 0)]
    flags = ["--data", write_records(tmp_path / "a.json", *records), "--model", tiny_folder]
    flags += ["--out", tmp_path / "run"]
    status, output, errors = command("judge", *flags, "--score-threshold", 0)
    assert (status, "Suggested" in output) == (1, False)
    assert "1 record(s) could not be scored" in errors
    figures = json.loads((tmp_path / "run" / "judge.json").read_text())
    assert (figures["steps"], figures["wrong_steps"], figures["records_left_out"]) == (3, 1, 1)
    prompted = figures["evaluators"]["prompted"]
    assert (prompted["wrong_steps_passed"], prompted["right_steps_refused"]) == (1, 0)
    assert runs.read(tmp_path / "run")["gold"].isna().all()
    asked = runs.read(tmp_path / "run", "calls")["prompt"].str.rpartition("Problem: ")[2]
    assert list(asked.str.partition("</s>")[0]) == [
        "A?\nSTEP: a",
        "A?\nSTEP: a\nSTEP: b",
        "B?\nSTEP: d e",
    ]
