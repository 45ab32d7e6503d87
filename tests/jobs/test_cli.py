import json

import pytest

from jobs.config import load_config
from jobs.experiments import expand
from jobs.sources import Sources
from tests import tiny


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--budget 0", "bad budget '0'"),
        ("--limit many", "bad limit 'many'"),
        ("--offset 99", "past the last of 24"),
        ("--strategy dualtrack", "did you mean 'dual-track'"),
        ("--set max_step=3", "did you mean 'max_steps'"),
        ("--set max_steps", "KEY=VALUE"),
        ("--max-steps 0", "max_steps must be at least 1"),
        ("--score-threshold 5", "between 0 and 4"),
        ("--strategy cot --max-retries 1", "max_retries has no effect"),
        ("--budgets 5", "No such option"),
        ("--model ./nowhere", "is not a folder"),
        ("--model not-a-model!", "unknown model"),
        ("--data {tmp}/missing.jsonl", "No such file"),
        ("--data {tmp}/columns.jsonl", "no question"),
        ("--decomposer-adapter {tmp}", "has no adapter_config.json"),
        ("--set fine_tuned=evaluator", "--evaluator-adapter"),
        ("--strategy cot --decomposer-adapter {tmp}", "no experiment uses"),
        ("--out {tmp}/columns.jsonl/run", "cannot"),
        ("--out nope://user:hunter2@x/y", "not a URI"),
        ("--out nope://user:hunter2/z@x/y", "not a URI"),
        ("--config {tmp}/none.yaml", "cannot read config"),
        ("--endpoint http://user:hunter2@127.0.0.1", "DUALTRACK_API_KEY"),
        ("--gpus-per-replica 2", "--placement split"),
    ],
)
def test_bad_input_gets_one_line(flags, cause, command, tiny_folder, tmp_path):
    (tmp_path / "columns.jsonl").write_text('{"words": "x", "answer": "1"}')
    usual = ["--model", tiny_folder, "--data", "sample", "--out", tmp_path / "run"]
    status, _, errors = command("evaluate", *usual, *flags.format(tmp=tmp_path).split())
    (line,) = errors.splitlines()
    assert status != 0
    assert cause in line
    assert "hunter2" not in line


def test_a_dry_run_shows_the_plan_and_writes_nothing(command, tmp_path):
    llama_8b = {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32}
    llama_8b |= {"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama", **llama_8b}))
    flags = ["--strategy", "cot,dual-track", "--budget", "none,100", "--seed", "0,1", "--dry-run"]
    out = tmp_path / "run"
    _, plan, _ = command("evaluate", "--model", tmp_path, "--data", "sample", "--out", out, *flags)
    names = [line.split()[0] for line in plan.splitlines()[1:9]]
    assert names[:5] == ["cot", "cot-s1", "cot-b100", "cot-b100-s1", "dual-track"]
    assert "16.3 GB in bfloat16" in plan
    assert not out.exists()


def test_flags_override_an_experiment_which_overrides_the_file(tiny_folder, tmp_path):
    (tmp_path / "c.yaml").write_text(
        f"model: {tiny_folder}\nmax-steps: 3\nmax_retries: 5\nlimit: 4\n"
        "experiments:\n- {name: a, max_steps: 4, max_retries: 6}\n- {name: b}\n- {strategy: cot}\n"
    )
    config = load_config(tmp_path / "c.yaml", {"max_retries": "7", "strategy": "a,b"})
    strategies = [each.strategy for each in expand(config, Sources(config.run.runtime))]
    assert [(each.max_steps, each.max_retries) for each in strategies] == [(4, 7), (3, 7)]
    assert config.run.limit == 4


def test_an_adapter_brings_its_format_and_spares_the_baseline(tiny_folder, tmp_path):
    tiny.save_adapter(tmp_path, tiny.model(), seed=1)
    options = {"model": tiny_folder, "decomposer_adapter": tmp_path, "strategy": "cot,stepwise"}
    config = load_config(None, options)
    cot, stepwise = expand(config, Sources(config.run.runtime))
    assert (cot.decomposer.adapter, stepwise.decomposer.adapter) == (None, str(tmp_path))
    assert stepwise.strategy.step_format == "published"


def test_solve_shows_steps_scores_and_the_answer(command, smol_folder):
    flags = ["--model", smol_folder, "--max-steps", 1, "--max-retries", 0]
    status, trace, _ = command("solve", "A crate holds 12 jars. How many do 3 hold?", *flags)
    assert status == 0
    assert "Step 1 [score " in trace
    assert trace.splitlines()[-1].startswith("Answer: ")


def test_markup_and_escape_sequences_stay_text(command):
    _, _, errors = command("evaluate", "--data", "[bold]\x1b[2J.jsonl")
    assert "[bold]\\x1b[2J" in errors
