"""Try `adaptive`'s settings on stored rollouts, and so without computing a token."""

import asyncio
import json
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple, cast

import numpy as np
import typer
import yaml
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score

from cluster.store import RunStore
from jobs.evaluators import DEFAULTS
from jobs.probes import read_probe
from jobs.report.stats import paired_difference
from jobs.results import load_results
from solver.errors import UserError
from solver.grading import grade
from solver.model import Model
from solver.models import Models
from solver.probe import Probe
from solver.steps import Candidate
from solver.strategies import Adaptive, Solution
from solver.strategies.growing import Chain, Link
from solver.surveys.states import unpack_state

_CLOSING_TOKENS = 5
_REPLAYABLE = tuple(Adaptive.__annotations__)  # the inherited settings shaped the rollouts


class Rollout(NamedTuple):
    start: int
    links: tuple[Link, ...]
    tokens: list[int]  # one more than links, if it ended in a flawed step


class Pool(NamedTuple):
    gold: str
    rollouts: list[Rollout]


@dataclass(frozen=True)
class Replay(Adaptive):
    """Takes each chain from one problem's rollouts. A closing answer counts as wrong."""

    unused: list[Rollout] = field(default_factory=list)
    taken: dict[int, Rollout] = field(default_factory=dict)
    spent: list[int] = field(default_factory=list)

    async def next_link(
        self, question: str, models: Models, chain: Chain, number: int
    ) -> Link | None:
        if number not in self.taken:
            fitting = [each for each in self.unused if each.start == len(chain.links)]
            if not fitting:
                raise UserError("the rollouts are too few for this many chains or branches")
            self.taken[number] = fitting[0]
            self.unused.remove(fitting[0])
        start, links, tokens = self.taken[number]
        self.spent.append(tokens[at := len(chain.links) - start])
        return links[at] if at < len(links) else None

    async def close(self, models: Models, question: str, steps: list[str], why: str) -> Solution:
        self.spent.append(_CLOSING_TOKENS)
        return Solution("", steps, why)


def main(run: str, vary: str = "{}", probe: str | None = None) -> None:
    """RUN holds `survey-chains` rows. --vary maps settings to lists, as in '{margin: [0.5, 1]}'."""
    columns = ["experiment", "strategy", "problem_id", "gold", "correct", "details", "error"]
    stored = load_results(run, columns=columns).set_index("problem_id")
    rows = stored[(stored["strategy"] == "survey-chains") & stored["error"].isna()]
    cot = stored.loc[stored["experiment"] == "cot", "correct"].reindex(rows.index)
    rival = "cot" if cot.notna().all() else "the greedy chain"
    reader = _probe_of(run, probe) if probe else None
    grid = yaml.safe_load(vary)
    if fixed := sorted(grid.keys() - _REPLAYABLE):
        raise typer.BadParameter(f"--vary takes {', '.join(_REPLAYABLE)}, not {fixed[0]}")
    for evaluator in ("confidence", "probe") if reader else ("confidence",):
        pools = [
            Pool(gold, rollouts_of(details, reader if evaluator == "probe" else None))
            for gold, details in zip(rows["gold"], rows["details"], strict=True)
        ]
        print(f"{evaluator}, on {len(pools)} problems, against {rival}")
        _print_auc(pools)
        defaults = {k: v for k, v in DEFAULTS[evaluator].items() if hasattr(Adaptive, k)}
        tried = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        baseline = cot.to_numpy(float) if rival == "cot" else replay(pools, {"max_chains": 1})[0]
        for settings in ({"max_chains": 1}, *tried):
            right, tokens = replay(pools, defaults | settings)
            gain, low, high = paired_difference(right - baseline)
            print(
                f"  {right.mean():.1%} right, {gain:+.1%} ({low:+.1%} to {high:+.1%}), "
                f"{tokens:.0f} tokens: {settings or 'the defaults'}"
            )


def rollouts_of(details: str, probe: Probe | None) -> list[Rollout]:
    """Valued by the probe, or else by confidence."""

    def link(stored: dict[str, Any]) -> Link:
        state = unpack_state(stored["state"]).tobytes()
        value = probe.chance(state) if probe else stored["confidence"]
        return Link(Candidate(stored["step"], stored["answer"]), value)

    return [
        Rollout(chain["start"], tuple(map(link, chain["links"])), chain["tokens"])
        for chain in json.loads(details)["chains"]
    ]


def replay(pools: list[Pool], settings: dict[str, Any]) -> tuple[NDArray[np.float64], float]:
    """Which problems come out right, and the mean of the tokens generated."""
    right, spent = [], list[int]()
    for gold, rollouts in pools:
        strategy = Replay(**settings, unused=list(rollouts), spent=spent)
        solution = asyncio.run(strategy.solve("", Models(cast(Model, None))))
        right.append(grade(solution.output, gold))
    return np.array(right, float), sum(spent) / len(pools)


def _probe_of(run: str, location: str) -> Probe:
    stored = read_probe(location)
    wanted = {
        "decomposer weights": stored.model_digest,
        "decomposer adapter": stored.adapter_digest,
        "decomposer quantization": stored.quantization,
        "setting depths": list(stored.depths),
        "setting step_format": stored.step_format,
    }
    for each in (RunStore(run).manifest() or {})["experiments"].values():
        if each["strategy"] == "survey-chains" and (
            keys := [k for k in wanted if each[k] != wanted[k]]
        ):
            raise typer.BadParameter(f"the probe and the run differ in {keys[0]}")
    return stored.probe


def _print_auc(pools: list[Pool]) -> None:
    """Of the chains that were written from the start to an answer."""
    chains = [
        (chain, grade(chain.output, gold))
        for gold, rollouts in pools
        for start, links, _ in rollouts
        if not start and (chain := Chain(links)).output
    ]
    right = [is_right for _, is_right in chains]
    for rule in ("mean", "lowest", "last") if len(set(right)) > 1 else ():
        weigh = Adaptive(chain_value=cast(Any, rule)).weight
        auc = roc_auc_score(right, [weigh(chain) for chain, _ in chains])
        print(f"  AUC {auc:.3f} by the {rule} value, on {len(chains)} chains")


if __name__ == "__main__":
    typer.run(main)
