"""The `dualtrack` command."""

import io
import sys

import typer

from jobs.commands import evaluate, report, training
from solver.errors import EngineError, UserError

app = typer.Typer(
    help="Dual-Track chain of thought and its rivals, on Ray.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


app.add_typer(evaluate.app)
app.add_typer(report.app)
app.add_typer(training.app)


def main() -> None:
    from jobs.terminal import printable, show_log

    show_log()
    if isinstance(sys.stdout, io.TextIOWrapper):  # a node's locale may lack a model's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="dualtrack", standalone_mode=False))
    except (UserError, EngineError) as error:
        message, status = printable(error).replace("\n", " "), 1
    except typer.TyperException as error:
        message, status = printable(error.format_message()), 2
    print(f"error: {message}", file=sys.stderr)
    sys.exit(status)
