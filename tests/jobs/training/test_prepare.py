import json
import re
from collections import Counter

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jobs.training.examples import CHAINS, RATING_COLUMNS, Chain, Rating
from jobs.training.files import ExampleFile, open_table, parse_rows
from jobs.training.rollouts import RolloutLabelling, label
from jobs.training.solutions import gadget_chain, next_steps
from solver.prompts import next_step, published_message
from solver.published import read_published

lines = st.text(min_size=1).map(lambda text: " ".join(text.split())).filter(bool)


def write_lines(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return path


def record(problem, *steps, finish_reason="solution", **flags):
    return {
        "question": {"problem": problem},
        "label": {"steps": list(steps), "finish_reason": finish_reason},
    } | flags


def step(*rated, chosen=0, human=None):
    completions = [{"text": text, "rating": rating, "flagged": None} for text, rating in rated]
    return {"completions": completions, "chosen_completion": chosen, "human_completion": human}


@given(st.text(), st.lists(lines))
def test_a_published_message_reads_back(question, steps):
    assert read_published(published_message(question, steps)) == (question, steps)


def test_gsm8k_train_gives_the_authors_rows(command, public_data, tmp_path):
    data, out = public_data("gsm8k/train.jsonl"), tmp_path / "steps.csv"
    assert command("prepare", "stepwise", "--data", data, "--out", out)[0] == 0
    rows = pd.read_csv(out)
    assert (len(rows), list(rows)) == (34_193, ["Problem", "Next Step"])
    assert rows["Next Step"].str.startswith("FINAL_ANSWER: ").sum() == 7473


def test_a_single_line_is_split_into_sentences():
    rows = [each.row() for each in next_steps("Q?", "Pay $1.50 twice. Is it 3? Yes!\n#### 3")]
    replies = ["STEP: Pay $1.50 twice.", "STEP: Is it 3?", "STEP: Yes!", "FINAL_ANSWER: 3"]
    assert [reply for _, reply in rows] == replies
    assert rows[1][0] == next_step("Q?", ["Pay $1.50 twice."], "published").messages[0].content


def test_notes_become_calls_with_the_calculators_own_reply():
    assert gadget_chain("Half is <<25/2=12.5>>12.5\nSo <<2+2=5>>5\n#### 5") == (
        'Half is <gadget id="calculator">25/2</gadget><output>25/2 = around 12.5</output> 12.5\n'
        "So 5\nFinal result is <result>5</result>"
    )


@pytest.mark.parametrize("name", ["chains.csv", "chains.parquet"])
def test_text_survives_a_file_and_is_no_formula(name, tmp_path):
    chains = [Chain("=1+1", '-3, "so"\nthen'), Chain("'@a", "'plain")]
    location = (tmp_path / name).as_uri()
    ExampleFile(location, overwrite=False).write(CHAINS, chains)
    assert parse_rows(open_table(location, "question"), name, CHAINS.names, Chain.parse) == chains
    if name.endswith(".csv"):
        assert list(pd.read_csv(tmp_path / name)["question"]) == ["'=1+1", "''@a"]


def test_nothing_is_lost_to_a_bad_row_or_a_second_run(command, tmp_path):
    good = {"question": "Q?", "answer": "One.\n#### 1"}
    data, out = write_lines(tmp_path / "in.jsonl", [good]), tmp_path / "steps.csv"
    flags = ["prepare", "stepwise", "--data", data, "--out", out]
    command(*flags)
    before = out.read_bytes()
    assert "pass --overwrite" in command(*flags)[2]
    write_lines(data, [good, {"question": "Q?", "answer": "1"}])
    assert re.search("line 2 of .* needs steps", command(*flags, "--overwrite")[2])
    assert out.read_bytes() == before


def test_prm800k_ratings_follow_the_chosen_path(command, tmp_path):
    phase_1 = record(
        "One?",
        step(("Bad.", -1), ("Idle.", 0), chosen=None, human={"text": "By\nhand."}),
        step(("So 1.\n\n# Answer\n\n1", 1), ("Unrated.", None), ("# Answer\n\n1", 1)),
    )
    phase_2 = record("Two?", step(("Fine.", 1)), step(("Oops.", -1), chosen=None))
    screening = record("Three?", step(("Fine.", 1)), is_initial_screening_question=True)
    data = write_lines(tmp_path / "raw.jsonl", [phase_1, phase_2, screening])
    out = str(tmp_path / "ratings.csv")
    flags = ["--held-out", 0, "--top-score", 3, "--set", "balance=false"]
    assert command("prepare", "prm800k", "--data", data, "--out", out, *flags)[0] == 0
    ratings = parse_rows(open_table(out, "Problem"), out, RATING_COLUMNS, Rating.parse)
    assert [(each.steps, each.candidate.text, each.score) for each in ratings] == [
        ([], "Bad.", 1),
        ([], "Idle.", 2),
        (["By hand."], "So 1.\nFINAL_ANSWER: 1", 3),
        ([], "Fine.", 3),
        (["Fine."], "Oops.", 1),
    ]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("{", "Invalid JSON"),
        ('{"question": "Q?"}', "question"),
        (json.dumps(record("Q?", step(("A.", 5)))), "rating"),
        (json.dumps(record("Q?", step(("A.", 1), chosen=1))), "past the last"),
    ],
)
def test_a_malformed_record_is_reported_with_its_line(bad, cause, command, tmp_path):
    data = tmp_path / "raw.jsonl"
    data.write_text(f"{json.dumps(record('Q?', step(('A.', 1))))}\n\n{bad}\n")
    status, _, errors = command("prepare", "prm800k", "--data", data, "--out", tmp_path / "a.csv")
    assert status == 1
    assert re.search(f"line 3 of .*{cause}", errors)
    assert not (tmp_path / "a.csv").exists()


