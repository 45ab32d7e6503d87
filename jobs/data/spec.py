"""Which problems to take."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from jobs.fields import Text

SHIPPED = Path(__file__).parents[1] / "shipped"


class DataSpec(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    data: Text = "gsm8k"
    split: Text | None = None
    offset: NonNegativeInt = 0
    limit: PositiveInt | None = None
