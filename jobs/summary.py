"""Scores in the terminal: the close of a run, and the report."""

from collections.abc import Iterable

import pandas as pd

from jobs.report.scores import COLUMNS, Scoreboard
from jobs.report.tables import findings, score_tables
from jobs.terminal import console, tables_within, text

__all__ = ["COLUMNS", "print_scores", "print_summary"]

_ERRORS_SHOWN = 5


def print_summary(results: pd.DataFrame) -> None:
    """`results` are the `COLUMNS` of one run."""
    print_scores(Scoreboard(results.assign(problem=results["problem_id"])))
    failed = results[results["error"].notna()]
    for row in failed.head(_ERRORS_SHOWN).itertuples():
        console().print(text(f"{row.experiment}, problem {row.problem_id}: {row.error}", "red"))


def print_scores(board: Scoreboard, notes: Iterable[str] = ()) -> None:
    out = console()
    for each in score_tables(board):
        out.print(text(each.title, "bold underline"))
        for part in tables_within(out.width, each.headings, each.rows, each.name_columns):
            out.print(part)
        out.print(text(each.caption, "dim"), end="\n\n")
    for sentence in findings(board):
        out.print(text(sentence), soft_wrap=True)
    for note in notes:
        out.print(text(note, "yellow"), soft_wrap=True)
