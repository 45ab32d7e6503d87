"""Time `dualtrack report` and its page on a made-up run of realistic size.

    python -m benchmarks.report FOLDER [--scale 10]

The first call writes the run, from the GSM8K files in --gsm8k. The next one times it.
"""

import argparse
import json
import random
import resource
import shutil
import subprocess
import sys
import time
from itertools import product
from pathlib import Path
from typing import Any

from cluster.rows import Record, Row
from cluster.store import RunStore
from cluster.writer import verdict
from solver.grading import read_gold

EXPERIMENTS = [
    *product(("cot", "stepwise", "dual-track"), (100, 200, None)),
    ("self-consistency", None),
]


def write_run(folder: Path, scale: int, data: Path) -> None:
    """A part for each of GSM8K's test problems, which is as many as a slow run leaves."""
    train, test = (
        [json.loads(line) for line in (data / name).read_bytes().splitlines()]
        for name in ("train.jsonl", "test.jsonl")
    )
    steps = [line for row in train for line in row["answer"].splitlines()[:-1]]
    rng = random.Random(0)
    store = RunStore(folder)
    store.write_manifest({"experiments": {_name(*each): {} for each in EXPERIMENTS}})
    for number, row in enumerate(test):
        problems = [
            {
                "problem_id": str(copy * len(test) + number),
                "question": row["question"] + f" ({copy})" * (copy > 0),
                "gold": read_gold(row["answer"]),
            }
            for copy in range(scale)
        ]
        store.commit([_record(p, *each, steps, rng) for p in problems for each in EXPERIMENTS])


def _name(strategy: str, budget: int | None) -> str:
    return f"{strategy}-b{budget}" if budget else strategy


def _record(
    problem: Row, strategy: str, budget: int | None, steps: list[str], rng: random.Random
) -> Record:
    """No two experiments share text, and a budget shortens no transcript: the worst case."""
    calls: list[Row] = []
    name = _name(strategy, budget)
    prompt = "\n".join(steps[:16]) + problem["question"]

    def call(text: str, outcome: str, **more: Any) -> None:
        row = {"experiment": name, "problem_id": problem["problem_id"], "call": len(calls)}
        row |= {"role": "decomposer", "step": 0, "attempt": 0, "prompt": prompt + text}
        calls.append(
            row | {"text": text, "generated_tokens": len(text) // 3 + 1, "outcome": outcome} | more
        )

    if strategy in ("cot", "self-consistency"):
        for _ in range(1 if strategy == "cot" else 8):
            call("\n".join(rng.choices(steps, k=6)), "final" if strategy == "cot" else "chain")
    else:
        for step, attempt in product(range(1, rng.randint(5, 9)), range(2)):
            place = {"step": step, "attempt": attempt}
            if attempt and calls[-1]["outcome"] == "accepted":
                continue
            if strategy == "stepwise":
                call(rng.choice(steps), "accepted", **place)
            elif rng.random() < 0.75:
                call(rng.choice(steps), "accepted", score=4, expected_score=3.4, **place)
                call("4", "accepted", role="evaluator", **place)
            else:
                feedback, outcome = rng.choice(steps), "forced_accept" if attempt else "rejected"
                call(rng.choice(steps), outcome, score=1, feedback=feedback, **place)
                call("1", "rejected", role="evaluator", **place)
                call(feedback, "feedback", role="evaluator", **place)
    generated = sum(each["generated_tokens"] for each in calls)
    bound = budget is not None and generated > budget
    chance = 0.35 + len(strategy) / 70 - (25 / budget if budget else 0)
    answer = problem["gold"] if rng.random() < chance else "0"
    result = problem | {
        "experiment": name,
        "method": name,
        "strategy": strategy,
        "model": "made-up",
        "budget": budget,
        "seed": 0,
        "output": f"{calls[0]['text']}\nFINAL_ANSWER: {answer}",
        "stop_reason": "budget" if bound else "final_answer",
        "error": None,
        "generated_tokens": min(generated, budget or generated),
        "prompt_tokens": len(prompt) // 4 * len(calls),
        "cache_hits": 0,
    }
    return Record(result | verdict(result), calls)


def time_report(folder: Path) -> None:
    store = RunStore(folder)
    rows, calls = (len(store.read(table, ["problem_id"])) for table in ("results", "calls"))
    start = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "jobs", "report", folder], check=True, capture_output=True
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
    page = folder / "report.html"
    print(f"{rows:,} results and {calls:,} calls")
    print(f"built in {seconds:.1f} s and {peak:.2f} GiB; {page.stat().st_size / 1e6:.1f} MB")
    time_page(page)


def time_page(path: Path) -> None:
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        start = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("#transcripts[aria-busy=false] .call")
        print(f"opened in {time.perf_counter() - start:.2f} s")
        start = time.perf_counter()
        page.fill("#search", "no such words")
        page.get_by_text("No problem matches.").wait_for()
        print(f"first search of both transcripts in {time.perf_counter() - start:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--scale", type=int, default=1)
    parser.add_argument("--gsm8k", type=Path, default=Path())
    arguments = parser.parse_args()
    if arguments.folder.exists():
        time_report(arguments.folder)
    else:
        write_run(arguments.folder, arguments.scale, arguments.gsm8k)
