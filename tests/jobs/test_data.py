import csv
import json

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from jobs.config import load_config
from jobs.data import hub
from jobs.data.problems import MAX_QUESTION_CHARS, load_problems, select
from jobs.data.spec import DataSpec
from solver.errors import UserError

ROWS = [
    {"question": 'Zoë has 12 jars, and says "3 more; please". How many?', "answer": "15"},
    {"question": "Halve 5.\nWhat is left?", "answer": "2.5"},
    {"question": "Why?", "answer": ""},
]
PROBLEMS = [(str(n), row["question"], row["answer"] or None) for n, row in enumerate(ROWS)]


def load(path, **options):
    return [(p.id, p.question, p.gold) for p in load_problems(DataSpec(data=path, **options))]


def saved(folder, name, text):
    (folder / name).write_bytes(text.encode())
    return folder / name


def delimited(separator=","):
    return pd.DataFrame(ROWS).to_csv(index=False, sep=separator)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("plain.csv", delimited()),
        ("semicolons.csv", delimited(";")),
        ("tabs.TSV", delimited("\t")),
        ("bom.csv", "\ufeff" + delimited()),
        ("decomposed.csv", delimited().replace("ë", "e\u0308")),
        ("crlf.csv", delimited().replace("\n", "\r\n")),
        ("blank rows.csv", "\n,\n" + delimited().replace("15\n", "15\n\n,\n") + ",\n"),
        ("title.csv", "Problems, week 3, class B\n\n" + delimited(";")),
        ("title like a header.csv", "Questions\n" + delimited()),
        ("case.csv", delimited().replace("question,answer", "PROBLEM , Final Answer")),
        ("lines.jsonl", "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))),
        ("array.json", json.dumps(ROWS, indent=1)),
        ("wrapped.json", json.dumps({"title": "Week 3", "data": ROWS})),
    ],
)
def test_a_file_gives_the_same_problems_however_it_was_saved(name, text, tmp_path):
    assert load(saved(tmp_path, name, text)) == PROBLEMS


def test_a_title_is_not_taken_for_the_only_column(tmp_path):
    assert load(saved(tmp_path, "p.csv", "Problems\n\nquestion\nWhy?")) == [("0", "Why?", None)]


