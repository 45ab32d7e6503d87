import json
import os
import signal

import pandas as pd
import pytest
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration
from trl import SFTTrainer

from jobs.config import load_config
from jobs.experiments import expand
from jobs.sources import Sources
from jobs.training import train
from jobs.training.loss import ReplyTrainer
from jobs.training.output import AdapterFolder
from solver.errors import UserError
from tests import tiny
from tests.examples import QUICK, assert_same_adapter, held_out_losses, write_steps, write_sums


@pytest.fixture(scope="module")
def steps_file(tmp_path_factory):
    return write_steps(tmp_path_factory.mktemp("examples"))


@pytest.fixture
def training(command, steps_file, tiny_folder):
    def run(out, *flags, task="decomposer"):
        given = ["--data", steps_file, "--model", tiny_folder, "--out", out, "--steps", 6]
        return command("train", task, *given, *QUICK, *flags)

    return run


def experiments(**options):
    config = load_config(None, options)
    return expand(config, Sources(config.run.runtime))


def test_an_interrupted_training_resumes_to_the_same_adapter(training, tmp_path, monkeypatch):
    def interrupt(listener, step, loss):
        seen.append(step)
        if step == 3:
            os.kill(os.getpid(), signal.SIGINT)

    assert training(tmp_path / "whole")[0] == 0
    seen, out = [], tmp_path / "parts"
    monkeypatch.setattr(train._Listener, "_show", interrupt)
    assert training(out)[0] == 130
    assert not (out / "adapter_config.json").exists()
    assert "rank was 4, now 8" in training(out, "--rank", 8)[2]
    assert training(out)[0] == 0
    assert seen == [1, 2, 3, 4, 5, 6]
    assert_same_adapter(tmp_path / "whole", out)
    assert held_out_losses(out) == held_out_losses(tmp_path / "whole")
    assert not (out / "checkpoint.zip").exists()


def test_a_resume_may_split_its_batches_differently(training, tmp_path, monkeypatch):
    def fail(*_):
        raise UserError("the disk is full")

    training(tmp_path / "whole")
    with monkeypatch.context() as patched:
        patched.setattr(AdapterFolder, "save_adapter", fail)
        assert training(tmp_path / "parts", "--checkpoint-steps", 2)[0] == 1
    assert training(tmp_path / "parts", "--set", "micro_batch=1")[0] == 0
    assert_same_adapter(tmp_path / "whole", tmp_path / "parts", 1e-3)


def test_the_loss_is_trls_whatever_the_micro_batch(training, tmp_path, monkeypatch):
    training(tmp_path / "ours", "--set", "micro_batch=2")
    monkeypatch.setattr(ReplyTrainer, "compute_loss", SFTTrainer.compute_loss)
    training(tmp_path / "trl")
    assert_same_adapter(tmp_path / "ours", tmp_path / "trl", 1e-3)


def test_nf4_trains_an_ordinary_adapter_that_brings_its_base(training, tiny_folder, tmp_path):
    assert training(tmp_path.as_uri(), "--quantization", "nf4")[0] == 0
    before, after = held_out_losses(tmp_path)
    assert after < before
    config = AutoPeftModelForCausalLM.from_pretrained(tmp_path).peft_config["default"]
    assert len({name.rpartition(".")[2] for name in config.target_modules}) == 7
    cot, tuned = experiments(strategy="cot,dual-track", decomposer_adapter=tmp_path.as_uri())
    base = cot.decomposer.checkpoint
    assert (base.name, base.quantization, tuned.checkpoints) == (tiny_folder, "nf4", (base,))
    assert (tuned.strategy.step_format, tuned.strategy.score_format) == ("published", "few-shot")
    with pytest.raises(UserError, match="trained as the decomposer"):
        experiments(evaluator_adapter=tmp_path)


