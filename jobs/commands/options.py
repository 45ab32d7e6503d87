"""The flags that several commands share. Their values are checked by `jobs.config`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer

from solver.errors import UserError


def flag(help_text: str, metavar: str = "TEXT") -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=False)


Flag = str | None

ConfigFile = Annotated[Flag, flag("A shipped experiment file by name, or a YAML path.", "FILE")]
Strategy = Annotated[
    Flag,
    flag(
        "cot, stepwise, dual-track (the default), adaptive, self-consistency, consensus, mcts, "
        "calculator or FILE.py:CLASS.",
        "NAME,...",
    ),
]
Budget = Annotated[
    Flag, flag("Generated tokens per problem; none (the default) for no limit.", "N,...")
]
Seed = Annotated[Flag, flag("Default: 0.", "N,...")]
Model = Annotated[Flag, flag("Hub id or folder. Default: SmolLM2-1.7B-Instruct.", "MODEL,...")]
EvaluatorModel = Annotated[Flag, flag("Default: the same as --model.", "MODEL")]
Adapter = Annotated[
    Flag, flag("A peft LoRA adapter: folder, Hub id, or name on the endpoint.", "PATH")
]
Evaluator = Annotated[
    Flag,
    flag("Default: the shipped probe if it fits, else confidence.", "probe|confidence|model"),
]
Probe = Annotated[Flag, flag("A file from `train probe`, or its URI.", "FILE")]
Quantization = Annotated[Flag, flag("Default: none.", "none|nf4")]
Endpoint = Annotated[Flag, flag("An OpenAI-compatible server that runs the model.", "URL")]
EvaluatorEndpoint = Annotated[Flag, flag("Default: the same as --endpoint.", "URL")]
Device = Annotated[Flag, flag("Default: auto.", "auto|cuda|cpu")]
Engine = Annotated[Flag, flag("plain is batched transformers generate.", "fast|plain")]
MaxSteps = Annotated[Flag, flag("Default: 10; 14 in adaptive.", "N")]
ScoreThreshold = Annotated[
    Flag, flag("The lowest score that is accepted. Default: by Evaluator.", "X")
]
MaxRetries = Annotated[Flag, flag("Per step. Default: 2.", "N")]
Data = Annotated[
    Flag,
    flag(
        "gsm8k (the default), sample, a Hub id, or a JSONL, JSON, CSV, TSV, Parquet or xlsx file.",
        "DATA",
    ),
]
DataConfig = Annotated[Flag, flag("Of a Hub data set that has several.", "NAME")]
Split = Annotated[Flag, flag("Of a Hub data set (default: test), or a workbook's sheet.", "NAME")]
QuestionColumn = Annotated[Flag, flag("Several are joined. Default: by name.", "NAME,...")]
AnswerColumn = Annotated[Flag, flag("none leaves problems ungraded. Default: by name.", "NAME")]
IdColumn = Annotated[Flag, flag("none numbers the rows. Default: by name.", "NAME")]
Subset = Annotated[Flag, flag("Take so many problems at random.", "N")]
SubsetSeed = Annotated[Flag, flag("Which random subset. Default: 0.", "N")]
Offset = Annotated[Flag, flag("Skip the first problems.", "N")]
Limit = Annotated[Flag, flag("Take only so many problems.", "N")]
Replicas = Annotated[Flag, flag("Default: one per GPU, or else one per node.", "N")]
GpusPerReplica = Annotated[Flag, flag("Default: 1 if the cluster has GPUs.", "X")]
Set = Annotated[
    list[str] | None,
    typer.Option("--set", help="Any other field. Repeatable.", metavar="KEY=VALUE"),
]


def given(parameters: dict[str, Any]) -> dict[str, Any]:
    """A command's flags as configuration keys, with `--set` folded in."""
    import yaml

    options = {key: value for key, value in parameters.items() if value is not None}
    for assignment in options.pop("assignments", ()):
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals and value.strip()):
            raise UserError(f"--set takes KEY=VALUE, not {assignment!r}")
        try:
            options[key.strip().replace("-", "_")] = (
                yaml.safe_load(value) if value[0] in "[{" else value
            )
        except yaml.YAMLError:
            raise UserError(f"--set {key} has a malformed list or mapping") from None
    return options


@contextmanager
def resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        print("Stopped; the same command resumes from what is saved.", file=sys.stderr)
        raise
