import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver import EmbeddingRejectionCache, RejectionCache, TokenBudget
from solver.steps import read_candidate
from solver.text import find_stop


@pytest.mark.parametrize(
    ("reply", "step", "answer"),
    [
        ("STEP: Add 2 + 3 = 5.", "Add 2 + 3 = 5.", ""),
        ("\n**Step 3:** Add.\nSTEP 4: More.", "Add.", ""),
        ("Unlabelled, over\ntwo lines.", "Unlabelled, over two lines.", ""),
        ("FINAL_ANSWER: 18\nThanks!", "", "18"),
        ("STEP: 9 * 2 = 18\nFINAL_ANSWER: 18", "9 * 2 = 18", "18"),
        ("<think>\nSTEP: no\n</think>\n\nSTEP: yes", "yes", ""),
        ("STEP:", "", ""),
        ("#### 18 eggs", "", "18 eggs"),
        ("#### Find the total", "#### Find the total", ""),
    ],
)
def test_reads_one_candidate(reply, step, answer):
    assert read_candidate(reply) == (step, answer)


@given(st.lists(st.sampled_from(["STEP:", "FINAL_ANSWER:", "\n", "*", " "]) | st.text(max_size=4)))
def test_a_step_is_always_one_trimmed_line(parts):
    step, answer = read_candidate("".join(parts))
    assert "\n" not in step + answer
    assert step == step.strip()


def test_a_stop_string_waits_for_the_end_of_the_thinking():
    assert find_stop("<think>\nhmm\n", ["\n"]) is None
    reply = "<think>\nhmm\n</think>\n\nSTEP: 1\nmore"
    assert reply[: find_stop(reply, ["\n"])].endswith("STEP: 1")


@pytest.mark.parametrize(
    ("first", "second", "match"),
    [
        ("9 * 2 = 18", "9×2=18.", True),
        ("STEP 3: She has 9 x 2 = $18.00", "STEP: So 9 eggs/day * 2 = 18", True),
        ("1,000 - 1 = 999", "One-third: 1000−1=999", True),
        ("9 * 2 = 18", "2 * 9 = 18", False),
        ("9 + 2", "9 - 2", False),
        ("Find the total.", "find the  TOTAL", True),
        ("Find the total.", "Find the rest.", False),
    ],
)
def test_steps_match_by_fingerprint(first, second, match):
    cache = RejectionCache()
    cache.add(first)
    assert cache.is_duplicate(second) == match


@given(st.text())
def test_a_step_matches_itself_under_any_label(text):
    cache = RejectionCache()
    cache.add(f"STEP 1: a{text}")
    assert cache.is_duplicate(f"STEP 27: a{text}")


@given(st.integers(1, 100), st.lists(st.integers(0, 30)))
def test_a_budget_counts_down_to_zero(limit, charges):
    budget, spent = TokenBudget(limit), 0
    for charge in charges:
        spent += charge
        assert budget.consume(charge) == (spent < limit) == (not budget.exhausted)
        assert budget.remaining == max(0, limit - spent)


def test_a_budget_of_zero_is_refused():
    with pytest.raises(ValueError, match="at least 1"):
        TokenBudget(0)


def test_the_embedding_cache_matches_paraphrases_only():
    cache = EmbeddingRejectionCache()
    assert not cache.is_duplicate("Anything.")
    cache.add("STEP: She sells 9 eggs for $2 each, making $18.")
    assert cache.is_duplicate("She sells 9 eggs at $2 each and makes $18.")
    assert not cache.is_duplicate("The train covers 60 miles in an hour.")
