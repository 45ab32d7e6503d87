"""The tables for a document or a spreadsheet. Names stay text in each."""

import csv
import io
import re
from collections.abc import Callable
from typing import NamedTuple

from jobs.report.scores import Scoreboard
from jobs.report.stats import Estimate
from jobs.report.tables import Table, findings, score_tables, stop_reasons
from jobs.terminal import printable

_LATEX = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {sign: f"{{{sign}}}" for sign in "[]*"}  # after \\ they would be its arguments
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "–": "--"}
)


def markdown(board: Scoreboard) -> str:
    blocks = []
    for table in score_tables(board):
        head, *rows = ([*map(_in_markdown, row)] for row in (table.headings, *table.rows))
        rule = [":--" if at < table.name_columns else "--:" for at in range(len(head))]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))
        blocks += [f"### {_in_markdown(table.title)}", grid, _in_markdown(table.caption)]
    return "\n\n".join([*blocks, *map(_in_markdown, findings(board))]) + "\n"


def latex(board: Scoreboard) -> str:
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(
        map(_latex_table, score_tables(board))
    )


def spreadsheet(board: Scoreboard) -> str:
    """A row per method, in unrounded numbers."""
    comparisons = {each.name: each for each in board.comparisons}
    reasons = stop_reasons(board.methods)
    records = []
    for method in board.methods:
        paired = comparisons.get(method.name)
        record = {
            "method": method.name,
            "budget": method.budget,
            "seeds": method.seeds,
            "problems": len(method.by_problem),
            "graded": len(method.scores),
            "errors": method.errors,
            **_estimate("accuracy", method.accuracy),
            "generated_tokens": method.generated,
            "prompt_tokens": method.prompt,
            "tokens_per_correct": method.per_correct,
            "budget_bound": method.budget_bound,
            "baseline": paired and paired.baseline,
            "paired_problems": paired and paired.problems,
            **_estimate("difference", paired.difference if paired else None),
            **{
                key: getattr(paired, key, None)
                for key in ("fixed", "broken", "p", "corrected_p", "verdict")
            },
            **{f"stop_{reason}": method.stops.get(reason, 0.0) for reason in reasons},
        }
        records.append(record)
    rows = [list(records[0]), *(record.values() for record in records)]
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows(map(_in_spreadsheet, row) for row in rows)
    return text.getvalue()


class Format(NamedTuple):
    label: str
    extension: str
    write: Callable[[Scoreboard], str]


FORMATS = {
    "markdown": Format("Markdown", "md", markdown),
    "latex": Format("LaTeX", "tex", latex),
    "csv": Format("CSV", "csv", spreadsheet),
}


def _latex_table(table: Table) -> str:
    head, *rows = (
        " & ".join(map(_in_latex, row)) + r" \\" for row in (table.headings, *table.rows)
    )
    lines = [
        r"\begin{table}[t]",
        r"\centering\small",
        rf"\caption{{{_in_latex(f'{table.title}. {table.caption}')}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{('l' * table.name_columns).ljust(len(table.headings), 'r')}}}",
        *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _estimate(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), estimate or [None] * 3, strict=True))


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _in_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]|^[-+](?=\s)|:(?=//)", r"\\\g<0>", _one_line(text))


def _in_latex(text: str) -> str:
    return re.sub(r"(?<!\S)-(?=\d)", "$-$", _one_line(text).translate(_LATEX))


def _in_spreadsheet(cell: object) -> object:
    """An apostrophe stops a formula. Where ; separates cells, one could also start after it."""
    if not isinstance(cell, str):
        return cell
    return re.sub(r"(?:^|(?<=;))(?=[\s\"]*[-+=@])", "'", _one_line(cell))
