"""Text from users and models is shown as text: no markup, no escape sequences."""

import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(value: object) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(value))


def text(value: object, style: str = "") -> Text:
    return Text(printable(value), style)


def console(stderr: bool = False) -> Console:
    stream = sys.stderr if stderr else sys.stdout
    # A job's log has no width, and a wrapped table is hard to read there.
    return Console(stderr=stderr, highlight=False, width=None if stream.isatty() else 1000)


def table(
    headings: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1
) -> Table:
    shown = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        justify = "left" if index < text_columns else "right"
        shown.add_column(text(heading), justify=justify, overflow="fold")  # type: ignore[arg-type]
    for row in rows:
        shown.add_row(*map(text, row))
    return shown


def tables_within(
    width: int, headings: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int
) -> Iterator[Table]:
    """A table too wide goes on below, after its first column, rather than break its cells."""
    widths = [max(map(cell_len, column)) + 2 for column in zip(headings, *rows, strict=True)]
    groups = [[0, 1]]
    for at in range(2, len(widths)):
        if sum(widths[each] for each in groups[-1]) + widths[at] - 2 > width:
            groups.append([0])
        groups[-1].append(at)
    for group in groups:
        head, *body = ([row[at] for at in group] for row in (headings, *rows))
        yield table(head, body, sum(at < text_columns for at in group))


class _Lines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a live progress bar stands in for stderr while it runs.
        print(printable(record.getMessage()), file=sys.stderr, flush=True)


def show_log() -> None:
    """Print our log lines, unless the program has set up logging of its own."""
    log = logging.getLogger("dualtrack")
    if not log.hasHandlers():
        log.addHandler(_Lines())
        log.setLevel(logging.INFO)
