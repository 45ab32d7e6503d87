"""`prepare`, `train` and `judge`."""

from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from jobs.commands import options as o
from solver.errors import unknown

if TYPE_CHECKING:
    from pydantic import BaseModel

    from jobs.training.files import ExampleFile
    from jobs.training.train import Task

Settings = TypeVar("Settings", bound="BaseModel")

app = typer.Typer()
prepare = typer.Typer(help="Turn raw data into training examples.")
train = typer.Typer(help="Fine-tune a LoRA adapter, or fit a probe.")
app.add_typer(prepare, name="prepare")
app.add_typer(train, name="train")

Solutions = Annotated[o.Flag, o.flag("gsm8k (the default), a Hub id, or a file.", "DATA")]
Split = Annotated[o.Flag, o.flag("Of a Hub data set. Default for gsm8k: train.", "NAME")]
AnswerColumn = Annotated[o.Flag, o.flag("Holds the solutions. Default: by its name.", "NAME")]
OutFile = Annotated[str, o.flag("A .csv or .parquet file, or its URI.", "FILE")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what --out holds.")]
HeldOut = Annotated[o.Flag, o.flag("The share of problems to hold out. Default: 0.05.", "X")]
TopScore = Annotated[o.Flag, o.flag("The top of the scale. Default: 4.", "N")]
Seed = Annotated[o.Flag, o.flag("Default: 0.", "N")]
Model = Annotated[o.Flag, o.flag("Default: the adapter's base, or SmolLM2-1.7B.", "MODEL")]


def _add_conversion(name: str, summary: str) -> None:
    @prepare.command(name, help=summary)
    def command(
        context: typer.Context,
        out: OutFile,
        data: Solutions = None,
        split: Split = None,
        answer_column: AnswerColumn = None,
        offset: o.Offset = None,
        limit: o.Limit = None,
        overwrite: Overwrite = False,
        assignments: o.Set = None,
    ) -> None:
        from jobs.data.spec import DataSpec
        from jobs.training.solutions import prepare_calcformer, prepare_stepwise

        file, options = _preparing(context)
        convert = prepare_stepwise if name == "stepwise" else prepare_calcformer
        convert(_checked(DataSpec, _on_training_split(options)), file)


_add_conversion("stepwise", "Decomposer examples: a row for each step of a solution.")
_add_conversion("calcformer", "Calcformer examples: <<notes>> as calculator calls.")


@prepare.command()
def prm800k(
    context: typer.Context,
    data: Annotated[list[str], o.flag("A raw PRM800K .jsonl file. Repeatable.", "FILE")],
    out: OutFile,
    held_out: HeldOut = None,
    top_score: TopScore = None,
    seed: Seed = None,
    overwrite: Overwrite = False,
    assignments: o.Set = None,
) -> None:
    """Evaluator examples from PRM800K's human ratings."""
    from jobs.training.prm800k import prepare_prm800k
    from jobs.training.ratings import Labelling

    file, options = _preparing(context)
    prepare_prm800k(options.pop("data"), _checked(Labelling, options), file)


@prepare.command()
def rollouts(
    context: typer.Context,
    out: OutFile,
    data: Solutions = None,
    split: Split = None,
    offset: o.Offset = None,
    limit: o.Limit = None,
    model: Model = None,
    decomposer_adapter: o.Adapter = None,
    solutions: Annotated[o.Flag, o.flag("Sampled per problem. Default: 2.", "N")] = None,
    continuations: Annotated[o.Flag, o.flag("Sampled per step. Default: 4.", "N")] = None,
    run: Annotated[o.Flag, o.flag("Keeps the samples. Default: beside --out.", "PATH")] = None,
    held_out: HeldOut = None,
    top_score: TopScore = None,
    seed: Seed = None,
    quantization: o.Quantization = None,
    endpoint: o.Endpoint = None,
    replicas: o.Replicas = None,
    gpus_per_replica: o.GpusPerReplica = None,
    device: o.Device = None,
    overwrite: Overwrite = False,
    assignments: o.Set = None,
) -> None:
    """Model-labelled Evaluator examples, from sampled solutions."""
    from jobs.training.rollouts import RolloutLabelling, prepare_rollouts

    file, options = _preparing(context)
    labelling = _checked(RolloutLabelling, _taken(RolloutLabelling, options))
    options |= {"out": options.pop("run", file.sibling("-rollouts")), "seed": labelling.seed}
    with o.resumable():
        prepare_rollouts(_on_training_split(options), labelling, file)


def _add_training(task: "Task", summary: str) -> None:
    @train.command(task, help=summary)
    def command(
        context: typer.Context,
        data: Annotated[str, o.flag("A file from `prepare`, or its URI.", "FILE")],
        out: Annotated[str, o.flag("The adapter's folder or URI. A rerun resumes.", "PATH")],
        model: Annotated[o.Flag, o.flag("Default: SmolLM2-1.7B-Instruct.", "MODEL")] = None,
        quantization: Annotated[o.Flag, o.flag("Default: nf4 on a GPU.", "none|nf4")] = None,
        epochs: Annotated[o.Flag, o.flag("Default: 1.", "N")] = None,
        steps: Annotated[o.Flag, o.flag("So many batches, instead of --epochs.", "N")] = None,
        batch_size: Annotated[o.Flag, o.flag("Over all workers. Default: 16.", "N")] = None,
        learning_rate: Annotated[o.Flag, o.flag("Default: 2e-4.", "X")] = None,
        warmup_steps: Annotated[o.Flag, o.flag("Default: 50, at most a tenth.", "N")] = None,
        rank: Annotated[o.Flag, o.flag("Of LoRA. Default: 32.", "N")] = None,
        checkpoint_steps: Annotated[o.Flag, o.flag("Default: every 100.", "N")] = None,
        workers: Annotated[o.Flag, o.flag("Default: one per GPU.", "N")] = None,
        device: o.Device = None,
        seed: Seed = None,
        overwrite: Overwrite = False,
        assignments: o.Set = None,
    ) -> None:
        from jobs.training.recipe import Recipe
        from jobs.training.train import train

        with o.resumable():
            train(task, _checked(Recipe, o.given(context.params)))


_add_training("decomposer", "Learn to write the next step, from `prepare stepwise`.")
_add_training("evaluator", "Learn to score steps, from `prepare prm800k|rollouts`.")
_add_training("calcformer", "Learn to call the calculator, from `prepare calcformer`.")


@train.command()
def probe(
    context: typer.Context,
    out: Annotated[str, o.flag("A .json file, or its URI.", "FILE")],
    data: Annotated[
        o.Flag, o.flag("Problems (default: gsm8k), or a file from `prepare rollouts`.", "DATA")
    ] = None,
    split: Split = None,
    offset: o.Offset = None,
    limit: o.Limit = None,
    model: Model = None,
    decomposer_adapter: o.Adapter = None,
    samples: Annotated[o.Flag, o.flag("Solutions per problem. Default: 2.", "N")] = None,
    run: Annotated[o.Flag, o.flag("Keeps the rollouts. Default: beside --out.", "PATH")] = None,
    seed: Seed = None,
    quantization: o.Quantization = None,
    replicas: o.Replicas = None,
    gpus_per_replica: o.GpusPerReplica = None,
    device: o.Device = None,
    overwrite: Overwrite = False,
    assignments: o.Set = None,
) -> None:
    """Learn to score steps from the Decomposer's hidden states."""
    from jobs.training.files import OutputFile
    from jobs.training.probe import train_probe

    options = o.given(context.params)
    del options["overwrite"]
    file = OutputFile(options.pop("out"), overwrite, (".json",))
    options["out"] = options.pop("run", file.sibling("-rollouts"))
    with o.resumable():
        train_probe(_on_training_split(options), file)


@app.command()
def judge(
    context: typer.Context,
    data: Annotated[str, o.flag("ProcessBench records, or a file from `prepare`.", "FILE")],
    model: Model = None,
    evaluator: Annotated[o.Flag, o.flag("Default: model.", "probe|confidence|model")] = None,
    probe: o.Probe = None,
    decomposer_adapter: o.Adapter = None,
    evaluator_adapter: o.Adapter = None,
    compare: Annotated[
        bool, typer.Option("--compare", help="Judge the prompted base model too.")
    ] = False,
    score_threshold: o.ScoreThreshold = None,
    limit: Annotated[o.Flag, o.flag("Take only so many records, at random.", "N")] = None,
    out: Annotated[o.Flag, o.flag("Folder or URI. A rerun resumes it.", "PATH")] = None,
    quantization: o.Quantization = None,
    endpoint: o.Endpoint = None,
    replicas: o.Replicas = None,
    gpus_per_replica: o.GpusPerReplica = None,
    device: o.Device = None,
    engine: o.Engine = None,
    assignments: o.Set = None,
) -> None:
    """Measure an Evaluator alone, on steps known to be right or wrong."""
    from jobs.judge.judging import Judging, judge

    options = o.given(context.params)
    with o.resumable():
        judge(_checked(Judging, _taken(Judging, options)), options)


def _preparing(context: typer.Context) -> tuple["ExampleFile", dict[str, Any]]:
    from jobs.training.files import ExampleFile

    options = o.given(context.params)
    del options["overwrite"]
    return ExampleFile(options.pop("out"), context.params["overwrite"]), options


def _on_training_split(options: dict[str, Any]) -> dict[str, Any]:
    """`evaluate` takes a Hub data set's test split, which nothing should be trained on."""
    from jobs.data.problems import is_on_hub

    return {"split": "train"} | options if is_on_hub(options.get("data", "gsm8k")) else options


def _taken(kind: type["BaseModel"], options: dict[str, Any]) -> dict[str, Any]:
    return {key: options.pop(key) for key in kind.model_fields if key in options}


def _checked(kind: type[Settings], options: dict[str, Any]) -> Settings:
    from jobs.fields import readable_validation

    for key in options.keys() - kind.model_fields.keys():
        raise unknown("key", key, kind.model_fields)
    with readable_validation():
        return kind.model_validate(options)
