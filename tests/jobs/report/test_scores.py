import pytest

from cluster.claim import Claim
from cluster.store import RunStore
from jobs.report import effort
from jobs.report.figures import pareto_front
from jobs.report.runs import Runs
from jobs.report.scores import Scoreboard
from jobs.report.stats import wilson
from jobs.report.tables import findings
from tests.stored import call, row, rows, write_run


def board(*runs, baseline=None):
    return Scoreboard(Runs(runs).rows, baseline)


def pairs(scores):
    return [(each.name, each.baseline) for each in scores.comparisons]


def test_accuracy_cost_and_stops(tmp_path):
    records = [
        *rows("cot-b100", "11-"),
        row("cot-b100", 3, False, stop_reason="budget"),
        row("cot-b100", 4, False, stop_reason="error", error="boom", output=""),
    ]
    (method,) = board(write_run(tmp_path, records)).methods
    assert method.accuracy == wilson([1, 1, 0, 0])
    assert (method.generated, method.prompt, method.per_correct) == (100, 400, 200)
    assert (method.budget_bound, method.errors) == (0.2, 1)
    assert method.stops == pytest.approx({"final_answer": 0.6, "budget": 0.2, "error": 0.2})


def test_seeds_are_pooled_by_problem_even_while_one_is_behind(tmp_path):
    run = write_run(tmp_path, rows("cot", "1100"), rows("cot", "10", seed=1))
    (method,) = board(run).methods
    assert (method.seeds, method.accuracy) == (2, wilson([1, 0.5, 0, 0]))


def test_the_words_follow_the_corrected_test(tmp_path):
    parts = rows("cot", "0" * 20), rows("good", "1" * 20), rows("lucky", "1" * 6 + "0" * 14)
    scores = board(write_run(tmp_path, *parts, rows("same", "0" * 20)))
    good, lucky, _ = scores.comparisons
    assert (good.verdict, good.fixed, good.broken) == ("better", 20, 0)
    assert lucky.p < 0.05 < lucky.corrected_p
    assert findings(scores)[0].startswith("good is better than cot by 100.0 points")
    assert "within noise" in findings(scores)[1]
    assert board(tmp_path, baseline="good").comparisons[0].verdict == "worse"


def test_a_method_meets_the_baseline_at_its_own_budget(tmp_path):
    names = "cot-b100", "cot", "mcts-b100", "mcts-b200", "mcts", "cot-b50"
    scores = board(write_run(tmp_path, *(rows(name, "10") for name in names)))
    assert pairs(scores) == [
        ("mcts-b100", "cot-b100"),
        ("mcts-b200", "cot"),
        ("mcts", "cot"),
        ("cot-b50", "cot"),
    ]
    assert findings(scores)[0] == "Within noise of cot-b100: mcts-b100 (+0.0)."


def test_slices_pair_on_what_they_share_and_repeats_count_once(tmp_path):
    first = write_run(tmp_path / "a", rows("cot", "1100"))
    second = write_run(tmp_path / "b", rows("cot", "01", first=3), rows("mcts", "0111", first=1))
    scores = board(first, second, first)
    (paired,) = scores.comparisons
    assert len(scores.baseline.rows) == 5
    assert (paired.problems, paired.fixed, paired.broken) == (4, 2, 1)


def test_equal_ids_never_pair_different_questions(tmp_path):
    first = write_run(tmp_path / "a", rows("cot", "10"))
    others = [row("mcts", n, True, question=f"Other {n}?") for n in range(2)]
    scores = board(first, write_run(tmp_path / "b", others, data="other"))
    assert scores.comparisons == []
    assert "Not compared" in findings(scores)[0]


def test_a_question_pairs_under_another_id_and_twins_stay_two(tmp_path):
    twins = [row("cot", n, True, question="Twice?") for n in (2, 3)]
    first = write_run(tmp_path / "a", rows("cot", "10"), twins)
    second = write_run(tmp_path / "b", [row("mcts", 0, True, question="Question 1?")], data="cut")
    scores = board(first, second)
    assert len(scores.baseline.scores) == 4
    assert [(each.problems, each.fixed) for each in scores.comparisons] == [(1, 1)]


@pytest.mark.parametrize("change", [{"settings": {"temperature": 1}}, {"data": "other"}])
def test_one_name_for_two_things_is_not_pooled(change, tmp_path):
    first = write_run(tmp_path / "a", rows("cot", "11"))
    second = write_run(tmp_path / "b", rows("cot", "00", seed=1), **change)
    assert pairs(board(first, second)) == [("b/cot", "a/cot")]


def test_a_run_in_progress_is_read_up_to_its_last_commit(tmp_path):
    store = RunStore(write_run(tmp_path, rows("cot", "10")))
    store.replace_part("calls", "part-uncommitted.parquet", store.read("calls"))
    with Claim(store.folder):
        runs = Runs([tmp_path])
        assert len(runs.rows) == len(runs.calls()) == 2
    assert "still running" in runs.notes[0]


def test_tokens_and_retries_are_accounted_for(tmp_path):
    calls = [
        *(call("rejected", 7), call("rejected", 1, role="evaluator")),
        *(call("cache_hit", 5, attempt=1), call("accepted", 11, attempt=2)),
        *(call("forced_accept", 13, step=2), call("cache_hit", 3, step=2, attempt=1)),
        *(call("novel", 17, step=3), call("novel", 2, step=3, attempt=1), call("closing", 4, 4)),
    ]
    runs = Runs([write_run(tmp_path, [row("dual-track", 0, True, calls=calls)], rows("cot", "1"))])
    methods = Scoreboard(runs.rows).methods
    spent = effort.token_uses(methods, runs.calls()).loc["dual-track"].to_dict()
    assert spent == {"accepted": 15, "forced": 13, "rejected": 15, "evaluator": 1, "other": 19}
    (retries,) = effort.retries(methods, runs.calls())
    assert (retries.steps, retries.rescued, retries.cache_hits, retries.useful_hits) == (2, 1, 2, 1)


def test_rival_chains_are_no_retries(tmp_path):
    calls = [call("false_arithmetic", 7), call("chain", 5, attempt=1)]
    runs = Runs([write_run(tmp_path, [row("adaptive", 0, True, calls=calls)])])
    assert effort.retries(Scoreboard(runs.rows).methods, runs.calls()) == []


def test_a_cut_chain_is_kept_only_if_it_is_alone(tmp_path):
    cut, closing = call("cut", 9, step=0), call("closing", 2, step=0)
    records = [
        row("cot", 0, True, calls=[cut, closing]),
        row("consensus", 0, True, calls=[cut, call("chain", 5, step=0), call("pruned", 3, step=0)]),
    ]
    runs = Runs([write_run(tmp_path, records)])
    spent = effort.token_uses(Scoreboard(runs.rows).methods, runs.calls())
    assert spent[["accepted", "rejected", "other"]].to_numpy().tolist() == [[11, 0, 0], [0, 3, 14]]


def test_the_pareto_front_drops_what_costs_more_for_no_more():
    points = [(300, 0.5), (100, 0.3), (100, 0.4), (200, 0.4), (900, 0.7)]
    assert pareto_front(points) == [(100, 0.4), (300, 0.5), (900, 0.7)]
