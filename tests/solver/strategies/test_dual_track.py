import pytest

from solver import grade, prompts
from solver.model import Completion
from solver.strategies import DualTrack, Stepwise
from tests.scripted import Scripted, outcomes, play

DONE = "FINAL_ANSWER: 5"


def test_a_bare_answer_ends_the_problem_unscored():
    evaluator = Scripted(4)
    solution, calls = play(DualTrack(), Scripted("STEP: 2+3=5", DONE), evaluator)
    assert (solution.steps, solution.output) == (["2+3=5"], DONE)
    assert outcomes(calls) == ["accepted", "final"]
    assert sum(c.completion.generated_tokens for c in calls if c.role == "evaluator") == 1


def test_a_step_with_an_answer_is_scored_and_ends_the_problem_only_if_accepted():
    decomposer = Scripted("STEP: 2+2=4\nFINAL_ANSWER: 4", f"STEP: 2+3=5\n{DONE}")
    solution, calls = play(DualTrack(step_format="published"), decomposer, Scripted(1, "Use 3.", 2))
    assert outcomes(calls) == ["rejected", "accepted"]
    assert solution.output == DONE
    retry = decomposer.requests[1].prompt.messages[-1].content
    assert "2+2=4" in retry
    assert "Use 3." in retry


@pytest.mark.parametrize(
    ("scores", "forced"), [((0, 1, 0), "2"), ((1, 1, 0), "2"), ((0, 0, 0), "3")]
)
def test_the_best_attempt_is_forced_and_the_latest_on_a_tie(scores, forced):
    evaluator = Scripted(scores[0], "No.", scores[1], "No.", scores[2])
    solution, calls = play(DualTrack(), Scripted("1", "2", "3", DONE), evaluator)
    assert solution.steps == [forced]
    assert [call.text for call in calls if call.outcome == "forced_accept"] == [forced]


def test_a_cache_hit_skips_the_evaluator_and_the_next_retry_samples():
    decomposer = Scripted("2*3=6", "So 2×3=6.", "2*2=4", DONE)
    _, calls = play(DualTrack(), decomposer, Scripted(0, "No.", 4))
    assert outcomes(calls) == ["rejected", "cache_hit", "accepted", "final"]
    assert [request.temperature for request in decomposer.requests] == [0, 0, 0.7, 0]


def test_a_decomposer_that_only_repeats_itself_is_asked_for_its_answer():
    solution, calls = play(Stepwise(), Scripted(*["2+3=5"] * 4, "5"))
    assert outcomes(calls) == ["accepted", *["repetition_guard"] * 3, "closing"]
    assert solution.stop_reason == "stalled"
    assert grade(solution.output, "5")


def test_the_cache_never_blocks_an_answer():
    solution, _ = play(DualTrack(), Scripted("5", DONE), Scripted(4))
    assert solution.stop_reason == "final_answer"


def test_a_cut_step_is_marked_and_retried():
    solution, calls = play(Stepwise(step_tokens=3), Scripted("a very long step", "2+3=5", DONE))
    assert outcomes(calls) == ["cut", "accepted", "final"]
    assert solution.steps == ["2+3=5"]


def test_running_out_of_steps_still_gives_an_answer():
    decomposer = Scripted("1+1=2", "2+3=5", "5")
    solution, _ = play(Stepwise(max_steps=2), decomposer)
    assert solution.stop_reason == "max_steps"
    assert solution.output.endswith(DONE)
    assert decomposer.requests[-1].prompt.prefix.endswith("2+3=5\nFINAL_ANSWER:")


@pytest.mark.parametrize(
    ("rule", "outcome"), [("likeliest", "forced_accept"), ("expected", "accepted")]
)
def test_either_the_likeliest_or_the_expected_score_decides(rule, outcome):
    evaluator = Scripted((0, 0.4, 0, 0.3, 0.3))
    _, calls = play(DualTrack(decide_by=rule, max_retries=0), Scripted("1", DONE), evaluator)
    assert (calls[0].outcome, calls[0].score, calls[0].expected_score) == (outcome, 1, 2.5)


def test_the_published_format_is_the_authors_message():
    prompt = prompts.next_step("Why?", ["One.", "Two."], "published")
    expected = "Problem: Why?\n\nSteps completed so far:\nSTEP 1: One.\nSTEP 2: Two."
    assert prompt.messages == (("user", expected),)


def test_a_closing_answer_cut_in_mid_sum_gives_way_to_the_last_result():
    decomposer = Scripted("2+3=5", " + ".join(["1"] * 30))
    assert grade(play(Stepwise(max_steps=1), decomposer)[0].output, "5")


