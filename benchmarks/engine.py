"""Replay the same calls on our engine and on its peers, and print the ratios."""

import math
import os
import shutil
from pathlib import Path

os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # as in a replica, and for the peers too

import torch
import typer

from benchmarks import contenders
from benchmarks.contenders import Contender, Settings
from benchmarks.machine import Subject, matrix_rate, needed_flops
from benchmarks.race import Result, race
from benchmarks.workload import Call, Shape, fill, invent_shapes, read_shapes, with_short_scores
from solver.engine import weights
from solver.engine.memory import GB
from solver.errors import ProblemError, UserError, first_line


def main(
    workload: Path | None = None,
    model: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    problems: int = 50,
    seed: int = 0,
    peers: str = "generate,continuous-batching",
    gguf: Path | None = None,
    endpoint: str | None = None,
    tune: int = 0,
) -> None:
    """Without --workload, a seeded one of the same shape is made up.

    --gguf adds llama-server, and --endpoint any OpenAI-compatible server of the same model.
    --tune N first tries each peer's settings on N problems, or on as many as fill it.
    --model llama-8b-shape has random weights and needs no download.
    """
    device = weights.pick_device("auto")
    subject = Subject(model, device, weights.pick_dtype("auto", device))
    rivals = _rivals(peers, gguf, endpoint, device.type == "cuda")
    shapes = read_shapes(workload)[:problems] if workload else invent_shapes(problems, seed)
    if not shapes:
        raise typer.BadParameter("there are no problems to run")
    calls, short = fill(shapes, seed), fill(with_short_scores(shapes), seed)
    if tune:
        rivals = {name: _tuned(name, *rivals[name], subject, shapes, tune) for name in rivals}
    rate = matrix_rate(subject)
    _describe(subject, calls, rate)

    def enter(name: str, who: Contender, settings: Settings, work: list[list[Call]]) -> float:
        try:
            result = race(who, subject, settings, work)
        except (UserError, ProblemError) as error:
            raise SystemExit(f"{name} failed: {error}") from None
        _print_row(name, result, len(work), needed_flops(subject.config(), work) / rate)
        return result.seconds

    ours = enter("dualtrack", contenders.dualtrack, {}, calls)
    ours_short = enter("dualtrack, one-token scores", contenders.dualtrack, {}, short)
    seconds = {name: enter(name, who, tried[0], calls) for name, (who, tried) in rivals.items()}
    for name in sorted(seconds, key=seconds.__getitem__):
        same, shorter = seconds[name] / ours, seconds[name] / ours_short
        print(f"{same:.1f}× {name} on the same calls; {shorter:.1f}× with one-token scores")


def _rivals(
    names: str, gguf: Path | None, url: str | None, on_gpu: bool
) -> dict[str, tuple[Contender, list[Settings]]]:
    known = contenders.peers(on_gpu)
    wanted: dict[str, Settings] = {name: {} for name in names.split(",") if name}
    if wanted.keys() - {"generate", "continuous-batching"}:
        raise typer.BadParameter("--peers takes generate and continuous-batching")
    if gguf:
        if not (gguf.is_file() and shutil.which("llama-server")):
            raise typer.BadParameter("--gguf needs that file, and llama-server on the PATH")
        wanted["llama-server"] = {"gguf": str(gguf)}
    if url:
        wanted["endpoint"] = {"url": url}
    return {
        name: (known[name][0], [settings | given for settings in known[name][1]])
        for name, given in wanted.items()
    }


def _tuned(
    name: str,
    who: Contender,
    candidates: list[Settings],
    subject: Subject,
    shapes: list[Shape],
    problems: int,
) -> tuple[Contender, list[Settings]]:
    """Each try has tokens of its own, lest a server remember them, and stops once it is beaten."""
    best, limit = candidates[0], None
    shapes = shapes[: max(problems, *(settings["at_once"] for settings in candidates))]
    for number, settings in enumerate(candidates if len(candidates) > 1 else []):
        try:
            seconds = race(who, subject, settings, fill(shapes, 10**6 + number), limit).seconds
            outcome = f"{seconds:.1f} s" if seconds < math.inf else "slower"
        except (UserError, ProblemError, RuntimeError, MemoryError) as error:
            seconds, outcome = math.inf, f"failed: {first_line(error)}"
        print(f"tuning {name}, {_spelt(settings)}: {outcome}", flush=True)
        if seconds < (limit or math.inf):
            best, limit = settings, seconds
    return who, [best]


def _describe(subject: Subject, problems: list[list[Call]], rate: float) -> None:
    calls = [call for problem in problems for call in problem]
    on_gpu = subject.device.type == "cuda"
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    print(f"{subject.name} in {subject.dtype} on {hardware}: {rate / 1e9:,.0f} GFLOP/s measured")
    print(
        f"{len(problems)} problems, {len(calls)} calls, {sum(len(c.prompt) for c in calls):,} "
        f"prompt and {sum(c.output_tokens for c in calls):,} generated tokens"
    )
    print(f"{'':28}seconds  problems/min  reused  of matrix rate  peak GB  settings", flush=True)


def _print_row(name: str, result: Result, problems: int, ideal_seconds: float) -> None:
    reused = "-" if result.reused is None else f"{result.reused:.1%}"
    peak = f"{result.peak_bytes / GB:.1f}" if result.peak_bytes else "-"
    print(
        f"{name:28}{result.seconds:7.1f}{60 * problems / result.seconds:14.1f}{reused:>8}"
        f"{ideal_seconds / result.seconds:16.1%}{peak:>9}  {_spelt(result.settings)}",
        flush=True,
    )


def _spelt(settings: Settings) -> str:
    shown = settings | {"gguf": Path(settings["gguf"]).name} if "gguf" in settings else settings
    return " ".join(f"{name}={value}" for name, value in shown.items() if name != "url")


if __name__ == "__main__":
    typer.run(main)
