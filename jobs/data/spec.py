"""Which problems to take."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, NonNegativeInt, PositiveInt

from jobs.fields import Sweep, Text

SHIPPED = Path(__file__).parents[1] / "shipped"


class DataSpec(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    data: Text = "gsm8k"
    data_config: Text | None = None
    split: Text | None = None
    question_column: Sweep[Text] | None = None  # several are joined
    answer_column: Text | None = None  # "none" leaves the problems ungraded
    id_column: Text | None = None  # "none" numbers the rows
    subset: PositiveInt | None = None
    subset_seed: NonNegativeInt = 0
    offset: NonNegativeInt = 0
    limit: PositiveInt | None = None
