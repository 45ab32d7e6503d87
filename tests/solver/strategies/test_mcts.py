from solver import grade
from solver.model import Completion
from solver.strategies import DualTrack, TreeSearch
from tests.scripted import Scripted, outcomes, play

# Each step's score, and the steps that may follow it, likeliest first.
TREE = {
    "": (None, ["lure 1", "plain 2", "lure 1 again"]),
    "lure 1": (4, ["drift 3"]),
    "drift 3": (2, ["drift 4"]),
    "drift 4": (2, ["FINAL_ANSWER: 13"]),
    "FINAL_ANSWER: 13": (1, []),
    "plain 2": (1, ["slip 5", "sound 6"]),
    "slip 5": (0, ["FINAL_ANSWER: 13"]),
    "sound 6": (4, ["sound 7"]),
    "sound 7": (4, ["FINAL_ANSWER: 42"]),
    "FINAL_ANSWER: 42": (4, []),
}


class Tree:
    async def generate(self, request):
        if request.prompt.prefix.endswith(":"):
            return Completion("", " 99", "eos", 1, 1)
        last = request.prompt.prefix.rpartition("STEP: ")[2].strip()
        following = TREE[last][1]
        return Completion("", following[request.sample % len(following)], "stop", 1, 10)

    async def choose(self, prompt, options):
        candidate = prompt.messages[-1].content.rpartition("STEP: ")[2]
        return await Scripted(TREE[candidate][0]).choose(prompt, options)


def test_it_finds_a_good_leaf_behind_a_poor_first_step_that_greedy_search_misses():
    greedy, _ = play(DualTrack(), Tree(), Tree())
    searched, _ = play(TreeSearch(), Tree(), Tree())
    assert grade(greedy.output, "13")
    assert grade(searched.output, "42")
    assert searched.steps == ["plain 2", "sound 6", "sound 7"]


def test_equal_siblings_merge_and_the_tree_is_kept_with_its_visits():
    solution, calls = play(TreeSearch(iterations=4), Tree(), Tree())
    assert outcomes(calls)[:3] == ["expanded", "expanded", "merged"]
    children = solution.details["tree"]["children"]
    assert [(child["step"], child["value"]) for child in children] == [
        ("lure 1", 1),
        ("plain 2", 0.25),
    ]
    visits = solution.details["visits"]
    assert visits == sorted(visits, reverse=True)
    assert visits[0] == sum(child["visits"] for child in children) == 4


def test_a_simulation_goes_no_deeper_than_its_limit_and_the_search_still_answers():
    solution, _ = play(TreeSearch(iterations=1, rollout_depth=1), Tree(), Tree())
    assert solution.steps == ["lure 1", "drift 3"]
    assert grade(solution.output, "99")


def test_it_answers_from_what_it_has_when_the_budget_ends():
    solution, _ = play(TreeSearch(), Tree(), Tree(), budget=35)
    assert (solution.steps, solution.stop_reason) == (["lure 1", "drift 3"], "budget")


def test_a_simulated_step_is_paid_for_once():
    _, calls = play(TreeSearch(), Tree(), Tree())
    greedy = [
        call.request.prompt for call in calls if call.request.stops and not call.request.temperature
    ]
    assert len(greedy) == len(set(greedy)) > 3


def test_one_bad_draw_does_not_end_the_search():
    decomposer = Scripted("1 + 1 = 3", "", "2 * 2 = 5", *["FINAL_ANSWER: 2"] * 3)
    solution, _ = play(TreeSearch(), decomposer, Scripted(4))
    assert grade(solution.output, "2")
    assert [request.sample for request in decomposer.requests] == list(range(6))