def test_feedback_always_is_written_for_accepted_steps_too():
    _, calls = play(DualTrack(feedback="always"), Scripted("1", DONE), Scripted(4, "Well done."))
    assert (calls[0].outcome, calls[0].feedback) == ("accepted", "Well done.")


def test_the_detailed_rubric_takes_the_mean_of_three_scores():
    evaluator = Scripted(4, 0, 1, "No.", 4, 1, 4)
    _, calls = play(DualTrack(rubric="detailed"), Scripted("1", "2", DONE), evaluator)
    proposals = [call for call in calls if call.role == "decomposer"]
    assert [call.score for call in proposals] == [pytest.approx(5 / 3), 3, None]
    assert evaluator.requests[2].prefix == "Relevance: 4\nCorrectness: 0\nClarity: "


@pytest.mark.parametrize(("soft", "spent"), [(False, 20), (True, 31)])
def test_a_soft_budget_is_only_checked_between_calls(soft, spent):
    decomposer = Scripted(" ".join(["so"] * 30), " ".join(["5"] * (1 if soft else 12)))
    solution, calls = play(Stepwise(), decomposer, budget=20, soft_budget=soft)
    assert sum(call.completion.generated_tokens for call in calls) == spent
    assert solution.stop_reason == "budget"


def test_false_arithmetic_is_turned_down_before_the_evaluator_is_asked():
    decomposer, evaluator = Scripted("So 17 * 3 = 54.", "So 17 * 3 = 51.", DONE), Scripted(4)
    _, calls = play(DualTrack(), decomposer, evaluator)
    assert outcomes(calls) == ["false_arithmetic", "accepted", "final"]
    assert "17 * 3 = 51, not 54." in decomposer.requests[1].prompt.messages[-1].content
    assert len(evaluator.requests) == 1


def test_the_embedding_cache_turns_down_a_paraphrase():
    async def embed(text):
        return [1.0, 0.0] if "apples" in text else [0.0, 1.0]

    decomposer = Scripted("3 apples", "4 apples", "3 pears", DONE)
    _, calls = play(DualTrack(cache="embedding"), decomposer, Scripted(0, "No.", 4), embedder=embed)
    assert outcomes(calls) == ["rejected", "cache_hit", "accepted", "final"]


class Recorded:
    """One role of a recorded trace. Its steps count as complete."""

    def __init__(self, trace, role):
        self.calls = [call for call in trace["calls"] if call["role"] == role]

    async def generate(self, request):
        if request.prompt.prefix.endswith("Feedback:"):
            return Completion("", self.last["feedback"], "stop", 1, 1)
        return Completion("", self.calls.pop(0)["text"] if self.calls else "", "eos", 1, 1)

    async def choose(self, prompt, options):
        self.last = self.calls.pop(0)
        return await Scripted(self.last["score"]).choose(prompt, options)


def test_the_authors_traces_replay_with_the_same_decisions(public_rows):
    strategy = DualTrack(cache="none", calculator=False, top_score=3, step_format="published")
    right, different = 0, {}
    for trace in public_rows("traces/budget.jsonl"):
        roles = Recorded(trace, "decomposer"), Recorded(trace, "evaluator")
        solution, calls = play(strategy, *roles, question=trace["question"])
        recorded = [call["outcome"] for call in trace["calls"] if call["role"] == "decomposer"]
        if outcomes(calls) != recorded:
            different[trace["index"]] = outcomes(calls), recorded
        correct = grade(solution.output, trace["gold"])
        assert correct == trace["correct"]
        right += correct
    assert right == 36
    assert set(different) == {20, 23}
    ours, theirs = different[20]
    assert ours == ["rejected", "forced_accept", "rejected", *theirs[3:]]
    ours, theirs = different[23]
    assert ours == [*theirs, "closing"]


def test_the_problem_that_deadlocked_the_authors_loop_ends_with_an_answer(public_rows):
    trace = public_rows("traces/fingerprint-cache.jsonl")[19]
    assert trace["final_answer"] is None
    decomposer = Recorded(trace, "decomposer")
    replay = decomposer.generate

    async def generate(request):
        if request.prompt.prefix.endswith("FINAL_ANSWER:"):  # the authors never asked this
            return Completion("", " 6", "eos", 1, 1)
        return await replay(request)

    decomposer.generate = generate
    strategy = DualTrack(calculator=False, top_score=3, step_format="published")
    solution, calls = play(strategy, decomposer, Recorded(trace, "evaluator"))
    assert solution.output.endswith("FINAL_ANSWER: 6")
    assert any(call.cache_hit for call in calls)
    assert len(outcomes(calls)) < sum(call["role"] == "decomposer" for call in trace["calls"])
