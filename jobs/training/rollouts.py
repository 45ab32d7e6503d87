"""Evaluator examples labelled by a model: by how often a step's continuations reach the gold."""

import json
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import Field

from cluster.backlog import Problem
from jobs.config import load_config
from jobs.data.problems import load_problems, select
from jobs.data.spec import DataSpec
from jobs.evaluation import Evaluation
from jobs.training.examples import WRONG, Rating
from jobs.training.files import ExampleFile
from jobs.training.ratings import Labelling, write_ratings
from solver.errors import UserError
from solver.grading import grade
from solver.steps import Candidate

# A solution's steps, each with the share of its continuations that reach the gold answer.
Rated = list[tuple[str, float]]


class RolloutLabelling(Labelling):
    # A step is good if more than this share of its continuations succeed.
    success_above: Annotated[float, Field(ge=0, lt=1)] = 0


def prepare_rollouts(
    options: dict[str, Any], labelling: RolloutLabelling, out: ExampleFile
) -> None:
    config = load_config(None, options | {"strategy": "survey-rollouts"})
    evaluation = Evaluation(config, graded_problems(config.run))
    evaluation.run()
    if config.run.dry_run:
        return
    rows = evaluation.results(["experiment", "problem_id", "question", "gold", "details", "error"])
    solved = rows[rows["error"].isna()]
    problems = [
        (question, _success_rates(json.loads(details), gold))
        for question, gold, details in solved[["question", "gold", "details"]].to_numpy()
    ]

    def source(skipped: Counter[str]) -> Iterator[Rating]:
        skipped["problem(s): their row in the run has an error"] += len(rows) - len(solved)
        for question, solutions in problems:
            yield from label(question, solutions, labelling, skipped)

    write_ratings(source, labelling, "model rollouts", out)


def graded_problems(spec: DataSpec) -> list[Problem]:
    dataset = load_problems(spec)
    if ungraded := sum(problem.gold is None for problem in select(dataset, spec)):
        raise UserError(f"{ungraded} problem(s) of {spec.data} have no gold to label by")
    return dataset


def label(
    question: str, solutions: list[Rated], labelling: RolloutLabelling, skipped: Counter[str]
) -> Iterator[Rating]:
    """A failure is only a step's fault if the model can solve the problem, and could before it."""
    if not any(rate > labelling.success_above for each in solutions for _, rate in each):
        skipped["problem(s): no step of theirs leads to the gold answer"] += 1
        return
    scores: dict[tuple[str, ...], int] = {}
    for solution in solutions:
        steps = [step for step, _ in solution]
        good = [rate > labelling.success_above for _, rate in solution]
        for at in range(len(steps)):
            prefix = tuple(steps[: at + 1])
            if good[at]:
                scores[prefix] = labelling.top_score
            elif any(good[at:]):
                skipped["step(s): their continuations failed, but a later step's succeeded"] += 1
            else:
                scores.setdefault(prefix, WRONG)
                skipped["step(s): after a wrong one"] += len(steps) - at - 1
                break
    for (*before, step), score in scores.items():
        yield labelling.rating(question, before, Candidate(step, ""), score)


def _success_rates(details: dict[str, Any], gold: str) -> list[Rated]:
    return [
        [
            (step, sum(grade(output, gold) for output in outputs) / len(outputs))
            for step, outputs in zip(solution["steps"], solution["outputs"], strict=True)
        ]
        for solution in details["solutions"]
    ]
