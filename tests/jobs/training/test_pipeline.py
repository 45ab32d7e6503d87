"""From raw problems to both adapters to an evaluation, with the commands alone."""

import json

import pandas as pd
import pytest

from cluster.session import ray_session
from jobs.training.examples import RATING_COLUMNS, STEPS, NextStep, Rating
from jobs.training.files import open_table, parse_rows
from jobs.training.tokens import NO_LOSS, tokenize
from solver.host import load_chat
from solver.specs import Checkpoint
from tests import runs
from tests.examples import held_out_losses, write_sums


@pytest.fixture
def succeed(command):
    def run(*arguments):
        status, output, errors = command(*arguments)
        assert status == 0, errors
        return output

    with ray_session():
        yield run


def training_prompts(chat, file, columns, kind):
    examples = parse_rows(open_table(str(file), "Problem"), "", columns, kind.parse)
    tokenized = (tokenize(chat, example) for example in examples)
    return {tuple(each.tokens[each.labels == NO_LOSS]) for each in tokenized}


def test_prepare_train_judge_and_evaluate(succeed, tiny_folder, tmp_path):
    sums, steps, ratings = write_sums(tmp_path), tmp_path / "steps.csv", tmp_path / "ratings.csv"
    decomposer, evaluator = tmp_path / "decomposer", tmp_path / "evaluator"
    recipe = ["--model", tiny_folder, "--learning-rate", 0.01, "--set", "micro_batch=16"]

    succeed("prepare", "stepwise", "--data", sums, "--out", steps)
    succeed("train", "decomposer", "--data", steps, "--out", decomposer, *recipe, "--steps", 120)
    short = ["--set", "max_steps=2", "--set", "step_tokens=24"]
    sampling = ["--decomposer-adapter", decomposer, "--set", "temperature=1.3", *short]
    sampling += ["--continuations", 2, "--held-out", 0.4, "--top-score", 3]
    succeed("prepare", "rollouts", "--data", sums, "--out", ratings, *sampling)
    assert set(pd.read_csv(ratings)["Labelled By"]) == {"model rollouts"}

    succeed("train", "evaluator", "--data", ratings, "--out", evaluator, *recipe, "--steps", 8)
    before, after = held_out_losses(evaluator)
    assert after < before
    (rehearsed,) = evaluator.glob("feedback-*")
    assert runs.read(rehearsed, "calls")["prompt"].str.endswith("\nFeedback:").all()

    judging = ["--data", ratings, "--evaluator-adapter", evaluator, "--out", tmp_path / "judged"]
    shown = succeed("judge", *judging, "--compare")
    assert "Change in AUC" in shown
    assert "Suggested for fine-tuned: --score-threshold" in shown
    figures = json.loads((tmp_path / "judged" / "judge.json").read_text())
    assert figures["steps"] == (pd.read_csv(ratings)["Split"] == "held-out").sum()

    adapters = ["--decomposer-adapter", decomposer, "--evaluator-adapter", evaluator]
    succeed("evaluate", "--data", sums, *adapters, *short, "--out", tmp_path / "run")
    assert (runs.read(tmp_path / "run")["stop_reason"] == "final_answer").mean() > 0.5

    chat = load_chat(Checkpoint(tiny_folder))
    for run, asked, examples in (
        (
            "run",
            "step == 1 and attempt == 0 and role == 'decomposer'",
            (steps, STEPS.names, NextStep),
        ),
        ("judged", "experiment == 'fine-tuned'", (ratings, RATING_COLUMNS, Rating)),
    ):
        prompts = runs.read(tmp_path / run, "calls").query(asked)["prompt"]
        assert len(prompts)
        assert {tuple(chat.encode(each)) for each in prompts} <= training_prompts(chat, *examples)
