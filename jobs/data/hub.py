"""Data sets that the `datasets` library loads: a Hub id, or a folder laid out like one."""

from jobs.data.spec import DataSpec
from jobs.data.table import Table, numbered
from solver.errors import UserError, first_line

GSM8K = "openai/gsm8k"


def read_hub(spec: DataSpec, name: str) -> Table:
    from datasets import load_dataset

    name = GSM8K if name == "gsm8k" else name
    config = spec.data_config or ("main" if name == GSM8K else None)
    try:
        dataset = load_dataset(name, config, split=spec.split or "test")
    except Exception as error:  # its failures have no common base class
        cause = " ".join(str(error).split())[:300] or first_line(error)
        flag = "--data-config" if "onfig" in cause else "--split" if "split" in cause else None
        hint = f" (choose with {flag})" if flag else ""
        raise UserError(f"cannot load {name}{hint}: {cause}") from error
    return Table(dataset.column_names, numbered(dataset))
