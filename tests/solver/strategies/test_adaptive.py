"""The Evaluators that generate nothing, and the loop that spends tokens on doubt."""

import pytest

from solver.strategies import Adaptive, DualTrack
from tests.scripted import Scripted, outcomes, play

FREE = pytest.mark.parametrize("evaluator", ["confidence", "probe"])


def chain(answer, *values):
    """A step for each value but the last, which is the answer's."""
    steps = [(f"Part {n} of {answer}.", value) for n, value in enumerate(values[:-1])]
    return [*steps, (f"#### {answer}", values[-1])]


def solve(*replies, budget=None, **settings):
    decomposer = Scripted(*replies)
    strategy = Adaptive(**{"evaluator": "probe", "chain_value": "last"} | settings)
    solution, _ = play(strategy, decomposer, budget=budget)
    return solution, decomposer


@FREE
def test_dual_track_retries_a_doubtful_step_at_no_cost_in_scoring(evaluator):
    decomposer = Scripted(("2 + 2 = 4", 0.2), ("2 + 3 = 5", 0.9), "#### 5")
    solution, calls = play(DualTrack(evaluator=evaluator, step_format="lean"), decomposer)
    assert (solution.steps, solution.output) == (["2 + 3 = 5"], "FINAL_ANSWER: 5")
    assert outcomes(calls) == ["rejected", "accepted", "final"]
    assert calls[0].score == 0.8
    assert not any(c.completion.generated_tokens for c in calls if c.role == "evaluator")
    first, retry, _ = decomposer.requests
    assert (retry.prompt, retry.temperature) == (first.prompt, 0.7)


@FREE
def test_a_confident_chain_is_accepted_at_once(evaluator):
    solution, _ = solve(*chain(5, 0.9, 0.9), evaluator=evaluator)
    assert (solution.output, solution.stop_reason) == ("FINAL_ANSWER: 5", "confident")


def test_a_doubtful_chain_branches_where_its_value_fell_most():
    solution, decomposer = solve(*chain(4, 0.9, 0.8, 0.2, 0.1), *chain(5, 0.9, 0.95))
    assert solution.steps == ["Part 0 of 4.", "Part 1 of 4.", "Part 0 of 5."]
    assert (solution.output, solution.stop_reason) == ("FINAL_ANSWER: 5", "agreement")
    assert decomposer.requests[4].prompt == decomposer.requests[2].prompt


def test_the_probe_reads_the_very_prompt_of_the_next_step():
    _, decomposer = solve(*chain(5, 0.9, 0.9))
    assert decomposer.readings[0] == decomposer.requests[1].prompt


def test_later_chains_start_afresh_and_weight_beats_number():
    solution, _ = solve(*chain(4, 0.2), *chain("4.0", 0.2), *chain(5, 0.6), max_chains=3)
    assert (solution.output, solution.stop_reason) == ("FINAL_ANSWER: 5", "max_chains")
    assert solution.details == {"chains": 3, "weights": {"4": 0.4, "5": 0.6}}


def test_a_rival_is_abandoned_once_it_falls_behind():
    replies = *chain(4, 0.5, 0.5), ("Fine.", 0.45), ("Poor.", 0.35), *chain(5, 0.9, 0.9)
    solution, decomposer = solve(*replies, abandon_below=0.8, branches=0, max_chains=3)
    assert solution.details == {"chains": 3, "weights": {"4": 0.5, "5": 0.9}}
    assert decomposer.requests[4].prompt.prefix == ""


def test_a_chain_is_taken_up_again_at_its_flawed_step():
    solution, _ = solve(("First.", 0.9), "2 + 2 = 5", *chain(4, 0.9))
    assert (solution.steps, solution.output) == (["First."], "FINAL_ANSWER: 4")


def test_without_an_answer_the_work_so_far_is_closed():
    solution, _ = solve(("First.", 0.9), "a " * 50, " 7", budget=20)
    assert (solution.steps, solution.stop_reason) == (["First."], "budget")
    assert solution.output.endswith("7")


@pytest.mark.parametrize(("rule", "weight"), [("mean", 0.5), ("lowest", 0.2), ("last", 0.6)])
def test_a_chains_weight(rule, weight):
    solution, _ = solve(*chain(5, 0.7, 0.2, 0.6), chain_value=rule, max_chains=1)
    assert solution.details["weights"] == {"5": weight}
