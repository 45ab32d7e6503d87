"""Which Evaluator an experiment gets, and the settings that suit it."""

from typing import Any, NamedTuple

from cluster.folder import without_secrets
from jobs.config import Arm
from jobs.probes import SHIPPED_PROBE, ProbeFile
from jobs.sources import Sources
from solver.errors import UserError
from solver.probe import Probe
from solver.specs import ModelSpec

DEFAULTS: dict[str, dict[str, Any]] = {
    "probe": {"score_threshold": 1.0, "margin": 0.8},
    "confidence": {"score_threshold": 2.6, "margin": 0.9, "step_format": "lean"},
}
# Setting one of these asks for a model as the Evaluator.
_MODEL_SETTINGS = {
    "top_score",
    "rubric",
    "score_format",
    "decide_by",
    "feedback",
    "feedback_tokens",
}
_SERVED = "a server shows no hidden states"


class Choice(NamedTuple):
    settings: dict[str, Any]  # which the user's own override
    probe: Probe | None = None


def choose_evaluator(
    arm: Arm, default: str | None, decomposer: ModelSpec, sources: Sources
) -> Choice:
    """Unasked, the shipped probe if it fits, or else confidence.

    A small prompted model is no better than chance, so it is only used if it is asked for.
    """
    evaluator = _asked_for(arm, default)
    if evaluator not in (None, "model") and _names_a_model(arm) and arm.fine_tuned is None:
        raise UserError(f"the {evaluator} Evaluator is the Decomposer's own; name no other for it")
    if evaluator not in (None, "probe"):
        return _choice(evaluator)
    stored, is_served = sources.probe(arm.probe or SHIPPED_PROBE), decomposer.checkpoint.endpoint
    misfit = _SERVED if is_served else stored.misfit(sources.owner(decomposer))
    if not misfit:
        return _choice("probe", stored)
    if not evaluator:
        return _choice("confidence")
    name = f"probe {without_secrets(arm.probe)}" if arm.probe else "the shipped probe"
    raise UserError(f"{name} cannot be used: {misfit}. `dualtrack train probe` fits one")


def baseline_formats(arm: Arm, split: bool) -> Choice:
    """A baseline is prompted as its methods are, or the prompt's saving would pass for theirs."""
    beside_a_model = _asked_for(arm, "model" if split else None) == "model"
    return Choice({} if beside_a_model else {"chain_format": "lean", "step_format": "lean"})


def _asked_for(arm: Arm, default: str | None) -> str | None:
    named: str | None = arm.settings.get("evaluator") or ("probe" if arm.probe else default)
    implies_a_model = _names_a_model(arm) or _MODEL_SETTINGS & arm.settings.keys()
    return named or ("model" if implies_a_model else None)


def _names_a_model(arm: Arm) -> bool:
    return bool(arm.evaluator_model or arm.evaluator_endpoint or arm.evaluator_adapter)


def _choice(evaluator: str, stored: ProbeFile | None = None) -> Choice:
    settings = DEFAULTS.get(evaluator, {}) | {"evaluator": evaluator}
    if not stored:
        return Choice(settings)
    return Choice(settings | {"step_format": stored.step_format}, stored.probe)
