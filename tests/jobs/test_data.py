from jobs.data import problems
from jobs.data.spec import DataSpec


def test_gsm8k_is_read_through_datasets(tmp_path, monkeypatch):
    card = "configs:\n- config_name: main\n  data_files:\n  - {split: test, path: test.jsonl}\n"
    (tmp_path / "README.md").write_text(f"---\n{card}---\n")
    (tmp_path / "test.jsonl").write_text('{"question": "How many?", "answer": "So.\\n#### 1,200"}')
    monkeypatch.setattr(problems, "GSM8K", str(tmp_path))
    (problem,) = problems.load_problems(DataSpec())
    assert (problem.id, problem.question, problem.gold) == ("0", "How many?", "1200")
