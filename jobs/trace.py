"""Solve one problem in this process, showing each step as it is decided."""

import asyncio
from functools import partial

from rich.console import Console

from jobs.config import Config
from jobs.experiments import expand
from jobs.sources import Sources
from jobs.terminal import console, text
from solver.errors import UserError
from solver.grading import read_answer
from solver.models import Call
from solver.outcome import solve
from solver.specs import Experiment
from solver.steps import read_candidate
from solver.strategies.growing import GrowsChains

_STYLES = {
    "accepted": "green",
    "final": "bold",
    "closing": "bold",
    "forced_accept": "yellow",
    "chain": "green",
}


def solve_aloud(question: str, config: Config) -> None:
    if not question.strip():
        raise UserError("the problem is empty")
    sources = Sources(config.run.runtime)
    asyncio.run(_solve_each(question.strip(), expand(config, sources), sources, config))


async def _solve_each(
    question: str, experiments: list[Experiment], sources: Sources, config: Config
) -> None:
    from solver.engine.engine import compute
    from solver.host import Host

    out = console()
    specs = [spec for experiment in experiments for spec in experiment.models]
    host = await compute(lambda: Host(specs, sources.adapters, config.run.runtime))
    held = None
    for experiment in experiments:
        if (wanted := list(dict.fromkeys(experiment.checkpoints))) != held:
            host.check_memory(held := wanted)
            with out.status("Loading"):
                await host.load(wanted, wanted)
        out.print(text(experiment.name, "bold underline"))
        decomposer = host.models[experiment.decomposer]
        evaluator = host.models[experiment.evaluator] if experiment.evaluator else None
        show = partial(_show, out, isinstance(experiment.strategy, GrowsChains))
        with out.status("Solving"):
            outcome = await solve(question, experiment, decomposer, evaluator, show)
        if outcome.error:
            raise UserError(outcome.error)
        tokens = sum(call.completion.generated_tokens for call in outcome.calls)
        cost = f"{outcome.solution.stop_reason}, {tokens} tokens, {outcome.seconds:.1f} s"
        answer = read_answer(outcome.solution.output).text
        out.print(text(f"Answer: {answer or 'none'}", "bold"), text(f"({cost})", "dim"))


def _show(out: Console, has_chains: bool, call: Call) -> None:
    if call.role != "decomposer":
        return  # a score and its feedback appear with their step
    label = f"Step {call.step}" if call.step else "Reply"
    if call.attempt:
        label += f", chain {call.attempt + 1}" if has_chains else f", retry {call.attempt}"
    verdict = call.outcome if call.score is None else f"score {call.score:g}, {call.outcome}"
    body = read_candidate(call.text).text if call.step else call.text.strip()
    style = _STYLES.get(call.outcome or "", "red")
    out.print(text(f"{label} [{verdict}]", style), text(body), soft_wrap=True)
    if call.feedback and call.outcome == "rejected":
        out.print(text(f"  Feedback: {call.feedback}", "dim"), soft_wrap=True)
