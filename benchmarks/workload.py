"""The shape of Dual-Track's calls, filled with random token ids."""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# The fixed start of each role's prompt under the authors' protocol, in tokens.
_PREFIX_TOKENS = {"decomposer": 51, "evaluator": 279}
_CHAT_TAIL = 6
# What follows the step in an Evaluator's prompt, and what comes before the words of its reply.
_AUTHORS_TAIL, _OUR_TAIL = 52, 10
_SCORE_LINE, _FEEDBACK_LABEL = 7, 5
_ORDINARY_IDS = range(100, 30_000)

Shape = list[dict[str, Any]]


@dataclass(frozen=True)
class Call:
    role: str
    prompt: list[int]
    output_tokens: int


def read_shapes(path: Path) -> list[Shape]:
    return [json.loads(line)["calls"] for line in path.read_text().splitlines() if line.strip()]


def invent_shapes(problems: int, seed: int) -> list[Shape]:
    """Lengths and rejection rates like those of the authors' recorded runs."""
    rng = random.Random(seed)
    return [_invent_problem(rng) for _ in range(problems)]


def with_short_scores(shapes: list[Shape]) -> list[Shape]:
    """Our protocol: a short tail, a score of one token, and feedback only on a rejection."""
    return [_shorten(shape) for shape in shapes]


def _shorten(shape: Shape) -> Shape:
    calls: Shape = []
    moved: dict[int | None, int | None] = {None: None}
    for number, call in enumerate(shape):
        moved[number] = len(calls)
        calls.append(call := call | {"with_call": moved[call["with_call"]]})
        if call["role"] == "evaluator":
            length = max(call["shares"] + 1, call["prompt_tokens"] - _AUTHORS_TAIL + _OUR_TAIL)
            words = max(1, call["output_tokens"] - _SCORE_LINE)
            call |= {"prompt_tokens": length, "output_tokens": 1}
            if not call.get("accepted", True):
                after = {"with_call": moved[number], "shares": length, "output_tokens": words}
                calls.append(call | after | {"prompt_tokens": length + _FEEDBACK_LABEL})
    return calls


def fill(shapes: list[Shape], seed: int) -> list[list[Call]]:
    rng = random.Random(seed)
    prefixes = {role: rng.choices(_ORDINARY_IDS, k=size) for role, size in _PREFIX_TOKENS.items()}
    problems = []
    for shape in shapes:
        calls: list[Call] = []
        for call in shape:
            role, earlier = call["role"], call["with_call"]
            shared = (prefixes[role] if earlier is None else calls[earlier].prompt)[
                : call["shares"]
            ]
            fresh = rng.choices(_ORDINARY_IDS, k=call["prompt_tokens"] - len(shared))
            calls.append(Call(role, shared + fresh, call["output_tokens"]))
        problems.append(calls)
    return problems


def _invent_problem(rng: random.Random) -> Shape:
    calls: Shape = []
    latest: dict[str, tuple[int, int]] = {}  # each role's last call, and how much of it is history

    def add(role: str, history: int, tail: int, output_tokens: int, **more: bool) -> None:
        with_call, shares = latest.get(role, (None, _PREFIX_TOKENS[role]))
        kept = _PREFIX_TOKENS[role] + history
        latest[role] = len(calls), kept
        sizes = {"prompt_tokens": kept + tail, "shares": shares, "output_tokens": output_tokens}
        calls.append({"role": role, "with_call": with_call, **sizes, **more})

    history = rng.randint(35, 100)
    for _ in range(rng.choice((2, 2, 3, 3, 3, 3, 4, 4, 5, 7))):
        note = 0
        for attempt in range(3):
            step, feedback = rng.randint(18, 44), rng.randint(13, 27)
            accepted = rng.random() > 0.19
            add("decomposer", history, _CHAT_TAIL + note, step)
            add("evaluator", history, step + _AUTHORS_TAIL, feedback, accepted=accepted)
            note = step + feedback + 30
            if accepted or attempt == 2:
                history += step + 7
                break
    add("decomposer", history, _CHAT_TAIL, 7)
    return calls