def test_parquet_and_xlsx_give_the_same_problems(tmp_path):
    frame = pd.DataFrame(ROWS).assign(answer=[15, 2.5, None])
    frame.to_parquet(tmp_path / "p.parquet")
    with pd.ExcelWriter(tmp_path / "p.xlsx") as book:
        pd.DataFrame({"notes": ["none"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Week 3", index=False, startrow=2, startcol=1)
    assert load(tmp_path / "p.parquet") == load(tmp_path / "p.xlsx") == PROBLEMS


def test_a_workbook_is_read_as_it_is_shown_and_its_sheets_are_not_guessed(tmp_path):
    book = Workbook()
    for sheet in (book.active, book.create_sheet("Other")):
        for row in (["Question", "Answer"], ["Share?", 0.35], ["Sum?", 0.1 + 0.2]):
            sheet.append(row)
        sheet["B2"].number_format = "0%"
    book.save(path := tmp_path / "p.xlsx")
    with pytest.raises(UserError, match="sheets Sheet, Other; choose with --split"):
        load(path)
    assert [gold for *_, gold in load(path, split="Other")] == ["35", "0.3"]


@given(
    questions=st.lists(st.text("ab ,;\t|\"'\n=é", min_size=1).map("Q{}?".format), min_size=1),
    separator=st.sampled_from(",;\t|"),
)
def test_any_question_survives_any_separator(questions, separator, tmp_path_factory):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [["answer", "question"], *([7, question] for question in questions)]
        csv.writer(file, delimiter=separator).writerows(rows)
    assert [question for _, question, _ in load(path)] == questions


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.csv", "id,question\na,One?\nb,Two?\na,Three?", "row 4 .* repeats the id 'a' of row 2"),
        ("p.csv", "id,question\n,One?", "row 2 .* has no 'id'"),
        ("p.csv", "question,answer\nOne?,1\n\n ,2", "row 4 .* empty question"),
        ("p.csv", "question,Problem\na,b", "both 'question' and 'Problem'"),
        ("p.csv", "question,answer,answer\na,1,2", "could be the answer"),
        ("p.csv", "question,answer\nOne, or two?,1", "row 2 .* more cells than the header"),
        ("p.csv", 'question,answer\n"One?,1\nTwo?,2', "row 2 .* quotation mark"),
        ("p.csv", "question;answer\nHalf of 5?;2,5", "row 2 .* '2,5'"),
        ("p.csv", "question;answer\nHow many?;1.250", "row 2 .* '1.250'"),
        ("p.csv", "question,answer\nHow many?,(4)", r"row 2 .* '\(4\)'"),
        ("p.csv", "question,answer\nHow many?,#DIV/0!", "row 2 .* no value"),
        ("p.csv", "How many?,4", "no question column.*It has How many"),
        ("p.csv", "", "holds no problems"),
        ("p.csv", f"question\n{'x' * (MAX_QUESTION_CHARS + 1)}", "row 2 .* limit is 20,000"),
        ("p.jsonl", '{"question": "a"}\n\n{"question": ', "line 3 .* not JSON"),
        ("p.jsonl", '{"question": "a"}\n7', "line 2 .* not a JSON object"),
        ("p.jsonl", '{"question": ["a", "b"]}', "line 1 .* has a list in 'question'"),
        ("p.jsonl", '{"question": "a", "answer": "First.\\nSo 3."}', "neither a bare value"),
        ("p.json", '{"train": [{"question": "a"}], "test": [{"question": "b"}]}', "several lists"),
        ("p.parquet", "question", "cannot read"),
        ("p.xlsx", "question", "cannot read"),
        ("p.doc", "question", "must end in one of"),
    ],
    ids=lambda value: value[:24],
)
def test_a_doubtful_file_is_refused_with_its_row_and_cause(name, text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load(saved(tmp_path, name, text))


def test_golds_are_read_by_value(tmp_path):
    text = 'question,answer\na,"1,250"\nb,1.25E+03\nc,"So.\n#### 1250"\nd,n/a\ne,"(1,2)"'
    golds = [gold for *_, gold in load(saved(tmp_path, "p.csv", text))]
    assert golds == ["1250", "1250", "1250", None, "(1,2)"]


def test_flags_name_other_columns(tmp_path):
    path = saved(tmp_path, "p.csv", "Quiz\nKey;Story;Ask;Sum\nk;Al has 2;How many?;2")
    flags = {"question-column": "story,ask", "answer-column": "sum", "id-column": "KEY"}
    (problem,) = load_problems(load_config(None, {"data": path, **flags}).run)
    assert (problem.id, problem.question, problem.gold) == ("k", "Al has 2. How many?", "2")
    with pytest.raises(UserError, match="did you mean 'Sum'"):
        load(path, question_column="ask", answer_column="Summ")


def test_the_public_sets_load_without_flags(public_data):
    gsm8k, svamp, math = (
        load(public_data(name)) for name in ("gsm8k/test.jsonl", "svamp.json", "math500.jsonl")
    )
    assert (len(gsm8k), len(svamp), len(math)) == (1319, 1000, 500)
    assert [(first[0], first[2]) for first in (gsm8k[0], svamp[0], math[2])] == [
        ("0", "18"),
        ("chal-1", "51"),
        ("test/algebra/2584.json", "14/3"),
    ]
    rows = json.loads(public_data("svamp.json").read_text())
    assert all(row["Body"].strip() in p[1] for row, p in zip(rows, svamp, strict=True))
    assert load(public_data("svamp.json"), question_column="question") == svamp


def test_a_subset_is_seeded_nested_and_keeps_its_ids():
    problems = load_problems(DataSpec(data="sample"))
    few, more, other = (
        select(problems, DataSpec(subset=size, subset_seed=seed))
        for size, seed in ((4, 0), (9, 0), (4, 1))
    )
    assert [problem.id for problem in few] == ["4", "6", "14", "17"]
    assert set(few) < set(more) < set(problems)
    assert few != other


@pytest.fixture
def hub_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    card = "".join(
        f"- config_name: {name}\n  data_files:\n  - {{split: {split}, path: {name}.jsonl}}\n"
        for name, split in (("main", "test"), ("hard", "dev"))
    )
    (folder := tmp_path / "set").mkdir()
    saved(folder, "README.md", f"---\nconfigs:\n{card}---\n")
    saved(folder, "main.jsonl", '{"question": "How many?", "answer": "So.\\n#### 1,200"}')
    saved(folder, "hard.jsonl", '{"Problem": "Root?", "solution": "So \\\\boxed{\\\\sqrt2}."}')
    return folder


def test_gsm8k_is_read_through_datasets(hub_folder, monkeypatch):
    monkeypatch.setattr(hub, "GSM8K", str(hub_folder))
    assert load("gsm8k") == [("0", "How many?", "1200")]


def test_a_data_set_takes_a_config_and_a_split(hub_folder):
    assert load(hub_folder, data_config="hard", split="dev") == [("0", "Root?", "\\sqrt2")]
    with pytest.raises(UserError, match=r"--data-config.*hard"):
        load(hub_folder)
    with pytest.raises(UserError, match=r"--split.*dev"):
        load(hub_folder, data_config="hard")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("p.csv", "question,answer\nWhy?,She has 3+4=7 apples. The answer is 7.", "bare value"),
        ("p.csv", "question,answer,\nTom has 3,000 apples,5", "more cells than the header"),
        ("p.csv", "question;answer\nWhy?;€ 1.250", "country to country"),
        ("p.csv", "question,answer\nWhy?,5\nTotal,5", "row 3 .* totals"),
        ("p.csv", "question;answer\nWhy?;2,5 kg", "country to country"),
        ("p.jsonl", '{"question": "Why?", "choices": [3, 4], "answer": 1}', "multiple choice"),
    ],
)
def test_what_would_be_misread_is_refused(name, text, cause, tmp_path):
    with pytest.raises(UserError, match=cause):
        load(saved(tmp_path, name, text))


@pytest.mark.parametrize(
    "row",
    [
        {"instruction": "Add them.", "input": "3, 4", "output": "7"},
        {"question": "Add them. 3, 4", "answer": "7", "steps": [{"question": "a", "answer": "2"}]},
    ],
)
def test_a_problem_is_read_whole(row, tmp_path):
    assert load(saved(tmp_path, "p.jsonl", json.dumps(row))) == [("0", "Add them. 3, 4", "7")]
