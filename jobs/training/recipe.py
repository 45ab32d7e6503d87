"""The settings of a training. The defaults are the Dual-Track authors'."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, PositiveFloat, PositiveInt

from jobs.config import DEFAULT_MODEL
from jobs.fields import Text
from solver.specs import Device, DType, Quantization

WARMUP_STEPS = 50
# These change where and how fast it runs, so a resumed training may have others.
_PLACEMENT = {"data", "out", "overwrite", "workers", "device", "micro_batch", "checkpoint_steps"}
_PLACEMENT |= {"start_timeout"}


class Recipe(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    data: Text
    out: Text
    overwrite: bool = False
    model: Text = DEFAULT_MODEL
    quantization: Literal["auto"] | Quantization = "auto"  # NF4 on a GPU
    dtype: DType = "auto"
    rank: Annotated[int, Field(ge=1, le=1024)] = 32
    alpha: PositiveInt = 32
    learning_rate: PositiveFloat = 2e-4
    warmup_steps: NonNegativeInt | None = None  # WARMUP_STEPS, but at most a tenth of all
    batch_size: Annotated[int, Field(ge=1, le=4096)] = 16
    epochs: Annotated[int, Field(ge=1, le=100)] = 1
    steps: Annotated[int, Field(ge=1, le=10**6)] | None = None  # instead of epochs
    max_tokens: PositiveInt = 2048
    held_out: Annotated[float, Field(ge=0, lt=1)] = 0.02
    held_out_examples: NonNegativeInt = 256
    feedback_share: Annotated[float, Field(ge=0, le=1)] = 1 / 16
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    workers: PositiveInt | None = None
    device: Device = "auto"
    micro_batch: PositiveInt = 4
    checkpoint_steps: PositiveInt = 100
    start_timeout: PositiveFloat = 1200

    def inputs(self) -> dict[str, Any]:
        return self.model_dump(exclude=_PLACEMENT)
