from solver import grade
from solver.strategies import Adaptive, ChainOfThought, Consensus
from tests.scripted import Scripted, outcomes, play


def test_a_marked_answer_needs_one_call():
    solution, calls = play(ChainOfThought(), Scripted("2 + 3 = 5\nThe answer is 5."))
    assert (outcomes(calls), solution.stop_reason) == (["final"], "final_answer")
    assert solution.steps == ["2 + 3 = 5", "The answer is 5."]


def test_an_unmarked_chain_is_asked_for_its_answer():
    solution, _ = play(ChainOfThought(), Scripted("She earns 18 in 2 days.", "18"))
    assert grade(solution.output, "18")


def test_a_cut_chain_is_marked_and_closed_from_its_whole_lines():
    decomposer = Scripted("First 7.\nThen 1 2 3 4", "7")
    solution, calls = play(ChainOfThought(max_tokens=4), decomposer)
    assert (outcomes(calls), solution.stop_reason) == (["cut", "closing"], "max_tokens")
    assert decomposer.requests[1].prompt.prefix == "First 7.\nFINAL_ANSWER:"


def test_lean_baselines_get_the_very_prompt_of_the_methods():
    method, voter, chain = Scripted("#### 7"), Scripted("#### 7"), Scripted("It is 7.", "7")
    play(Adaptive(evaluator="confidence", max_chains=1), method)
    play(Consensus(chain_format="lean", min_samples=1, max_samples=1), voter)
    solution, _ = play(ChainOfThought(chain_format="lean"), chain)
    assert method.requests[0].prompt == voter.requests[0].prompt == chain.requests[0].prompt
    assert chain.requests[1].prompt.prefix == "It is 7.\n####"
    assert grade(solution.output, "7")


def test_a_budget_too_small_for_reasoning_still_buys_an_answer():
    solution, _ = play(ChainOfThought(), Scripted("7"), budget=5)
    assert (solution.output.strip(), solution.stop_reason) == ("FINAL_ANSWER: 7", "budget")
