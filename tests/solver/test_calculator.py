import asyncio
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from solver import calculate, grade
from solver.calculator.arithmetic import evaluate
from solver.calculator.checking import NOTE, false_arithmetic, is_true
from solver.calculator.tools import Results
from solver.model import Completion, until_stop
from solver.strategies import Calculator, Stepwise
from tests.scripted import play


@pytest.mark.parametrize(
    ("expression", "reply"),
    [
        ("2*500", "1_000"),
        ("1_000 + 1,000", "2_000"),
        ("100/8", "25/2 = around 12.5"),
        ("-10/3", "-10/3 = around -3.333333"),
        ("0.1 + 0.2", "0.3"),
        ("2.0/3", "0.666667"),
        ("$80 × 25%", "20"),
        ("6 x 7 ÷ 2", "21"),
        ("2(3 + 4)", "14"),
        ("-2**2", "-4"),
        ("2^3^2", "512"),
        ("16**0.5", "4"),
    ],
)
def test_replies(expression, reply):
    assert calculate(expression) == reply


@pytest.mark.parametrize(
    "expression",
    [
        "1/0",
        "0**-1",
        "9**9**9",
        "1.0001**10**9",
        "(-8)**0.5",
        "(" * 400 + "1" + ")" * 400,
        "-" * 900 + "1",
        "1+" * 10**6,
        "9" * 500,
        "__import__('os').system('true')",
        "1 if 1 else 2",
        "2 3",
        "",
    ],
    ids=lambda expression: expression[:20],
)
def test_errors(expression):
    assert calculate(expression).startswith("ERROR: ")


def combine(pair):
    (left, a), operator, (right, b) = pair
    operator = "+" if operator == "/" and not b else operator
    value = {"+": a + b, "-": a - b, "*": a * b, "/": a / (b or 1)}[operator]
    return f"({left} {operator} {right})", value


LEAVES = st.integers(-999, 999).map(lambda n: (str(n), Fraction(n)))
SUMS = st.recursive(
    LEAVES,
    lambda inner: st.tuples(inner, st.sampled_from("+-*/"), inner).map(combine),
    max_leaves=12,
)


@given(SUMS)
def test_it_is_exact(case):
    assert evaluate(case[0]) == case[1]


@given(st.text(st.sampled_from("0123456789+-*/^().,%$x= <>a²٣")) | st.text())
def test_any_text_gets_a_reply_and_a_verdict(text):
    assert calculate(text)
    assert (false_arithmetic(text) or ", not ").count(", not ")


@pytest.mark.parametrize(
    ("step", "hint"),
    [
        ("She has 10 + 18 + 2.5 = 30 flowers.", None),  # cut off, as whole flowers are
        ("She has 10 + 18 + 2.5 = 32 flowers.", "10 + 18 + 2.5 = 30.5, not 32."),
        ("It costs $1,200 x 3 = $3,800.", "$1,200 x 3 = 3600, not $3,800."),
        ("So 2/3 = 0.67 and 10/3 = 3.33", None),
        ("So 2/3 = 0.68", "2/3 = 0.666667, not 0.68."),
        ("That is 1/4 * 100 = 25% and 20/80 = 25%", None),
        ("3 apples + 4 * 2 = 11 apples", None),
        ("2x + 3 = 11", None),
        ("$80 - 25% = $60, and 17 / 5 = 4 buses", None),
        ("Half of 8 + 2 = 6", None),
        ("6 * 6 = 3 dozen", None),
        ("From 1:30 + 45 = 2:15", None),
        ("2 + 3 = 5 * 2 = 10", None),
        ("It is <<4*4=15>>15", "4*4 = 16, not 15."),
    ],
)
def test_only_certain_mistakes_are_flagged(step, hint):
    assert false_arithmetic(step) == hint


def test_gsm8k_trains_notes_hold_and_false_alarms_are_rare(public_rows):
    solutions = (row["answer"].partition("####")[0] for row in public_rows("gsm8k/train.jsonl"))
    steps = [line for solution in solutions for line in solution.splitlines() if line.strip()]
    notes = [is_true(*note) for step in steps for note in NOTE.findall(step)]
    assert (len(notes), all(notes)) == (23_716, True)
    assert sum(false_arithmetic(step) is not None for step in steps) < 0.005 * len(steps)


def test_the_false_steps_in_the_authors_traces_are_flagged(public_rows):
    flagged = [
        (trace["index"], call["step"])
        for trace in public_rows("traces/budget.jsonl")
        for call in trace["calls"]
        if false_arithmetic(call.get("text", ""))
    ]
    assert flagged == [(2, 3), (20, 1), (20, 4), (20, 4), (20, 7), (38, 2), (45, 1)]


class Speller:
    """Writes its script a character a token, and honours stops and caps."""

    def __init__(self, script):
        self.script = script
        self.prefixes = []

    async def generate(self, request):
        await asyncio.sleep(0)
        self.prefixes.append(request.prompt.prefix)
        text, stop = until_stop([self.script[: request.max_tokens]], request.stops, request.resumed)
        spent = len(text + stop)
        self.script = self.script[spent:]
        reason = "stop" if stop else "length" if self.script else "eos"
        return Completion("", text, reason, 1, spent, stop=stop)


def test_a_gadget_call_is_answered_and_the_reply_is_not_charged():
    call, rest = '<gadget id="calculator">2*500</gadget>', " so <result>1_000</result>"
    model = Speller(f"{call}{rest} and so on")
    solution, (only,) = play(Calculator(), model)
    assert model.prefixes[1] == f"{call}<output>1_000</output>"
    assert solution.output == f"{call}<output>1_000</output>{rest}"
    assert only.completion.generated_tokens == len(call + rest)
    assert grade(solution.output, "1000")


def test_a_step_that_ends_in_a_supplied_result_is_not_charged_for_the_next():
    model = Speller("16 - 7 =\n9 * 2 =\n#### 18")
    solution, calls = play(Stepwise(calculator=True, step_format="lean"), model)
    assert solution.steps == ["16 - 7 = 9", "9 * 2 = 18"]
    assert [call.completion.generated_tokens for call in calls] == [9, 8, 7]


def test_a_note_is_filled_in_and_one_it_cannot_read_is_left_alone():
    script = "STEP: 16 - 7 = <<16-7=9 and <<y=2>>2\nFINAL_ANSWER: 9"
    solution, calls = play(Stepwise(calculator=True), Speller(script))
    assert solution.steps == ["16 - 7 = <<16-7=9>>9 and <<y=2>>2"]
    assert sum(call.completion.generated_tokens for call in calls) == len(script)


@pytest.mark.parametrize(
    ("written", "supplied"),
    [
        ("She has 16 - 7 ", " 9"),
        ("One.\nThey cost 3 x $1.50 ", " 4.5"),
        ("Each gets 10 / 3 ", ""),
        ("The total ", ""),
        ("So 2x + 4 - 1 ", ""),
        ("It is half of 8 + 2 ", ""),
        ("It costs $80 - 25% ", ""),
        ("That is 5 / 0 ", ""),
    ],
)
def test_a_result_is_only_supplied_where_it_is_certain(written, supplied):
    assert Results().supply(written, "=") == supplied
