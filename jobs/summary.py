"""The table that closes a run."""

import pandas as pd
from scipy.stats import binomtest

from jobs.terminal import console, table, text

COLUMNS = ["experiment", "problem_id", "correct", "error", "generated_tokens", "prompt_tokens"]

_ERRORS_SHOWN = 5


def print_summary(results: pd.DataFrame) -> None:
    headings = ["experiment", "right", "accuracy", "95% interval", "generated", "prompt", "errors"]
    rows = [_row(str(name), rows) for name, rows in results.groupby("experiment", sort=False)]
    out = console()
    out.print(table(headings, rows))
    out.print(text("Tokens are means per problem. Errors count as wrong.", "dim"))
    failed = results[results["error"].notna()]
    for row in failed.head(_ERRORS_SHOWN).itertuples():
        out.print(text(f"{row.experiment}, problem {row.problem_id}: {row.error}", "red"))


def _row(name: str, rows: pd.DataFrame) -> list[object]:
    right, graded = int(rows["correct"].sum()), int(rows["correct"].count())
    accuracy = ["ungraded", ""]
    if graded:
        low, high = binomtest(right, graded).proportion_ci(method="wilson")
        accuracy = [f"{right / graded:.1%}", f"{low:.1%} to {high:.1%}"]
    tokens = [f"{rows[column].mean():,.0f}" for column in ("generated_tokens", "prompt_tokens")]
    return [name, f"{right}/{graded}", *accuracy, *tokens, rows["error"].count()]
