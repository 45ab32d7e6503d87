"""One typed configuration behind the flags, the YAML files and `evaluate(...)`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from jobs.data.spec import SHIPPED, DataSpec
from jobs.fields import Budget, Sweep, Text, Url, listed, readable_validation
from solver.errors import UserError, unknown
from solver.models import Role
from solver.specs import Device, DType, EngineKind, Quantization, Runtime

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
DEFAULT_REVISION = "31b70e2e869a7173562077fd711b654946d38674"  # the shipped probe's


class Arm(BaseModel):
    """One entry of `experiments`. Lists are swept; other keys are its strategies' settings."""

    model_config = ConfigDict(extra="allow", frozen=True, coerce_numbers_to_str=True)

    name: Text | None = None
    strategy: Sweep[Text] = ["dual-track"]
    budget: Sweep[Budget] = [None]
    budget_mode: Literal["strict", "soft"] = "strict"
    seed: Sweep[Annotated[int, Field(ge=0, lt=2**63)]] = [0]
    model: Sweep[Text] = [DEFAULT_MODEL]
    evaluator_model: Text | None = None
    decomposer_adapter: Text | None = None
    evaluator_adapter: Text | None = None
    probe: Text | None = None
    # The roles that must have an adapter; the others get none. Unset: whichever are named.
    fine_tuned: Annotated[list[Role], BeforeValidator(listed)] | None = None
    quantization: Quantization = "none"
    endpoint: Url | None = None
    evaluator_endpoint: Url | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.model_extra or {}


class Run(DataSpec):
    """What holds for all experiments of a run."""

    out: Text | None = None
    dry_run: bool = False
    replicas: Annotated[int, Field(ge=1, le=10_000)] | None = None
    gpus_per_replica: Annotated[float, Field(ge=0, le=2)] | None = None
    placement: Literal["shared", "split"] = "shared"
    start_timeout: PositiveFloat = 1200
    hang_timeout: PositiveFloat = 600
    device: Device = Runtime.device
    dtype: DType = Runtime.dtype
    engine: EngineKind = Runtime.engine
    kv_cache_gb: PositiveFloat | None = Runtime.kv_cache_gb
    endpoint_concurrency: PositiveInt = Runtime.endpoint_concurrency
    endpoint_retries: NonNegativeInt = Runtime.endpoint_retries
    endpoint_timeout: PositiveFloat = Runtime.endpoint_timeout

    @property
    def runtime(self) -> Runtime:
        return Runtime(**{key: getattr(self, key) for key in Runtime.__dataclass_fields__})


@dataclass(frozen=True)
class Config:
    run: Run
    arms: list[Arm]


def load_config(source: str | os.PathLike[str] | None, options: Mapping[str, Any]) -> Config:
    """Options override an experiment's own keys, which override the top of the file."""
    flags = _spelt_as_fields({key: value for key, value in options.items() if value is not None})
    file = _read(os.fspath(source)) if source else {}
    entries = flags.pop("experiments", file.pop("experiments", None))
    with readable_validation():
        run = Run.model_validate(file | flags)
        file, flags = (
            {key: value for key, value in layer.items() if key not in Run.model_fields}
            for layer in (file, flags)
        )
        if entries is None:
            arms = [Arm.model_validate(file | flags)]
        else:
            chosen = listed(flags.pop("strategy", []))
            arms = [Arm.model_validate(file | entry | flags) for entry in _checked(entries)]
            arms = _select(arms, chosen) if chosen else arms
    _check_gpus(run)
    return Config(run, arms)


def _read(source: str) -> dict[str, Any]:
    shipped = {path.stem: path for path in SHIPPED.glob("*.yaml")}
    path = shipped.get(source, Path(source).expanduser())
    try:
        content = yaml.safe_load(path.read_bytes())
    except OSError as error:
        others = f"; the shipped ones are {', '.join(sorted(shipped))}" if shipped else ""
        raise UserError(f"cannot read config {source}: {error.strerror}{others}") from None
    except yaml.YAMLError as error:
        raise UserError(f"{source} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(content, dict):
        raise UserError(f"{source} must hold a mapping of settings")
    return _spelt_as_fields(content)


def _spelt_as_fields(values: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in values.items()}


def _checked(entries: Any) -> Iterator[dict[str, Any]]:
    if not (entries and isinstance(entries, list) and all(isinstance(e, dict) for e in entries)):
        raise UserError("experiments must be a list of mappings")
    for entry in map(_spelt_as_fields, entries):
        if misplaced := sorted(entry.keys() & Run.model_fields.keys()):
            raise UserError(f"{misplaced[0]} holds for a whole run; move it out of experiments")
        yield entry


def _select(arms: list[Arm], chosen: list[str]) -> list[Arm]:
    """With a list of experiments, `--strategy` picks among them, by name or by strategy."""
    known = {label for arm in arms for label in (arm.name, *arm.strategy) if label}
    for label in chosen:
        if label not in known:
            raise unknown("experiment", label, known)
    narrowed = (
        arm.model_copy(update={"strategy": [s for s in arm.strategy if {s, arm.name} & {*chosen}]})
        for arm in arms
    )
    return [arm for arm in narrowed if arm.strategy]


def _check_gpus(run: Run) -> None:
    gpus = run.gpus_per_replica
    if gpus == 0 and run.device == "cuda":
        raise UserError("--device cuda needs --gpus-per-replica above 0")
    if gpus and gpus > 1 and (gpus != 2 or run.placement != "split"):
        raise UserError("a replica uses at most one GPU, or two with --placement split")
