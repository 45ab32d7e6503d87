"""Score labelled steps on the replicas, and say how well the scores fit the labels."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveInt

from cluster.backlog import Problem
from cluster.folder import without_secrets
from jobs.config import load_config
from jobs.evaluation import Evaluation
from jobs.evaluators import DEFAULTS
from jobs.judge.cases import Case, read_cases
from jobs.judge.measures import Estimate, Scores, auc, best_threshold, verdicts
from jobs.terminal import console, table
from solver.errors import UserError
from solver.prompts import published_message
from solver.strategies import DualTrack

PROMPTED, FINE_TUNED = "prompted", "fine-tuned"

Figures = dict[str, Any]


class Judging(BaseModel):
    """Thresholds are applied to stored scores, so trying another computes nothing."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    compare: bool = False
    limit: PositiveInt | None = None
    score_threshold: Annotated[float, Field(ge=0, le=9)] | None = None
    decide_by: Literal["likeliest", "expected"] = DualTrack.decide_by

    def threshold_of(self, evaluator: str) -> float:
        default = DEFAULTS.get(evaluator, {}).get("score_threshold", DualTrack.score_threshold)
        return float(default if self.score_threshold is None else self.score_threshold)


def judge(judging: Judging, options: dict[str, Any]) -> None:
    """`options` are those of `evaluate`."""
    has_adapter = "evaluator_adapter" in options
    evaluator = options.pop("evaluator", "probe" if "probe" in options else "model")
    name = evaluator if evaluator != "model" else FINE_TUNED if has_adapter else PROMPTED
    if judging.compare and name == PROMPTED:
        raise UserError("--compare needs an --evaluator-adapter, --probe or --evaluator to compare")
    cases, held_out = read_cases(options["data"])
    arms: list[dict[str, Any]] = [{"name": name, "evaluator": evaluator}]
    if judging.compare:
        arms.insert(0, {"name": PROMPTED, "evaluator": "model", "fine_tuned": []})
    fixed = {
        "data": without_secrets(options["data"]),
        "experiments": [arm | {"strategy": "survey-scores"} for arm in arms],
        "last_step_only": held_out,
        # ProcessBench lists its flawed solutions first, so its first rows are no sample.
        "subset": judging.limit and min(judging.limit, len(cases)),
    }
    config = load_config(None, options | fixed)
    if any(len(arm.model) * len(arm.seed) > 1 or arm.budget != [None] for arm in config.arms):
        raise UserError("judge takes one model, and no budget or seeds")
    problems = [Problem(case.id, published_message(case.question, case.steps)) for case in cases]
    evaluation = Evaluation(config, problems)
    evaluation.run()
    if config.run.dry_run:
        return
    rows = evaluation.results(["experiment", "problem_id", "details", "error"])
    failed = rows[rows["error"].notna()]
    rows = rows[~rows["problem_id"].isin(failed["problem_id"])]  # all face the same steps
    left_out = failed["problem_id"].nunique()
    cause = left_out and f"{left_out} record(s) could not be scored: {failed['error'].iloc[0]}"
    if rows.empty:
        raise UserError(cause)
    judged = [cases[int(number)] for number in rows["problem_id"].unique()]
    scores = {
        str(name): [json.loads(details) for details in group["details"]]
        for name, group in rows.groupby("experiment", sort=False)
    }
    thresholds = {arm["name"]: judging.threshold_of(arm["evaluator"]) for arm in arms}
    figures = _figures(judged, scores, thresholds, judging, held_out)
    figures["records_left_out"] = left_out
    evaluation.store.folder.write("judge.json", json.dumps(figures, indent=2).encode())
    _show(figures)
    if cause:
        raise UserError(f"{cause}; the figures leave them out")


def _figures(
    cases: list[Case],
    scores: dict[str, list[Any]],
    thresholds: dict[str, float],
    judging: Judging,
    held_out: bool,
) -> Figures:
    def of(name: str, kind: str) -> Scores:
        return [each[kind] for each in scores[name]]

    evaluators = {}
    for name in scores:
        expected = of(name, "expected")
        found = verdicts(cases, of(name, judging.decide_by), thresholds[name])
        ranking = auc(cases, expected)
        evaluators[name] = found._asdict() | {"f1": found.f1, "auc": ranking and ranking._asdict()}
        evaluators[name]["score_threshold"] = thresholds[name]
        if held_out:  # single steps, so there is no first error to find
            for key in ("f1", "first_errors_found", "right_solutions_passed"):
                del evaluators[name][key]
        if held_out and ranking:
            threshold = best_threshold(cases, expected)
            passed, refused, *_ = verdicts(cases, expected, threshold)
            evaluators[name]["suggested"] = {
                "score_threshold": threshold,
                "wrong_steps_passed": passed,
                "right_steps_refused": refused,
            }
    change = None
    if judging.compare:
        change = auc(cases, of(name, "expected"), minus=of(PROMPTED, "expected"))
    return {
        "problems": len({case.question for case in cases}),
        "steps": sum(len(each) for each in of(name, "expected")),
        "wrong_steps": sum(case.ends_wrong for case in cases),
        "score_threshold": thresholds[name],
        "decide_by": judging.decide_by,
        "evaluators": evaluators,
        "auc_change": change and change._asdict(),
    }


def _show(figures: Figures) -> None:
    evaluators = figures["evaluators"]
    shares = {
        "f1": "F1",
        "wrong_steps_passed": "wrong steps passed",
        "right_steps_refused": "right steps refused",
    }
    keys = [key for key in shares if key in next(iter(evaluators.values()))]
    rows: list[list[object]] = [
        [
            name,
            _interval(each["auc"]),
            f"{each['score_threshold']:g}",
            *(_percent(each[key]) for key in keys),
        ]
        for name, each in evaluators.items()
    ]
    print(
        "{steps} steps of {problems} problems, {wrong_steps} of them wrong; "
        "a step passes if its {decide_by} score reaches the threshold".format(**figures)
    )
    console().print(
        table(
            ["evaluator", "AUC (95% interval)", "threshold", *(shares[key] for key in keys)], rows
        )
    )
    if figures["auc_change"]:
        print(f"Change in AUC: {_interval(figures['auc_change'], '+')}")
    for name, each in evaluators.items():
        if suggested := each.get("suggested"):
            by = {"confidence": "--evaluator confidence", "probe": "--probe FILE"}
            print(
                f"Suggested for {name}: --score-threshold {suggested['score_threshold']:g} "
                f"{by.get(name, '--set decide_by=expected')} "
                f"(passes {suggested['wrong_steps_passed']:.1%} of "
                f"wrong steps, refuses {suggested['right_steps_refused']:.1%} of right ones)"
            )
            if each["auc"]["low"] <= 0.5:
                print("  But these steps do not show that its scores are better than chance.")


def _interval(estimate: dict[str, float] | None, sign: str = "") -> str:
    if estimate is None:
        return "-"
    value, low, high = (f"{estimate[key]:{sign}.3f}" for key in Estimate._fields)
    return f"{value} ({low} to {high})"


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"