def test_every_public_record_and_step_is_accounted_for(
    command, public_data, public_rows, tmp_path, caplog
):
    names = ["prm800k/phase1_test.jsonl", "prm800k/mixed_phases.jsonl"]
    flags = [part for name in names for part in ("--data", public_data(name))]
    with caplog.at_level("INFO", "dualtrack"):
        command("prepare", "prm800k", *flags, "--held-out", 0.2, "--out", tmp_path / "a.parquet")
    skipped = Counter()
    for count, kind in re.findall(r"Skipped (\d+) (record|step)", caplog.text):
        skipped[kind] += int(count)
    records = [row for name in names for row in public_rows(name)]
    assert f"Converted {len(records) - skipped['record']} of {len(records)}" in caplog.text
    fit = [row["label"]["steps"] for row in records if not row["is_initial_screening_question"]]
    rows = pd.read_parquet(tmp_path / "a.parquet")
    offered = sum(len(each["completions"] or ()) for steps in fit for each in steps)
    assert len(rows) + skipped["step"] == offered
    sizes = pd.crosstab(rows["Split"], rows["Score"])
    assert (list(sizes), list(sizes.nunique(axis=1))) == ([1, 2, 4], [1, 1])
    questions = rows["Problem"].map(lambda message: read_published(message)[0])
    assert rows.groupby(questions)["Split"].nunique().max() == 1


def test_rollouts_blame_only_the_first_step_that_leads_nowhere():
    solutions = [
        [("a", 0.4), ("b", 0.0), ("c", 0.0)],
        [("a", 0.0), ("d", 0.0)],  # "a" is known to be good from the first
        [("e", 0.0), ("f", 0.2)],
    ]
    skipped, labelling = Counter(), RolloutLabelling()
    ratings = label("Q?", solutions, labelling, skipped)
    found = [(each.steps, each.candidate.step, each.score) for each in ratings]
    assert found == [([], "a", 4), (["a"], "b", 1), (["e"], "f", 4)]
    assert list(label("Q?", [[("a", 0.0)]], labelling, skipped)) == []
    assert skipped["problem(s): no step of theirs leads to the gold answer"] == 1
