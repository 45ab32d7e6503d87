"""Every prompt. Fixed text comes first and prompts grow by appending, so their KV is reused."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from solver.calculator.arithmetic import calculate
from solver.model import Message, Prompt
from solver.steps import Candidate

# "lean" and "few-shot" suit untrained models; Dual-Track's adapters are trained on "published".
StepFormat = Literal["lean", "few-shot", "published"]
ChainFormat = Literal["lean", "few-shot"]
ScoreFormat = Literal["few-shot", "zero-shot"]
# The settings that a role's adapter brings with it, for the strategies that have them.
TRAINED_FORMATS = {
    "decomposer": {"step_format": "published", "gadget_format": "zero-shot"},
    "evaluator": {"score_format": "zero-shot"},
}
CRITERIA = {"simple": ("Score",), "detailed": ("Relevance", "Correctness", "Clarity")}

ANSWER_LABEL = "FINAL_ANSWER:"
_LEAN_ANSWER_LABEL = "####"  # one token, where the other is five or more
RESULT_LABEL = "Final result is <result>"


class Rejection(NamedTuple):
    step: str
    feedback: str


class _Example(NamedTuple):
    question: str
    steps: tuple[str, ...]
    answer: str


_EXAMPLES = (
    _Example(
        "A baker makes 6 trays of 12 rolls. She sells 45 rolls and gives 9 away. "
        "How many rolls are left?",
        (
            "The baker makes 6 * 12 = 72 rolls.",
            "She sells or gives away 45 + 9 = 54 rolls.",
            "So 72 - 54 = 18 rolls are left.",
        ),
        "18",
    ),
    _Example(
        "Omar has 14 stamps. Lena has 3 more than twice as many stamps as Omar. "
        "How many stamps do they have together?",
        (
            "Twice Omar's stamps is 2 * 14 = 28 stamps.",
            "Lena has 3 more than that, so she has 28 + 3 = 31 stamps.",
            "Together they have 14 + 31 = 45 stamps.",
        ),
        "45",
    ),
    _Example(
        "A tent costs $80 and a lamp costs half as much. Priya buys one tent and two lamps, "
        "and gets 25% off the total. How much does she pay?",
        (
            "A lamp costs 80 / 2 = $40.",
            "Two lamps cost 2 * 40 = $80.",
            "The total before the discount is 80 + 80 = $160.",
            "The discount is 160 * 0.25 = $40.",
            "Priya pays 160 - 40 = $120.",
        ),
        "120",
    ),
)

_COT_TASK = "Solve the math problem step by step, and finish with FINAL_ANSWER: and the number."
_GADGET_TASK = (
    "Solve the math problem step by step. Use the calculator gadget for every calculation, "
    "and finish with the number between <result> and </result>."
)
_LEAN_TASK = "Solve the math problem step by step, and finish with #### and the number."
_STEP_TASK = (
    "Solve the math problem one step at a time. Write each step on its own line after STEP: "
    "and finish with FINAL_ANSWER: and the number."
)


def chain_of_thought(question: str, layout: ChainFormat) -> Prompt:
    shots = _LEAN_SHOTS if layout == "lean" else _COT_SHOTS
    return Prompt((*shots, Message("user", f"Problem: {question}")))


def close_chain(question: str, chain: str, layout: ChainFormat) -> Prompt:
    """Ask for the answer that an unfinished or unmarked chain leads to."""
    prefix = f"{chain}\n{_answer_label(layout)}".lstrip()
    return Prompt(chain_of_thought(question, layout).messages, prefix)


def with_gadgets(question: str, few_shot: bool) -> Prompt:
    """The last message is the bare question, which is all that a Calcformer is given."""
    return Prompt((*(_GADGET_SHOTS if few_shot else ()), Message("user", question)))


def gadget_call(expression: str) -> str:
    return f'<gadget id="calculator">{expression}</gadget><output>{calculate(expression)}</output>'


def published_message(question: str, steps: Sequence[str]) -> str:
    numbered = "".join(f"\nSTEP {number}: {step}" for number, step in enumerate(steps, 1))
    return f"Problem: {question}\n\nSteps completed so far:{numbered}"


def next_step(
    question: str, steps: Sequence[str], layout: StepFormat, rejection: Rejection | None = None
) -> Prompt:
    note = ""
    if rejection:
        note = f"\n\nThis step was rejected: {rejection.step}\nFeedback: {rejection.feedback}"
    if layout == "published":
        return Prompt((Message("user", published_message(question, steps) + note),))
    shots = _LEAN_SHOTS if layout == "lean" else _STEP_SHOTS
    written = _lines(steps, _step_label(layout))
    return Prompt((*shots, Message("user", f"Problem: {question}{note}")), written)


def as_written(candidate: Candidate, layout: StepFormat) -> str:
    """A step, an answer or both, as the Decomposer would write them."""
    parts = (_step_label(layout), candidate.step), (f"{_answer_label(layout)} ", candidate.answer)
    return "".join(f"{label}{text}\n" for label, text in parts if text)


def after_step(
    question: str, steps: Sequence[str], candidate: Candidate, layout: StepFormat
) -> Prompt:
    """Where a probe reads. The next step starts from this very text, and so reuses its KV."""
    prompt = next_step(question, steps, layout)
    return Prompt(prompt.messages, prompt.prefix + as_written(candidate, layout))


def close_steps(question: str, steps: Sequence[str], layout: StepFormat) -> Prompt:
    prompt = next_step(question, steps, layout)
    return Prompt(prompt.messages, prompt.prefix + _answer_label(layout))


def score_step(
    question: str,
    steps: Sequence[str],
    candidate: str,
    top_score: int,
    criteria: tuple[str, ...] = CRITERIA["simple"],
    layout: ScoreFormat = "few-shot",
) -> Prompt:
    """The next token is the first score. The candidate stands where it will once accepted."""
    messages = [Message("system", _rubric(top_score, criteria))]
    for example, accepted, step, is_right, feedback in _VERDICTS if layout == "few-shot" else ():
        scores = "".join(
            f"{name}: {top_score if is_right or name in ('Relevance', 'Clarity') else 1}\n"
            for name in criteria
        )
        messages += [
            _work_so_far(example.question, [*example.steps[:accepted], step]),
            Message("assistant", f"{scores}Feedback: {feedback}"),
        ]
    return Prompt((*messages, _work_so_far(question, [*steps, candidate])), f"{criteria[0]}: ")


def after_score(scoring: Prompt, score: str, following: str) -> Prompt:
    """Ask for the next criterion's score, or for "Feedback"."""
    space = "" if following == "Feedback" else " "
    return Prompt(scoring.messages, f"{scoring.prefix}{score}\n{following}:{space}")


