"""`report` and `regrade`."""

import sys
from typing import Annotated

import typer

from jobs.commands import options as o
from solver.errors import UserError, unknown

app = typer.Typer()

Runs = Annotated[list[str], typer.Argument(help="Folders or URIs of runs.", metavar="RUN...")]


@app.command()
def report(
    runs: Runs,
    baseline: Annotated[o.Flag, o.flag("Default: cot at the same budget.", "METHOD")] = None,
    format: Annotated[o.Flag, o.flag("Print the tables for pasting.", "markdown|latex|csv")] = None,
    out: Annotated[o.Flag, o.flag("Default: report.html in the first run.", "FILE.html")] = None,
) -> None:
    """Compare the experiments of runs, in the terminal and in report.html."""
    from cluster.folder import Folder
    from jobs.report.export import FORMATS
    from jobs.report.runs import Runs
    from jobs.report.scores import Scoreboard
    from jobs.summary import print_scores
    from jobs.terminal import printable

    if format and format not in FORMATS:
        raise unknown("format", format, FORMATS)
    if out and not out.lower().endswith((".html", ".htm")):
        raise UserError("--out names the page, so it must end in .html; tables go to --format")
    stored = Runs(runs)
    board = Scoreboard(stored.rows, baseline)
    if format:
        sys.stdout.write(FORMATS[format].write(board))
        for note in stored.notes:
            print(printable(note), file=sys.stderr)
    else:
        print_scores(board, stored.notes)
    sys.stdout.flush()

    from jobs.report.page import render

    folder, name = stored.stores[0].folder, "report.html"
    if out:
        parent, slash, name = out.rpartition("/")
        folder = Folder(parent or slash or ".")
    page = render(stored, board)
    try:
        folder.write(name, page)
    except UserError as error:
        raise UserError(f"{error}; --out puts the page elsewhere") from None
    print(printable(f"Wrote {folder.location.rstrip('/')}/{name}"), file=sys.stderr)


@app.command()
def regrade(runs: Runs) -> None:
    """Grade stored outputs again, without a model."""
    from jobs.regrade import regrade
    from jobs.results import open_run
    from jobs.terminal import console, table, text

    for store in [open_run(run) for run in runs]:
        changes = regrade(store)
        rows = [
            [name, count, changes.now_right[name], changes.now_wrong[name]]
            for name, count in sorted(changes.rows.items())
        ]
        console().print(text(store.folder.location, "bold"))
        console().print(table(["experiment", "rows", "now right", "now wrong"], rows))