def test_an_adapter_from_elsewhere_gets_the_published_format(tiny_folder, tmp_path):
    base = tiny.model()
    base.name_or_path = tiny_folder
    tiny.save_adapter(tmp_path, base, seed=1)
    (found,) = experiments(strategy="stepwise", decomposer_adapter=tmp_path)
    assert (found.decomposer.checkpoint.name, found.strategy.step_format) == (
        tiny_folder,
        "published",
    )


def test_an_adapter_is_only_replaced_on_request_and_by_a_finished_one(training, tmp_path):
    old = tiny.save_adapter(tmp_path, tiny.model(), seed=1).weights
    assert "already holds an adapter" in training(tmp_path)[2]
    assert "the loss is nan" in training(tmp_path, "--overwrite", "--learning-rate", 1e30)[2]
    assert (tmp_path / "adapter_model.safetensors").read_bytes() == old
    assert training(tmp_path, "--overwrite")[0] == 0
    assert (tmp_path / "adapter_model.safetensors").read_bytes() != old


def test_an_encoder_decoder_learns_the_markup(command, training, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained("google/flan-t5-small")
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    torch.manual_seed(0)
    T5ForConditionalGeneration(T5Config(**sizes)).save_pretrained(tmp_path / "t5")
    tokenizer.save_pretrained(tmp_path / "t5")
    assert "only be a calcformer" in training(tmp_path / "out", "--model", tmp_path / "t5")[2]
    command("prepare", "calcformer", "--data", write_sums(tmp_path), "--out", tmp_path / "c.csv")
    flags = ["--data", tmp_path / "c.csv", "--model", tmp_path / "t5"]
    assert training(tmp_path / "out", *flags, task="calcformer")[0] == 0
    before, after = held_out_losses(tmp_path / "out")
    assert after < before
    (found,) = experiments(strategy="calculator", decomposer_adapter=tmp_path / "out")
    assert found.strategy.gadget_format == "zero-shot"


def test_a_spreadsheets_copy_holds_the_same_examples(training, steps_file, tmp_path):
    rows = pd.read_csv(steps_file).rename(columns=str.upper)
    text = f"My steps\n\n{rows.to_csv(sep=';', index=False)};\n"
    (tmp_path / "saved.csv").write_text(text, encoding="utf-8-sig", newline="\r\n")
    digests = set()
    for data in (steps_file, tmp_path / "saved.csv"):
        training(tmp_path / data.stem, "--data", data, "--steps", 1)
        record = json.loads((tmp_path / data.stem / "dualtrack.json").read_text())
        digests.add(record["training"]["examples"])
    assert len(digests) == 1


@pytest.mark.parametrize(
    ("task", "flags", "cause"),
    [
        ("evaluator", [], "needs the columns Problem, Next Step, Score"),
        ("decomposer", ["--workers", 3], "cannot share a batch of 4"),
        ("decomposer", ["--set", "max_tokens=9"], "every example is over 9 tokens"),
        ("decomposer", ["--set", "alpah=9"], "did you mean 'alpha'"),
        ("decomposer", ["--epochs", 0], "bad epochs"),
    ],
)
def test_bad_input_names_its_cause(task, flags, cause, training, tmp_path):
    status, _, errors = training(tmp_path, *flags, task=task)
    assert status == 1
    assert cause in errors.splitlines()[-1]


def test_unsafe_surroundings_are_refused(training, tiny_folder, tmp_path, monkeypatch):
    assert "holds a model" in training(tiny_folder, "--overwrite")[2]
    monkeypatch.setenv("RAY_JOB_CONFIG_JSON_ENV_VAR", "{}")
    assert "would vanish" in training("adapters/a")[2]
    monkeypatch.setattr(train, "find_spec", lambda name: None)
    assert "[train] extra" in training(tmp_path)[2]


def test_a_model_too_big_for_the_memory_is_refused(training, tmp_path, monkeypatch):
    monkeypatch.setattr("solver.engine.memory.free_bytes", lambda device: 1000)
    status, _, errors = training(tmp_path)
    assert status == 1
    assert "for its weights alone" in errors.splitlines()[-1]
