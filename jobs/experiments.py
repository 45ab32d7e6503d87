"""Expand a configuration into its experiments."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import fields
from itertools import product
from pathlib import PurePath
from typing import Any

from pydantic import TypeAdapter

from jobs.adapters import AdapterRecord
from jobs.config import Arm, Config, Run
from jobs.evaluators import Choice, baseline_formats, choose_evaluator
from jobs.fields import readable_validation
from jobs.sources import Sources
from jobs.strategy_files import find_strategy
from solver.errors import UserError, unknown
from solver.models import Role
from solver.prompts import TRAINED_FORMATS
from solver.specs import Experiment, ModelSpec
from solver.strategies import STRATEGIES, Strategy
from solver.strategies.scoring import ScoresSteps
from solver.surveys import SURVEYS

log = logging.getLogger("dualtrack")

MAX_EXPERIMENTS = 10_000
_ROLES: tuple[Role, ...] = ("decomposer", "evaluator")


def expand(
    config: Config, sources: Sources, stored: dict[str, str] | None = None
) -> list[Experiment]:
    """`stored` maps the names in a run to their models, so that adding a model keeps them."""
    count = sum(len(a.strategy) * len(a.model) * len(a.budget) * len(a.seed) for a in config.arms)
    if count > MAX_EXPERIMENTS:
        raise UserError(f"this sweep has {count} experiments; the limit is {MAX_EXPERIMENTS}")
    _check_settings(config.arms)
    _check_adapters(config.arms)
    arms = [_on_probed_model(_on_recorded_models(arm, sources), sources) for arm in config.arms]
    split = config.run.placement == "split"
    experiments = [each for arm in arms for each in _sweep(arm, sources, stored or {}, split)]
    used = {each.probe for each in experiments}
    if any(arm.probe and sources.probe(arm.probe).probe not in used for arm in arms):
        raise UserError("no experiment uses the probe")
    for name, uses in Counter(experiment.name for experiment in experiments).items():
        if uses > 1:
            raise UserError(f"{uses} experiments are named {name!r}; give each its own name")
    _log_evaluators(experiments)
    return experiments


def _log_evaluators(experiments: list[Experiment]) -> None:
    """The default depends on the model, so a sweep can hold more than one."""
    scored = {
        (each.decomposer.checkpoint.name, each.strategy.evaluator)
        for each in experiments
        if isinstance(each.strategy, ScoresSteps) and each.strategy_name not in SURVEYS
    }
    for model, evaluator in sorted(scored):
        log.info("The Evaluator for %s is `%s`", model, evaluator)


def _sweep(arm: Arm, sources: Sources, stored: dict[str, str], split: bool) -> Iterator[Experiment]:
    for model, given in product(dict.fromkeys(arm.model), dict.fromkeys(arm.strategy)):
        strategy_name, kind = _find(given)
        decomposer = _spec(arm, kind, "decomposer", model, sources)
        choice = baseline_formats(arm, split) if given in STRATEGIES else Choice({})
        if issubclass(kind, ScoresSteps):
            default = kind.evaluator if split or given not in STRATEGIES else None
            choice = choose_evaluator(arm, default, decomposer, sources)
        strategy = _build(kind, arm, choice.settings | _trained_settings(arm, kind, sources))
        evaluator = [_spec(arm, kind, role, model, sources) for role in strategy.active_roles[1:]]
        for budget, seed in product(dict.fromkeys(arm.budget), dict.fromkeys(arm.seed)):
            parts = [arm.name] if arm.name and len(arm.strategy) == 1 else [arm.name, strategy_name]
            method = "-".join(filter(None, [*parts, budget and f"b{budget}"]))
            seeded = f"-s{seed}" if seed else ""
            tagged = f"{method}-{PurePath(model).name}"
            already_plain = stored.get(method + seeded) == decomposer.checkpoint.name
            if tagged + seeded in stored or (len(set(arm.model)) > 1 and not already_plain):
                method = tagged
            yield Experiment(
                name=method + seeded,
                method=method,
                strategy_name=strategy_name,
                strategy=strategy,
                decomposer=decomposer,
                evaluator=evaluator[0] if evaluator else None,
                budget=budget,
                seed=seed,
                soft_budget=arm.budget_mode == "soft",
                embedder=sources.checkpoint(strategy.embedder) if strategy.embedder else None,
                probe=choice.probe,
            )


def _find(given: str) -> tuple[str, type[Strategy]]:
    return (given, SURVEYS[given]) if given in SURVEYS else find_strategy(given)


def _record(arm: Arm, role: Role, sources: Sources) -> AdapterRecord:
    """Empty where no adapter is named, or where only a server knows it."""
    adapter = _named_adapter(arm, role)
    if not adapter or arm.endpoint or (role == "evaluator" and arm.evaluator_endpoint):
        return AdapterRecord()
    record = sources.record(adapter)
    if record.role not in (None, role):
        raise UserError(f"--{role}-adapter names an adapter that was trained as the {record.role}")
    return record


def _on_recorded_models(arm: Arm, sources: Sources) -> Arm:
    """Unless a model is named, adapters and their baselines run on what they were trained on."""
    if "model" in arm.model_fields_set:
        return arm
    decomposer, evaluator = (_record(arm, role, sources) for role in _ROLES)
    leading = decomposer if decomposer.base_model or arm.evaluator_model else evaluator
    if not leading.base_model:
        return arm
    log.info("The model is %s, on which the adapter was trained", leading.base_model)
    found = {
        "model": [leading.base_model],
        "evaluator_model": evaluator.base_model,
        "quantization": leading.quantization,
    }
    unnamed = {key: value for key, value in found.items() if key not in arm.model_fields_set}
    return arm.model_copy(update=unnamed)


def _on_probed_model(arm: Arm, sources: Sources) -> Arm:
    """Likewise for a probe."""
    if "model" in arm.model_fields_set or not arm.probe:
        return arm
    stored = sources.probe(arm.probe)
    log.info("The model is %s, to which the probe belongs", stored.model)
    found = {"model": [stored.model], "quantization": stored.quantization}
    return arm.model_copy(update={k: v for k, v in found.items() if k not in arm.model_fields_set})


def _trained_settings(arm: Arm, kind: type[Strategy], sources: Sources) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for role in (role for role in kind.roles if _adapter(arm, kind, role)):
        recorded = _record(arm, role, sources).settings
        settings |= recorded or TRAINED_FORMATS[role]
        for key, value in (recorded or {}).items():
            if key in _setting_names(kind) and str(arm.settings.get(key, value)) != str(value):
                log.warning("The %s adapter was trained with %s=%s", role, key, value)
    return settings


def _build(kind: type[Strategy], arm: Arm, trained: dict[str, Any]) -> Strategy:
    settings = {k: v for k, v in (trained | arm.settings).items() if k in _setting_names(kind)}
    with readable_validation():
        return TypeAdapter(kind).validate_python(settings)


def _spec(arm: Arm, kind: type[Strategy], role: Role, model: str, sources: Sources) -> ModelSpec:
    endpoint = arm.endpoint
    if role == "evaluator":
        model, endpoint = arm.evaluator_model or model, arm.evaluator_endpoint or endpoint
    adapter = _adapter(arm, kind, role)
    if adapter and not endpoint:  # a server knows its adapters by name
        adapter = sources.adapter(adapter, model)
    checkpoint = sources.checkpoint(model, arm.quantization, endpoint)
    if checkpoint.encoder_decoder and (endpoint or not kind.runs_on_encoder_decoders):
        raise UserError(f"{model} is an encoder-decoder, which only `calculator` runs, in process")
    return ModelSpec(checkpoint, adapter)


def _adapter(arm: Arm, kind: type[Strategy], role: Role) -> str | None:
    wanted = kind.uses_adapters if arm.fine_tuned is None else role in arm.fine_tuned
    return _named_adapter(arm, role) if wanted and role in kind.roles else None


def _named_adapter(arm: Arm, role: Role) -> str | None:
    return arm.decomposer_adapter if role == "decomposer" else arm.evaluator_adapter


def _setting_names(kind: type[Strategy]) -> set[str]:
    return {field.name for field in fields(kind)}


def _kinds(arms: list[Arm]) -> list[tuple[Arm, type[Strategy]]]:
    return [(arm, _find(given)[1]) for arm in arms for given in arm.strategy]


def _check_settings(arms: list[Arm]) -> None:
    """A setting applies to the strategies that have it. One that applies to none is a mistake."""
    kinds = _kinds(arms)
    used = {key for arm, kind in kinds for key in arm.settings if key in _setting_names(kind)}
    for key in (key for arm in arms for key in arm.settings if key not in used):
        if owners := [name for name, kind in STRATEGIES.items() if key in _setting_names(kind)]:
            raise UserError(f"{key} has no effect here: it is a setting of {', '.join(owners)}")
        every_kind = [*STRATEGIES.values(), *(kind for _, kind in kinds)]
        known = {name for kind in every_kind for name in _setting_names(kind)}
        raise unknown("key", key, {*known, *Arm.model_fields, *Run.model_fields, "experiments"})
    for arm, kind in kinds:
        _build(kind, arm, {})  # a bad value is reported before the Hub is asked anything


def _check_adapters(arms: list[Arm]) -> None:
    kinds = _kinds(arms)
    for role in _ROLES:
        for arm in arms:
            if role in (arm.fine_tuned or ()) and not _named_adapter(arm, role):
                label = arm.name or arm.strategy[0]
                raise UserError(f"{label} needs a fine-tuned {role}; name it with --{role}-adapter")
        named = any(_named_adapter(arm, role) and arm.fine_tuned is None for arm in arms)
        if named and not any(_adapter(arm, kind, role) for arm, kind in kinds):
            hint = "; baselines run on the base model unless you --set fine_tuned=decomposer"
            raise UserError(f"no experiment uses the {role} adapter{hint * (role == 'decomposer')}")
