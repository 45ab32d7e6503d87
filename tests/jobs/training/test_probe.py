import json

import numpy as np
import pytest

from jobs import evaluate
from jobs.probes import read_probe
from jobs.training.examples import RATINGS
from jobs.training.files import ExampleFile
from jobs.training.logistic import Example, fit
from jobs.training.probe import _rolled_out
from jobs.training.ratings import Labelling
from solver import UserError, grade
from solver.steps import Candidate
from tests import runs


def examples(signal, count=1500, steps=1):
    """Only the last step shows the verdict."""
    rng = np.random.default_rng(0)
    right = rng.random(count) < 0.7
    states = 5 + 3 * rng.normal(size=(count, steps, 20)).astype(np.float32)
    states[:, -1] += signal * right[:, None]
    return [Example(f"Q{n // 3}", states[n], right[n]) for n in range(count)]


def test_the_fit_is_calibrated_on_raw_states_and_finds_nothing_in_noise():
    fitted, facts = fit(examples(1))
    assert np.mean([fitted.value(each) for each in examples(1)]) == pytest.approx(0.7, abs=0.03)
    assert facts["auc"] > 0.8
    assert fit(examples(0))[1]["auc"] == pytest.approx(0.5, abs=0.1)


def test_a_fit_to_whole_solutions_finds_the_step_that_tells():
    fitted, facts = fit(known := examples(3, steps=3))
    scores = np.array([each.states @ fitted.weights for each in known if each.is_right])
    assert facts["states"] == 4500
    assert (scores.argmax(1) == 2).mean() > 0.95


def test_a_model_that_solves_nothing_is_reported():
    with pytest.raises(UserError, match="0 right and 1500 wrong"):
        fit([each._replace(is_right=False) for each in examples(1)])


def test_rollouts_of_a_real_model_are_labelled_by_their_answers(smol_folder, tmp_path):
    data = runs.write_problems(
        tmp_path / "a.jsonl", ["Ann has 3 pens, buys 6 and loses 2. How many now?"]
    )
    settings = {"samples": 3, "branches": 1, "max_steps": 5, "step_tokens": 40, "depths": [0.5]}
    rows = evaluate(
        strategy="survey-chains", model=smol_folder, data=data, out=tmp_path / "r", **settings
    )
    chains = json.loads(rows["details"].item())["chains"]
    later_steps = range(1, len(rows["steps"].item()) + (not chains[0]["output"]))
    assert [chain["start"] for chain in chains] == [0, 0, 0, *later_steps]
    assert sum(sum(chain["tokens"]) for chain in chains) == rows["generated_tokens"].item()
    found = list(_rolled_out(rows))
    assert {each.states.shape[1] for each in found} == {576}
    lengths = [chain["start"] + len(chain["links"]) for chain in chains if chain["output"]]
    assert [len(each.states) for each in found] == lengths
    verdicts = [grade(chain["output"], "7") for chain in chains if chain["output"]]
    assert [each.is_right for each in found] == verdicts


def test_a_probe_is_trained_judged_and_used(command, tiny_folder, tmp_path):
    labelling, ratings = Labelling(held_out=0.3), tmp_path / "ratings.csv"
    rated = (
        labelling.rating(f"Q{n}?", [], Candidate(f"{n} is {word}", ""), score).row("a rule")
        for n in range(40)
        for word, score in (("fine", 4), ("wrong", 1))
    )
    ExampleFile(str(ratings), overwrite=False).write(RATINGS, rated)
    probe = tmp_path / "probe.json"
    training = ["train", "probe", "--data", ratings, "--model", tiny_folder, "--out", probe]
    assert command(*training)[0] == 0
    assert read_probe(str(probe)).training["problems"] < 35  # not the held-out ones
    assert "pass --overwrite" in command(*training)[2]

    status, _, errors = command(
        "judge", "--data", ratings, "--probe", probe, "--compare", "--out", tmp_path / "judged"
    )
    assert status == 0, errors
    figures = json.loads((tmp_path / "judged" / "judge.json").read_text())
    assert figures["evaluators"]["probe"]["auc"]["value"] > 0.9
    assert [each["score_threshold"] for each in figures["evaluators"].values()] == [2, 1]
    assert (
        runs.read(tmp_path / "judged").query("experiment == 'probe'")["generated_tokens"].sum() == 0
    )

    flags = ["--probe", probe, "--strategy", "dual-track,adaptive", "--max-steps", 1]
    flags += ["--set", "temperature=1", "--set", "step_tokens=999", "--set", "margin=9"]
    status, output, _ = command("solve", "Q1?", *flags)
    assert (status, "score" in output, "chain 3" in output) == (0, True, True)
