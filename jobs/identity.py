"""Everything about an experiment that affects its results, as a flat record for run.json."""

import json
from dataclasses import MISSING, asdict, fields
from typing import Any

from jobs.rehearsal import prompts_digest
from jobs.sources import Sources
from jobs.strategy_files import source_digest
from solver.blocking import run_blocking
from solver.specs import Experiment, Runtime
from solver.strategies.base import ADDED_LATER, Strategy

Identity = dict[str, Any]


def identify(
    experiments: list[Experiment], runtime: Runtime, sources: Sources
) -> dict[str, Identity]:
    """A `dtype` of "auto" is settled by the first replica."""
    strategies = {id(each.strategy): each.strategy for each in experiments}
    prompts = {key: run_blocking(prompts_digest(each)) for key, each in strategies.items()}
    identities = {}
    for experiment in experiments:
        identity = {
            "strategy": experiment.strategy_name,
            "strategy file": source_digest(experiment.strategy),
            "budget": experiment.budget,
            "budget mode": "soft" if experiment.budget and experiment.soft_budget else None,
            "seed": experiment.seed,
            "embedder": experiment.embedder and sources.weights_digest(experiment.embedder),
            **_settings(experiment.strategy),
            "prompts": prompts[id(experiment.strategy)],
        }
        if experiment.probe:
            identity["probe"] = experiment.probe.digest
        for role, spec in zip(experiment.strategy.active_roles, experiment.models, strict=True):
            checkpoint, adapter = spec.checkpoint, spec.adapter
            if adapter and not checkpoint.endpoint:
                adapter = sources.adapter_digest(adapter)
            identity |= {
                f"{role} model": checkpoint.name,
                f"{role} back end": "endpoint" if checkpoint.endpoint else runtime.engine,
                f"{role} weights": sources.weights_digest(checkpoint),
                f"{role} quantization": checkpoint.quantization,
                f"{role} adapter": adapter,
            }
        if not all(checkpoint.endpoint for checkpoint in experiment.checkpoints):
            identity["dtype"] = runtime.dtype
        identities[experiment.name] = _as_stored(identity)
    return identities


def differences(experiment: Experiment, stored: Identity, current: Identity) -> list[str]:
    """A setting that a later release added is no difference while it has its default."""
    defaults = {
        f"setting {field.name}": field.default
        for field in fields(experiment.strategy)
        if field.default is not MISSING
    }
    before, current = (_as_stored(defaults) | each for each in (stored, current))
    changed = [key for key, value in current.items() if before.get(key) != value]
    if current.get("dtype") == "auto" and "dtype" in changed:
        changed.remove("dtype")
    if len(changed) > 1 and "prompts" in changed:  # a consequence of the others
        changed.remove("prompts")
    return [f"{key} was {_short(before.get(key))}, now {_short(current[key])}" for key in changed]


def _settings(strategy: Strategy) -> Identity:
    """Default folders and the report's pools go by the whole record, so it must not grow."""
    values = asdict(strategy)
    return {
        f"setting {field.name}": values[field.name]
        for field in fields(strategy)
        if not (field.metadata == ADDED_LATER and values[field.name] == field.default)
    }


def _as_stored(identity: Identity) -> Identity:
    stored: Identity = json.loads(json.dumps(identity, default=str))
    return stored


def _short(value: Any) -> str:
    text = str(value)
    is_hash = len(text) >= 40 and text.isalnum()
    return text[:12] if is_hash else text
