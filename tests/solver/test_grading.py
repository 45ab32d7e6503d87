from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver import grade
from solver.grading import read_answer, read_gold
from solver.numbers import spell


def test_agrees_with_the_grading_cases(public_rows):
    cases = public_rows("../grading-cases.jsonl")
    assert [c["kind"] for c in cases if grade(c["text"], c["gold"]) != c["correct"]] == []


def test_agrees_with_all_of_openais_labels(public_rows):
    verdicts = [
        grade(entry["solution"], row["ground_truth"].rpartition("A: ")[2]) == entry["is_correct"]
        for row in public_rows("gsm8k/example_model_solutions.jsonl")
        for entry in row.values()
        if isinstance(entry, dict)
    ]
    assert (len(verdicts), sum(verdicts)) == (5276, 5276)


@pytest.mark.parametrize(
    ("output", "answer", "source"),
    [
        ("FINAL_ANSWER: $1,250.50 in 3 days", "1250.5", "final_answer"),
        ("**Final Answer:**\n\n42 pears", "42", "final_answer"),
        ("FINAL_ANSWER: 6 * 7 = <<6*7=42>>42", "42", "final_answer"),
        ("FINAL_ANSWER: 18, since 20 - 18 = 2", "18", "final_answer"),
        ("FINAL_ANSWER: 18 (20 - 18 = 2 are left)", "18", "final_answer"),
        ("FINAL_ANSWER: 2 * (3 + 4) = 14", "14", "final_answer"),
        ("FINAL_ANSWER: 6 * 7", "6 * 7", "final_answer"),
        ("FINAL_ANSWER: 6 or 7", "6 or 7", "final_answer"),
        ("It is 7.\nFINAL_ANSWER: unknown", "unknown", "final_answer"),
        ("FINAL_ANSWER: 2 1/2 hours", "2.5", "final_answer"),
        ("FINAL_ANSWER: $1.5 million", "1500000", "final_answer"),
        ("FINAL_ANSWER: $-5", "-5", "final_answer"),
        ("So \\boxed{\\$12{,}000}", "12000", "boxed"),
        ("So \\boxed{-\\dfrac{1}{3}}", "-1/3", "boxed"),
        ("#### Step 1: add\nWe get 9.", "9", "last_number"),
        ("<result>1_000</result> after 2 calls", "1000", "result_tag"),
        ("The answer is 12 for 3 people.", "12", "phrase"),
        ("The answer is as follows:\n3 + 4 = 7", "7", "last_number"),
        ("He reads pages 10-15", "15", "last_number"),
        ("That leaves 8.\nFINAL_ANSWER:", "8", "last_number"),
        ("<think>so 5", None, "none"),
        ("9" * 5000, None, "none"),
    ],
)
def test_reads_the_answer_and_says_where(output, answer, source):
    assert read_answer(output) == (answer, source)


@given(st.fractions(-(10**9), 10**9, max_denominator=10**6))
def test_a_spelt_value_reads_back_exactly(value):
    assert Fraction(spell(value)) == value
    assert read_gold(spell(value)) == spell(value)
    assert grade(f"FINAL_ANSWER: {spell(value)}", str(value))
    assert not grade(f"FINAL_ANSWER: {spell(value + Fraction(1, 10**7))}", str(value))


FRAGMENTS = ["FINAL_ANSWER:", "\\boxed{", "}", "####", "<think>", "</think>", "\\frac{1}{0}", "٣"]


@given(st.lists(st.sampled_from([*FRAGMENTS, *"0123456789.,-/$= \n_"]) | st.text(max_size=3)))
def test_any_text_has_an_answer_or_says_it_has_none(parts):
    answer = read_answer("".join(parts))
    assert (answer.text is None) == (answer.source == "none")
