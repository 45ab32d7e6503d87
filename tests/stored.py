"""Runs written through the real store, from scripted outputs."""

from cluster.rows import Record
from cluster.schema import CALLS
from cluster.store import RunStore
from cluster.writer import verdict


def call(outcome, tokens=10, step=1, attempt=0, role="decomposer", text="STEP: so", **more):
    fields = {"outcome": outcome, "generated_tokens": tokens, "step": step, "attempt": attempt}
    return dict.fromkeys(CALLS.names) | fields | {"role": role, "text": text} | more


def row(method, problem, right, seed=0, calls=None, **more):
    """`right` is None for a problem without a gold."""
    keys = {"experiment": method + f"-s{seed}" * bool(seed), "problem_id": str(problem)}
    calls = [each | keys | {"call": n} for n, each in enumerate(calls or [call("final", 100, 0)])]
    strategy, _, budget = method.partition("-b")
    result = keys | {
        "method": method,
        "strategy": strategy,
        "model": "model",
        "budget": int(budget) if budget.isdigit() else None,
        "seed": seed,
        "question": f"Question {problem}?",
        "gold": None if right is None else "7",
        "output": f"FINAL_ANSWER: {7 if right else 8}",
        "steps": ["so"],
        "stop_reason": "final_answer",
        "error": None,
        "generated_tokens": sum(each["generated_tokens"] for each in calls),
        "prompt_tokens": 400,
        "cache_hits": sum(each["outcome"] == "cache_hit" for each in calls),
    }
    return Record(result | verdict(result | more) | more, calls)


def rows(method, verdicts, first=0, **more):
    """From a pattern such as "110-", where - is ungraded."""
    rights = ({"1": True, "0": False, "-": None}[mark] for mark in verdicts)
    return [row(method, first + n, right, **more) for n, right in enumerate(rights)]


def write_run(folder, *parts, data="one", settings=None):
    store = RunStore(folder)
    results = [record.result for part in parts for record in part]
    experiments = {r["experiment"]: {"seed": r["seed"], **(settings or {})} for r in results}
    store.write_manifest({"experiments": experiments, "data": {"sha256": data}})
    for part in parts:
        store.commit(part)
    return folder