def _step_label(layout: StepFormat) -> str:
    return "" if layout == "lean" else "STEP: "


def _answer_label(layout: StepFormat) -> str:
    return _LEAN_ANSWER_LABEL if layout == "lean" else ANSWER_LABEL


def _lines(steps: Sequence[str], label: str = "STEP: ") -> str:
    return "".join(f"{label}{step}\n" for step in steps)


def _work_so_far(question: str, steps: Sequence[str]) -> Message:
    return Message("user", f"Problem: {question}\n{_lines(steps)}".rstrip())


def _rubric(top_score: int, criteria: tuple[str, ...]) -> str:
    meanings = {0: "irrelevant or nonsense", 1: "weak or wrong", 2: "partly right"}
    meanings |= {top_score - 1: "good with small flaws"} if top_score > 3 else {}
    meanings[top_score] = "clear and correct"
    scale = ", ".join(f"{score} {meaning}" for score, meaning in meanings.items())
    aspects = f" for {', '.join(criteria)}" if len(criteria) > 1 else ""
    return (
        f"You check solutions to math problems. Score only the last step{aspects}: {scale}. "
        "Then give one sentence of feedback."
    )


def _shots(task: str, label: str) -> tuple[Message, ...]:
    messages = [Message("system", task)]
    for question, steps, answer in _EXAMPLES:
        messages += [
            Message("user", f"Problem: {question}"),
            Message("assistant", f"{_lines(steps, label)}{ANSWER_LABEL} {answer}"),
        ]
    return tuple(messages)


def _lean_shots() -> tuple[Message, ...]:
    """A result follows its equals sign bare, as the calculator supplies it."""
    return tuple(
        Message(role, text.replace("= $", "= ").replace(ANSWER_LABEL, _LEAN_ANSWER_LABEL))
        for role, text in _shots(_LEAN_TASK, "")
    )


def _gadget_shots() -> tuple[Message, ...]:
    """The call stands in for the calculation, so that nothing is written twice."""
    calculation = re.compile(r"([\d.]+ [-+*/] [\d.]+) = ")
    messages = [Message("system", _GADGET_TASK)]
    for question, steps, answer in _EXAMPLES:
        chain = calculation.sub(lambda found: f"{gadget_call(found[1])} ", _lines(steps, ""))
        reply = f"{chain}{RESULT_LABEL}{answer}</result>"
        messages += [Message("user", question), Message("assistant", reply)]
    return tuple(messages)


# The baseline sees the same worked examples as the methods.
_COT_SHOTS = _shots(_COT_TASK, "")
_STEP_SHOTS = _shots(_STEP_TASK, "STEP: ")
_LEAN_SHOTS = _lean_shots()
_GADGET_SHOTS = _gadget_shots()

# An example, how many of its steps are accepted, the next step, whether it is right, and why.
_VERDICTS = (
    (_EXAMPLES[0], 0, _EXAMPLES[0].steps[0], True, "6 trays of 12 rolls are 72 rolls."),
    (
        _EXAMPLES[1],
        1,
        "Lena has 28 - 3 = 25 stamps.",
        False,
        "Lena has 3 more than 28, so add 3 instead of subtracting it.",
    ),
    (_EXAMPLES[2], 1, _EXAMPLES[2].steps[1], True, "Two lamps at $40 each cost $80."),
)
