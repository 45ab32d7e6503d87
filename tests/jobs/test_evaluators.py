"""Which Evaluator an experiment gets, and what a probe refuses."""

import json
from pathlib import Path

import pytest

from jobs.config import DEFAULT_MODEL, DEFAULT_REVISION, load_config
from jobs.experiments import expand
from jobs.identity import differences, identify
from jobs.probes import SHIPPED_PROBE, ProbeFile, read_probe
from jobs.sources import Sources
from solver import UserError
from solver.specs import ModelSpec, Runtime
from tests import runs, tiny


def experiment(config=None, **options):
    return expand(load_config(config, options), Sources(Runtime()))[-1]


@pytest.fixture
def probe(tiny_folder, tmp_path):
    sources = Sources(Runtime())
    owner = sources.owner(ModelSpec(sources.checkpoint(tiny_folder))).model_dump()
    stored = ProbeFile(**owner, step_format="lean", depths=[0.5], bias=0, weights=[0.1] * 64)
    (path := tmp_path / "probe.json").write_text(stored.model_dump_json())
    return path


@pytest.mark.parametrize("strategy", ["dual-track", "adaptive", "mcts"])
def test_nobody_gets_a_prompted_evaluator_unasked(strategy, tiny_folder):
    default = experiment(strategy=strategy, model=tiny_folder)
    assert (default.strategy.evaluator, default.evaluator) == ("confidence", None)


def test_naming_a_model_or_its_settings_asks_for_one(tiny_folder, tmp_path):
    tiny.save_adapter(tmp_path, tiny.model(), seed=1)
    for asked in (
        {"evaluator": "model"},
        {"evaluator_model": tiny_folder},
        {"evaluator_adapter": tmp_path},
        {"rubric": "detailed"},
        {"placement": "split"},
    ):
        chosen = experiment(model=tiny_folder, **asked)
        assert chosen.evaluator
        assert (chosen.strategy.score_threshold, chosen.strategy.step_format) == (2, "few-shot")
    with pytest.raises(UserError, match="name no other"):
        experiment(model=tiny_folder, evaluator="confidence", evaluator_model=tiny_folder)


@pytest.mark.parametrize(("asked", "shared"), [({}, "lean"), ({"evaluator": "model"}, "few-shot")])
def test_baselines_are_prompted_as_their_methods_are(asked, shared, tiny_folder):
    options = {"strategy": "cot,consensus,stepwise,dual-track", "model": tiny_folder, **asked}
    cot, consensus, *stepping = expand(load_config(None, options), Sources(Runtime()))
    assert cot.strategy.chain_format == consensus.strategy.chain_format == shared
    assert [each.strategy.step_format for each in stepping] == [shared, shared]


def test_a_probe_brings_its_model_and_refuses_any_other(probe, tiny_folder, tmp_path):
    assert experiment(probe=probe).decomposer.checkpoint.name == tiny_folder
    tiny.save_adapter(tmp_path / "adapter", tiny.model(), seed=1)
    for changed, cause in (
        ({"model": tiny.save_model(tmp_path / "other", seed=1)}, "belongs to .*tiny, not to"),
        ({"quantization": "nf4"}, "--quantization none"),
        ({"decomposer_adapter": tmp_path / "adapter"}, "no Decomposer adapter"),
        ({"strategy": "cot"}, "no experiment uses the probe"),
    ):
        with pytest.raises(UserError, match=cause):
            experiment(**{"probe": probe, "model": tiny_folder} | changed)
    with pytest.raises(UserError, match=r"shipped probe cannot be used.*train probe"):
        experiment(model=tiny_folder, evaluator="probe")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"\x80\x04pickle", "Invalid JSON"), (b"{}", "model: Field required"), (None, "no such file")],
)
def test_a_file_that_is_no_probe_is_refused(content, cause, tmp_path):
    if content:
        (tmp_path / "a.json").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        experiment(probe=tmp_path / "a.json")


def test_a_run_does_not_resume_with_other_weights_in_its_probe(probe):
    def identity():
        return identify([experiment(probe=probe)], Runtime(), Sources(Runtime()))["dual-track"]

    before = identity()
    probe.write_text(json.dumps(json.loads(probe.read_text()) | {"weights": [0.2] * 64}))
    (change,) = differences(experiment(probe=probe), before, identity())
    assert change.startswith("probe was")


def test_the_shipped_probe_is_small_and_the_default_only_where_it_fits():
    assert Path(SHIPPED_PROBE).stat().st_size < 10**6
    assert read_probe(SHIPPED_PROBE).model == f"{DEFAULT_MODEL}@{DEFAULT_REVISION}"
    assert experiment().probe == read_probe(SHIPPED_PROBE).probe
    assert experiment().strategy.evaluator == "probe"
    for changed in ({"quantization": "nf4"}, {"evaluator": "confidence"}):
        other = experiment(**changed)
        assert (other.strategy.evaluator, other.probe) == ("confidence", None)


def test_a_sweep_says_which_evaluator_each_model_gets(tiny_folder, caplog):
    with caplog.at_level("INFO", "dualtrack"):
        experiment(model=[DEFAULT_MODEL, tiny_folder])
    assert f"{DEFAULT_MODEL} is `probe`" in caplog.text
    assert f"{tiny_folder} is `confidence`" in caplog.text


def test_the_shipped_probe_does_not_stand_in_for_an_unused_one(probe):
    with pytest.raises(UserError, match="no experiment uses the probe"):
        experiment(experiments=[{"strategy": "cot", "probe": probe}, {"strategy": "adaptive"}])


def test_the_first_releases_experiments_are_still_themselves():
    stored = json.loads((runs.ROOT / "tests/formats/1/run.json").read_text())["experiments"]
    model = "{decomposer model}@{decomposer weights}".format_map(stored["cot-b80"])
    options = {"model": model, "budget": 80, "strategy": "cot,dual-track", "dtype": "float32"}
    config = load_config(None, options | {"evaluator": "model"})
    experiments = expand(config, sources := Sources(Runtime()))
    assert identify(experiments, config.run.runtime, sources) == stored
    by_confidence = stored["dual-track-b80"] | {"setting evaluator": "confidence"}
    assert differences(experiments[1], by_confidence, stored["dual-track-b80"])
