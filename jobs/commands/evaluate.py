"""`evaluate` and `solve`."""

from typing import Annotated

import typer

from jobs.commands import options as o
from solver.errors import UserError

app = typer.Typer()


@app.command()
def evaluate(
    context: typer.Context,
    config: o.ConfigFile = None,
    strategy: o.Strategy = None,
    budget: o.Budget = None,
    seed: o.Seed = None,
    data: o.Data = None,
    data_config: o.DataConfig = None,
    split: o.Split = None,
    question_column: o.QuestionColumn = None,
    answer_column: o.AnswerColumn = None,
    id_column: o.IdColumn = None,
    subset: o.Subset = None,
    subset_seed: o.SubsetSeed = None,
    offset: o.Offset = None,
    limit: o.Limit = None,
    out: Annotated[o.Flag, o.flag("Folder or URI. A rerun resumes it.", "PATH")] = None,
    model: o.Model = None,
    evaluator: o.Evaluator = None,
    probe: o.Probe = None,
    evaluator_model: o.EvaluatorModel = None,
    decomposer_adapter: o.Adapter = None,
    evaluator_adapter: o.Adapter = None,
    quantization: o.Quantization = None,
    endpoint: o.Endpoint = None,
    evaluator_endpoint: o.EvaluatorEndpoint = None,
    replicas: o.Replicas = None,
    gpus_per_replica: o.GpusPerReplica = None,
    placement: Annotated[o.Flag, o.flag("split: an actor for each role.", "shared|split")] = None,
    device: o.Device = None,
    engine: o.Engine = None,
    max_steps: o.MaxSteps = None,
    score_threshold: o.ScoreThreshold = None,
    max_retries: o.MaxRetries = None,
    dry_run: Annotated[
        bool | None, typer.Option("--dry-run", help="Show the plan and its memory, and stop.")
    ] = None,
    assignments: o.Set = None,
) -> None:
    """Run experiments over a data set, into Parquet."""
    from jobs.config import load_config

    options = o.given(context.params)
    loaded = load_config(options.pop("config", None), options)

    from jobs.evaluation import Evaluation

    evaluation = Evaluation(loaded)
    with o.resumable():
        evaluation.run()
    if not loaded.run.dry_run:
        from jobs.summary import COLUMNS, print_summary

        print_summary(results := evaluation.results(COLUMNS))
        if failed := results["error"].count():
            raise UserError(f"{failed} row(s) failed; the same command retries them")


@app.command()
def solve(
    context: typer.Context,
    problem: Annotated[str, typer.Argument(help="A maths word problem.")],
    config: o.ConfigFile = None,
    strategy: o.Strategy = None,
    budget: o.Budget = None,
    seed: o.Seed = None,
    model: o.Model = None,
    evaluator: o.Evaluator = None,
    probe: o.Probe = None,
    evaluator_model: o.EvaluatorModel = None,
    decomposer_adapter: o.Adapter = None,
    evaluator_adapter: o.Adapter = None,
    quantization: o.Quantization = None,
    endpoint: o.Endpoint = None,
    evaluator_endpoint: o.EvaluatorEndpoint = None,
    device: o.Device = None,
    engine: o.Engine = None,
    max_steps: o.MaxSteps = None,
    score_threshold: o.ScoreThreshold = None,
    max_retries: o.MaxRetries = None,
    assignments: o.Set = None,
) -> None:
    """Solve one problem, showing steps, scores and retries live."""
    from jobs.config import load_config
    from jobs.trace import solve_aloud

    options = o.given(context.params)
    solve_aloud(options.pop("problem"), load_config(options.pop("config", None), options))
