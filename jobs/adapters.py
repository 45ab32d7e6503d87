"""An adapter's files, and what it records about itself."""

from typing import Any, Literal

from pydantic import BaseModel

from solver.models import Role
from solver.specs import Quantization

CONFIG, WEIGHTS, RECORD = "adapter_config.json", "adapter_model.safetensors", "dualtrack.json"


class AdapterRecord(BaseModel):
    """Of an adapter trained elsewhere, only peft's note of the base model is known."""

    format_version: Literal[1] = 1
    role: Role | None = None
    base_model: str | None = None  # as --model takes it
    quantization: Quantization = "none"
    settings: dict[str, Any] | None = None  # of strategies: the prompts that it was trained on
    training: dict[str, Any] = {}
