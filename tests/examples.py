"""Sums for a tiny model to be trained on."""

import json

from safetensors.torch import load_file
from torch.testing import assert_close

from jobs.data.spec import DataSpec
from jobs.training.files import ExampleFile
from jobs.training.solutions import prepare_stepwise

QUICK = ["--batch-size", 4, "--rank", 4, "--learning-rate", 0.01, "--set", "held_out=0.2"]


def write_sums(folder):
    rows = (
        {"question": f"{a}+{b}?", "answer": f"<<{a}+{b}={a + b}>>{a + b}\n#### {a + b}"}
        for a in range(5)
        for b in range(5)
    )
    (folder / "sums.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in rows))
    return folder / "sums.jsonl"


def write_steps(folder):
    out = ExampleFile(str(folder / "steps.csv"), overwrite=False)
    prepare_stepwise(DataSpec(data=write_sums(folder)), out)
    return folder / "steps.csv"


def held_out_losses(adapter):
    record = json.loads((adapter / "dualtrack.json").read_text())
    return list(record["training"]["held_out_loss"].values())


def assert_same_adapter(first, second, tolerance=0.0):
    left, right = (load_file(each / "adapter_model.safetensors") for each in (first, second))
    assert any(weight.any() for name, weight in left.items() if "lora_B" in name)
    assert_close(left, right, rtol=0, atol=tolerance)
