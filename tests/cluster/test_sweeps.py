import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.fs
import pytest
import requests

from jobs import evaluate, load_calls, load_results
from solver import UserError
from tests import runs, tiny

SMALL = {"data": "sample", "device": "cpu", "temperature": 1, "max_steps": 2, "feedback_tokens": 8}


def test_a_sweep_equals_its_experiments_run_one_by_one(cluster, tiny_folder, tmp_path):
    tiny.save_adapter(tmp_path / "adapter", tiny.model(), seed=1)
    options = SMALL | {"model": tiny_folder, "limit": 5, "seed": [0, 1]}
    options["experiments"] = [
        {"strategy": "cot,dual-track", "evaluator_adapter": tmp_path / "adapter"},
        {"strategy": "adaptive", "evaluator": "confidence", "max_chains": 2},
    ]
    sweep = evaluate(**options, budget=[40, 90], replicas=2, out=tmp_path / "sweep")
    assert len(sweep) == 3 * 2 * 2 * 5
    assert (sweep["generated_tokens"] <= sweep["budget"]).all()
    assert (sweep["stop_reason"] == "budget").groupby(sweep["budget"]).any().all(), "both bind"

    first = evaluate(**options, budget=40, out=tmp_path / "separate")
    evaluate(**options, budget=90, out=tmp_path / "separate")
    runs.assert_same(tmp_path / "sweep", tmp_path / "separate")
    both = evaluate(**options, budget=[40, 90], out=tmp_path / "separate")
    assert list(both[both["budget"] == 40]["seconds"]) == list(first["seconds"])


def test_several_models_and_a_separate_evaluator(cluster, tiny_folder, tmp_path):
    other = tiny.save_model(tmp_path / "qwen", family="qwen3")
    short = tiny.save_model(tmp_path / "short", max_position_embeddings=100)
    options = SMALL | {"strategy": "cot,dual-track", "evaluator_model": other, "limit": 2}
    results = evaluate(**options, model=[short, tiny_folder], out=tmp_path / "run")
    errors = results.set_index("experiment")["error"]
    assert errors[["cot-short", "dual-track-short"]].str.contains("context").all()
    assert errors[["cot-tiny", "dual-track-tiny"]].isna().all()
    plain = evaluate(**options, model=tiny_folder, engine="plain", out=tmp_path / "plain")
    assert list(plain["output"]) == list(results[results["model"] == tiny_folder]["output"])


def test_changed_inputs_are_refused_by_name(cluster, tmp_path, monkeypatch):
    model = tiny.save_model(tmp_path / "model")
    tiny.save_adapter(tmp_path / "adapter", tiny.model(), seed=1)
    data = runs.write_problems(tmp_path / "problems.jsonl", ["one", "two"])
    options = SMALL | {"model": model, "decomposer_adapter": tmp_path / "adapter"}
    options |= {"data": data, "out": tmp_path / "run"}
    before = evaluate(**options)

    def refused(reason, **changes):
        with pytest.raises(UserError, match=reason):
            evaluate(**options | changes)

    refused("setting temperature was 1.0, now 0.5", temperature=0.5)
    refused("dtype was float32, now bfloat16", dtype="bfloat16")
    refused("back end was fast, now plain", engine="plain")
    refused("problem [01] has another question", data="sample")
    with monkeypatch.context() as patch:
        patch.setattr("solver.prompts._rubric", lambda *scale: "Score it.")
        refused("prompts was")
    monkeypatch.setattr("jobs.resume.version", lambda package: "99.0")
    pd.testing.assert_frame_equal(evaluate(**options), before)
    tiny.save_adapter(tmp_path / "adapter", tiny.model(), seed=2)
    refused("decomposer adapter was")
    tiny.save_model(tmp_path / "model", seed=1)
    refused("decomposer weights was")


@pytest.fixture
def bucket():
    port = runs.free_port()
    moto = [Path(sys.executable).with_name("moto_server"), "-H", "127.0.0.1", "-p", str(port)]
    with subprocess.Popen(moto, stderr=subprocess.DEVNULL, env=os.environ) as server:
        try:
            runs.wait_until(lambda: runs.is_listening(port), server)
            requests.put(f"http://127.0.0.1:{port}/bucket", timeout=30).raise_for_status()
            yield f"s3://id:hunter2@bucket/run?endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
        finally:
            server.kill()


def test_a_run_goes_to_s3_and_resumes_from_it(cluster, bucket, tiny_folder):
    options = SMALL | {"model": tiny_folder, "out": bucket}
    first = evaluate(**options, limit=2)
    second = evaluate(**options, limit=4)
    assert list(second["seconds"][:2]) == list(first["seconds"])
    filesystem, root = pyarrow.fs.FileSystem.from_uri(bucket)
    stored = pd.read_parquet(f"{root}/results", filesystem=filesystem)
    assert sorted(stored["problem_id"]) == ["0", "1", "2", "3"]
    assert load_calls(bucket)["generated_tokens"].sum() == second["generated_tokens"].sum()
    assert set(load_results(bucket)["run"]) == {"s3://bucket/run"}
    assert b"hunter2" not in filesystem.open_input_stream(f"{root}/run.json").read()
