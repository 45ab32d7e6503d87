"""A probe's file: plain JSON, with the model that it belongs to."""

from array import array
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from cluster.folder import read_bytes, without_secrets
from jobs.data.spec import SHIPPED
from solver.errors import UserError
from solver.probe import Probe
from solver.prompts import StepFormat
from solver.specs import Quantization

SHIPPED_PROBE = str(SHIPPED / "probe.json")


class Owner(BaseModel):
    """Everything that shapes a model's hidden states."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    model: str  # as --model takes it
    model_digest: str
    quantization: Quantization
    adapter_digest: str | None


class ProbeFile(Owner):
    format_version: Literal[1] = 1
    step_format: StepFormat
    training: dict[str, Any] = {}
    depths: Annotated[tuple[Annotated[float, Field(gt=0, le=1)], ...], Field(min_length=1)]
    bias: float
    weights: Annotated[list[float], Field(min_length=1)]

    @cached_property
    def probe(self) -> Probe:
        return Probe(self.depths, array("f", self.weights).tobytes(), self.bias, self.step_format)

    def misfit(self, other: Owner) -> str | None:
        """Why this is not that model's probe."""
        if other.model_digest != self.model_digest:
            changed = " as it was then" * (other.model == self.model)
            return f"it belongs to {self.model}{changed}, not to {other.model}"
        if other.quantization != self.quantization:
            return f"it was fitted with --quantization {self.quantization}"
        if other.adapter_digest != self.adapter_digest:
            which = "no" if not self.adapter_digest else "another" if other.adapter_digest else "a"
            return f"it was fitted with {which} Decomposer adapter"
        return None


def read_probe(location: str) -> ProbeFile:
    try:
        return ProbeFile.model_validate_json(read_bytes(location))
    except ValidationError as failure:
        error = failure.errors()[0]
        cause = ": ".join([*map(str, error["loc"][:1]), error["msg"]])
        raise UserError(f"{without_secrets(location)} is not a probe: {cause}") from None
