import json
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No client may look for a cloud's metadata service, and no test may join somebody's cluster.
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "OMP_WAIT_POLICY": "PASSIVE",  # tests run side by side, and spinning threads starve each other
}
os.environ.pop("RAY_ADDRESS", None)
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"  # runs the CUDA kernel's source on the CPU


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes the tests that share a Ray cluster, and the other all the rest."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(item.nodeid.startswith("tests/cluster/"))))


@pytest.fixture(scope="session")
def public_data():
    """Finds a file under DUALTRACK_DATA, or skips."""

    def find(name):
        path = Path(os.environ.get("DUALTRACK_DATA", "missing"), name)
        if not path.exists():
            pytest.skip(f"DUALTRACK_DATA does not lead to {name}")
        return path

    return find


@pytest.fixture(scope="session")
def public_rows(public_data):
    return lambda name: [json.loads(line) for line in public_data(name).read_bytes().splitlines()]


@pytest.fixture(scope="session")
def tiny_folder(tmp_path_factory):
    from tests import tiny  # after the variables above are set, since it imports torch

    return tiny.save_model(tmp_path_factory.mktemp("models") / "tiny")


@pytest.fixture(scope="session")
def smol_folder():
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "*.txt"]
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=wanted)
