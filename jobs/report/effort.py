"""Where the generated tokens went, and what came of retries."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from jobs.report.scores import Method

USES = {
    "accepted": "Accepted steps, answers",
    "forced": "Forced steps",
    "rejected": "Rejected steps",
    "evaluator": "Evaluator",
    "other": "Samples and search",
}

_PASSED = ["accepted", "final"]
_KEPT = [*_PASSED, "closing", "unscored"]
_CACHE_HITS = ["cache_hit", "repetition_guard"]
_REJECTED = [*_CACHE_HITS, "rejected", "cut", "empty", "false_arithmetic", "pruned"]


class Retries(NamedTuple):
    method: Method
    steps: int
    rescued: int  # steps where a retry passed
    cache_hits: int
    useful_hits: int  # those on a step that was then rescued
    problems: "pd.Index[int]"  # with a rescued step


def uses(calls: pd.DataFrame) -> "pd.Series[str]":
    """Each call's key in `USES`."""
    outcome = calls["outcome"]
    # A chain that was cut is still used if it is the only one, and otherwise is one more sample.
    is_chain = (calls["step"] == 0) & (calls["role"] == "decomposer") & (outcome != "closing")
    is_cut_chain = is_chain & (outcome == "cut")
    is_alone = is_chain.groupby(calls["row"]).transform("sum") == 1
    codes = np.select(
        [
            calls["role"] == "evaluator",
            outcome.isin(_KEPT) | (is_cut_chain & is_alone),
            outcome == "forced_accept",
            outcome.isin(_REJECTED) & ~is_cut_chain,
        ],
        [list(USES).index(use) for use in ("evaluator", "accepted", "forced", "rejected")],
        list(USES).index("other"),
    )
    return pd.Series(pd.Categorical.from_codes(codes, pd.Index(USES)), calls.index)


def token_uses(methods: list[Method], calls: pd.DataFrame) -> pd.DataFrame:
    """Mean tokens per problem: a row for each method, a column for each of `USES`."""
    grouped = calls["generated_tokens"].groupby([calls["row"], uses(calls)], observed=True)
    spent = grouped.sum().unstack(fill_value=0).reindex(columns=list(USES), fill_value=0)
    means = {m.name: m.weights @ spent.reindex(m.rows.index, fill_value=0) for m in methods}
    return pd.DataFrame(means, dtype=float).T


def retries(methods: list[Method], calls: pd.DataFrame) -> list[Retries]:
    """Of the methods that retried at all."""
    outcome = calls["outcome"]
    # Where whole chains compete, an attempt is a chain's number and no retry.
    has_chains = (outcome == "chain").groupby(calls["row"]).transform("any")
    is_retry = (calls["attempt"] > 0) & ~has_chains
    events = pd.DataFrame(
        {
            "retried": is_retry,
            "failed": outcome.isin([*_REJECTED, "forced_accept"]),
            "rescued": is_retry & outcome.isin(_PASSED),
            "hits": outcome.isin(_CACHE_HITS),
        }
    )[calls["role"] == "decomposer"]
    steps = events.groupby([calls["row"], calls["step"]]).sum().reset_index()
    steps = steps[(steps["retried"] > 0) & (steps["failed"] > 0)]
    found = []
    for method in methods:
        own = steps[steps["row"].isin(method.rows.index)]
        rescued = own[own["rescued"] > 0]
        problems = pd.Index(method.rows["problem"][rescued["row"]].unique())
        hits = int(method.rows["cache_hits"].sum())
        if len(own):
            useful = int(rescued["hits"].sum())
            found.append(Retries(method, len(own), len(rescued), hits, useful, problems))
    return found
