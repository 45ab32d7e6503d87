"""Fit a probe on the Decomposer's own rollouts, or on steps that are already rated."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from cluster.backlog import Problem
from cluster.folder import without_secrets
from jobs.config import load_config
from jobs.data.problems import is_on_hub
from jobs.evaluation import Evaluation
from jobs.probes import ProbeFile
from jobs.training.examples import NEUTRAL, RATING_COLUMNS, Rating, top_score_of
from jobs.training.files import OutputFile, has_columns, open_table, parse_rows
from jobs.training.logistic import Example, fit
from jobs.training.rollouts import graded_problems
from solver.errors import UserError
from solver.grading import grade
from solver.prompts import published_message
from solver.surveys.states import ReadsStates, unpack_state

log = logging.getLogger("dualtrack")


def train_probe(options: dict[str, Any], out: OutputFile) -> None:
    """`options` are those of `evaluate`."""
    if ratings := _ratings(options.get("data", "gsm8k")):
        fixed = {"strategy": "survey-states", "data": without_secrets(options["data"])}
        config = load_config(None, options | fixed)
        problems = [
            Problem(str(at), published_message(each.question, [*each.steps, each.candidate.text]))
            for at, each in enumerate(ratings)
        ]
    else:
        config = load_config(None, options | {"strategy": "survey-chains"})
        problems = graded_problems(config.run)
    evaluation = Evaluation(config, problems)
    experiment, *others = evaluation.experiments
    if others or experiment.budget or experiment.decomposer.checkpoint.endpoint:
        raise UserError("a probe is fitted on one model and seed, without a budget or an endpoint")
    evaluation.run()
    if config.run.dry_run:
        return
    rows = evaluation.results(["experiment", "problem_id", "question", "gold", "details", "error"])
    if failed := rows["error"].count():
        log.warning("Left out %d problem(s): %s", failed, rows["error"].dropna().iloc[0])
    rows = rows[rows["error"].isna()]
    fitted, facts = fit(list(_rated(rows, ratings) if ratings else _rolled_out(rows)))
    survey = experiment.strategy
    assert isinstance(survey, ReadsStates)
    stored = ProbeFile(
        **evaluation.sources.owner(experiment.decomposer).model_dump(),
        step_format=survey.step_format,
        training=facts,
        depths=survey.depths,
        bias=fitted.bias,
        weights=[float(f"{weight:.5g}") for weight in fitted.weights],
    )
    out.write_bytes(f"{stored.model_dump_json()}\n".encode())
    print(
        "{out}: fitted on {states} states of {problems} problems. On a fifth of those, held out of "
        "a first fit, the AUC of {kind} was {auc:.3f}".format(
            out=out.location, kind="steps" if ratings else "whole solutions", **facts
        )
    )


def _ratings(location: str) -> list[Rating]:
    """The training side of a file from `prepare`; nothing if the data is anything else."""
    table = None
    if not is_on_hub(location):
        with suppress(UserError):  # reading it as problems will say what is wrong
            table = open_table(location, "problem")
    if not (table and has_columns(table, ["Next Step"])):
        return []
    top_score_of(ratings := parse_rows(table, location, RATING_COLUMNS, Rating.parse))
    if all(rating.held_out for rating in ratings):
        raise UserError("these examples are all held out")
    return [rating for rating in ratings if not rating.held_out]


def _rated(rows: Any, ratings: list[Rating]) -> Iterator[Example]:
    for number, details in zip(rows["problem_id"], rows["details"], strict=True):
        rating, state = ratings[int(number)], unpack_state(json.loads(details)["state"])
        yield Example(rating.question, state[None], rating.score >= NEUTRAL)


def _rolled_out(rows: Any) -> Iterator[Example]:
    """Each solution that reached an answer."""
    for question, gold, details in zip(rows.question, rows.gold, rows.details, strict=True):
        chains = json.loads(details)["chains"]
        for chain in chains:
            if chain["output"]:
                links = chains[0]["links"][: chain["start"]] + chain["links"]  # a branch's stem too
                states = np.stack([unpack_state(link["state"]) for link in links])
                yield Example(question, states, grade(chain["output"], gold))
