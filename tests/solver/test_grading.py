from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver import grade, grading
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
        ("#### Final Answer\nShe makes $18.", "18", "last_number"),
        ("\\boxed{18}\n\n#### Verification\nok", "18", "boxed"),
        ("### Final Answer:\n\\[\n18\n\\]", "18", "final_answer"),
        ("**Final Answer:**\nThe cost for the 16 glasses is **$64**.", "64", "final_answer"),
        ("FINAL_ANSWER: In 3 weeks she earns $540.", "540", "final_answer"),
        ("FINAL_ANSWER: She earns $540 in 3 weeks.", "540", "final_answer"),
        ("A: Janet has 16 eggs. She makes $18.", "18", "last_number"),
        ("Answer:\n1. She has 16 eggs.\n2. 9 * 2 = 18", "18", "last_number"),
        ("Answer: 18\nShe sells 9 eggs.", "18", "phrase"),
        ("\\boxed{4:30}", "4:30", "boxed"),
        ("FINAL_ANSWER: 2 hours 30 minutes", "2 hours 30 minutes", "final_answer"),
        ("FINAL_ANSWER: 2½", "2.5", "final_answer"),
        ("FINAL_ANSWER: –4", "-4", "final_answer"),
        ("FINAL_ANSWER: 70 000", "70000", "final_answer"),
        ("FINAL_ANSWER: 1.5 Million", "1500000", "final_answer"),
        ("\\boxed{1.5 \\times 10^3}", "1500", "boxed"),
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


def test_math_500s_own_solutions_are_right_and_its_neighbours_wrong(public_rows):
    rows = public_rows("math500.jsonl")
    assert sum(grade(row["solution"], row["answer"]) for row in rows) == 500
    confused = [
        (row["answer"], other["answer"])
        for row, other in pairwise(rows[:150])
        if row["answer"] != other["answer"] and grade(row["solution"], other["answer"])
    ]
    assert set(confused) <= {("5", "x=5")}


@pytest.mark.parametrize(
    ("output", "gold", "correct"),
    [
        (r"\boxed{\sqrt{18}}", r"3\sqrt2", True),
        (r"The answer is $\frac{\pi}{2}$ radians.", r"0.5\pi", True),
        ("FINAL_ANSWER: 3√2", r"\sqrt{18}", True),
        ("FINAL_ANSWER: 1 + x^2", "x^{2}+1", True),
        ("FINAL_ANSWER: -2, 1", "1,-2", True),
        ("FINAL_ANSWER: (1.5, -13)", r"\left( \frac{3}{2}, -13 \right)", True),
        ("FINAL_ANSWER: 90 degrees", r"90^\circ", True),
        ("FINAL_ANSWER: East", r"\text{east}", True),
        ("FINAL_ANSWER: C", r"\text{(C)}", True),
        ("FINAL_ANSWER: 5m", "5", True),
        ("FINAL_ANSWER: 12 cm^2", "12", True),
        (r"\boxed{18 \text{ dollars}}", "18", True),
        (r"\boxed{6 \times 7 = 42}", "42", True),
        (r"\boxed{2^{10}}", "1024", True),
        (r"\boxed{3\sqrt{13}}", "3", False),
        (r"\boxed{1 - i}", "1", False),
        (r"\boxed{x/2}", "2", False),
        (r"\boxed{2\pi}", "2", False),
        (r"\boxed{3x + 2}", "3", False),
        (r"\boxed{3, 5, 7}", "3", False),
        (r"\boxed{(1, 2)}", "(2,1)", False),
        (r"\boxed{(3, 4)}", "(3,4]", False),
        (r"\boxed{6 \times 7}", "42", False),
        ("FINAL_ANSWER: seat", r"\text{east}", False),
    ],
)
def test_symbolic_answers_are_compared_by_value(output, gold, correct):
    assert grade(output, gold) == correct


@pytest.mark.parametrize(
    ("given", "stored"),
    [
        ("So.\n#### 1,200", "1200"),
        ("51.0", "51"),
        (r"\frac{3}{2}", "1.5"),
        (r"\frac43", r"\frac43"),
        (r"90^\circ", r"90^\circ"),
        (r"\$18.90", "18.9"),
        (r"Thus $\boxed{3\sqrt{13}}$.", r"3\sqrt{13}"),
    ],
)
def test_the_stored_spelling_of_a_gold_never_changes(given, stored):
    assert read_gold(given) == read_gold(stored) == stored


def test_plain_numbers_never_reach_math_verify(monkeypatch):
    monkeypatch.setattr(grading, "same_value", None)
    outputs = ["FINAL_ANSWER: 17", "FINAL_ANSWER: unknown", "FINAL_ANSWER: 6 * 3", "No idea"]
    assert not any(grade(output, "18") for output in outputs)


def test_a_huge_power_is_given_up_on_even_off_the_main_thread():
    with ThreadPoolExecutor(1) as pool:
        assert not pool.submit(grade, r"\boxed{9^{9^{9^{9}}}}", "7").result(timeout=60)
        assert pool.submit(grade, r"\boxed{\sqrt{49}}", "7").result(timeout=60)


def test_an_answer_is_never_run_as_python(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    for answer in (code, rf"\text{{{code}}}", rf"\begin{{pmatrix}} {code} \end{{pmatrix}}"):
        assert not grade(f"FINAL_ANSWER: {answer}", r"\sqrt{2}")
    assert not (tmp_path / "ran").exists()
