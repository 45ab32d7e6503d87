"""Ask each endpoint which model it runs, so that results carry that name and no other."""

from dataclasses import replace
from functools import cache

from solver.blocking import run_blocking
from solver.errors import UserError
from solver.specs import Checkpoint, Experiment, ModelSpec, Runtime


def with_served_names(experiments: list[Experiment], runtime: Runtime) -> list[Experiment]:
    requested: dict[tuple[str, str], str] = {}

    @cache
    def named(checkpoint: Checkpoint) -> Checkpoint:
        if not checkpoint.endpoint:
            return checkpoint
        from solver.endpoint import Endpoint

        endpoint = Endpoint(checkpoint, runtime)
        served = run_blocking(endpoint.served_name())
        if (
            other := requested.setdefault((endpoint.url, served), checkpoint.name)
        ) != checkpoint.name:
            raise UserError(
                f"{endpoint.url} serves only {served}, which cannot be both {other} and "
                f"{checkpoint.name}"
            )
        return replace(checkpoint, served=served)

    def spec(model: ModelSpec) -> ModelSpec:
        return replace(model, checkpoint=named(model.checkpoint))

    return [
        replace(
            each,
            decomposer=spec(each.decomposer),
            evaluator=spec(each.evaluator) if each.evaluator else None,
        )
        for each in experiments
    ]
