"""The report's tables and sentences, as plain text for any medium."""

from collections.abc import Sequence
from typing import NamedTuple

from jobs.report.effort import Retries
from jobs.report.scores import Comparison, Method, Scoreboard

_BLANK = "–"
_FEW = 3


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]
    caption: str
    name_columns: int = 1  # the rest hold figures


def score_tables(board: Scoreboard) -> list[Table]:
    tables = [accuracy_table(board.methods), comparison_table(board), stop_table(board.methods)]
    return [table for table in tables if table.rows]


def accuracy_table(methods: Sequence[Method]) -> Table:
    columns = {
        "method": [m.name for m in methods],
        "problems": [_problems(m) for m in methods],
        "seeds": [str(m.seeds) if m.seeds > 1 else "" for m in methods],
        "accuracy": [f"{m.accuracy.value:.1%}" if m.accuracy else "ungraded" for m in methods],
        "95% interval": [
            f"{m.accuracy.low:.1%} to {m.accuracy.high:.1%}" if m.accuracy else "" for m in methods
        ],
        "generated": [_count(m.generated) for m in methods],
        "prompt": [_count(m.prompt) for m in methods],
        "per correct": [_count(m.per_correct) for m in methods],
        "budget bound": [_percent(m.budget_bound) for m in methods],
        "errors": [str(m.errors or "") for m in methods],
    }
    shown = {heading: cells for heading, cells in columns.items() if any(cells)}
    for heading, usual in (("seeds", "1"), ("errors", "0")):
        if heading in shown:
            shown[heading] = [cell or usual for cell in shown[heading]]
    caption = "Tokens are means per problem."
    caption += " Per correct is generated tokens per right answer." * ("per correct" in shown)
    caption += " Errors count as wrong." * ("errors" in shown)
    rows = [[cell or _BLANK for cell in row] for row in zip(*shown.values(), strict=True)]
    return Table("Accuracy and cost", list(shown), rows, caption)


def comparison_table(board: Scoreboard) -> Table:
    headings = [
        "method",
        "baseline",
        "problems",
        "difference",
        "95% interval",
        "fixed",
        "broken",
        "p",
    ]
    rows = [
        [
            each.name,
            each.baseline,
            _count(each.problems),
            _points(each.difference.value),
            f"{_points(each.difference.low)} to {_points(each.difference.high)}",
            _count(each.fixed),
            _count(each.broken),
            _p(each.corrected_p),
            each.verdict,
        ]
        for each in board.comparisons
    ]
    caption = "Percentage points, on the problems that both have. Exact McNemar test"
    caption += f", Holm-corrected for {len(rows)} comparisons." if len(rows) > 1 else "."
    return Table("Against the baseline", [*headings, "verdict"], rows, caption, name_columns=2)


def stop_table(methods: Sequence[Method]) -> Table:
    reasons = stop_reasons(methods)
    rows = [[m.name, *(_percent(m.stops.get(r)) or _BLANK for r in reasons)] for m in methods]
    headings = ["method", *(reason.replace("_", " ") for reason in reasons)]
    return Table("Stop reasons", headings, rows, "Shares of the problems.")


def stop_reasons(methods: Sequence[Method]) -> list[str]:
    reasons = {reason for method in methods for reason in method.stops}
    return sorted(reasons, key=lambda reason: (reason != "final_answer", reason))


def retry_table(found: Sequence[Retries], board: Scoreboard) -> Table:
    rows = []
    for each in found:
        baseline = board.baseline_of(each.method)
        both = each.problems.intersection(each.method.scores.index)
        if len(shared := both.intersection(baseline.scores.index)):
            both = shared
        right = [
            m.scores[both].mean() if len(counted) else None
            for m, counted in ((each.method, both), (baseline, shared))
        ]
        row = [each.method.name, _count(each.steps), _part(each.rescued, each.steps)]
        row += [_count(each.cache_hits), _part(each.useful_hits, each.cache_hits)]
        rows.append([*row, _count(len(both)), *(_percent(share) or _BLANK for share in right)])
    headings = ["method", "steps retried", "rescued", "cache hits", "then rescued"]
    headings += ["problems with a rescue", "right", "baseline right"]
    caption = (
        "A step is rescued when a retry of it is accepted. The last two columns give the accuracy "
        "of the method and of its baseline on the problems with a rescued step."
    )
    return Table("Did retries and cache hits help?", headings, rows, caption)


def findings(board: Scoreboard) -> list[str]:
    """A sentence for each comparison if they are few, or else for each baseline."""
    if len(board.comparisons) <= _FEW:
        said = list(map(_in_full, board.comparisons))
    else:
        said = [_in_brief(method.name, board.comparisons) for method in board.methods]
    compared = {name for each in board.comparisons for name in (each.name, each.baseline)}
    graded = [method.name for method in board.methods if method.accuracy]
    if len(graded) > 1 and (apart := [name for name in graded if name not in compared]):
        said.append(f"Not compared, for want of a problem in common: {', '.join(apart)}.")
    return [sentence for sentence in said if sentence]


def _in_full(each: Comparison) -> str:
    value, low, high = map(_points, each.difference)
    if each.verdict != "noise":
        return (
            f"{each.name} is {each.verdict} than {each.baseline} by {value[1:]} points on "
            f"{each.problems:,} problems, which is more than noise ({_p_is(each)})."
        )
    reason = f"the true one may lie anywhere from {low} to {high}"
    if each.difference.low > 0 or each.difference.high < 0:
        reason = "chance alone could have produced it"
    return (
        f"{each.name} cannot be told from {each.baseline}: a difference of {value} points on "
        f"{each.problems:,} problems is within noise ({_p_is(each)}); {reason}."
    )


def _in_brief(baseline: str, comparisons: list[Comparison]) -> str:
    own = [each for each in comparisons if each.baseline == baseline]
    own.sort(key=lambda each: -each.difference.value)
    parts = []
    for verdict, words in (
        ("better", "Better than"),
        ("noise", "Within noise of"),
        ("worse", "Worse than"),
    ):
        if named := [
            f"{c.name} ({_points(c.difference.value)})" for c in own if c.verdict == verdict
        ]:
            parts.append(f"{words} {baseline}: {', '.join(named)}.")
    return " ".join(parts)


def _p_is(each: Comparison) -> str:
    p = _p(each.corrected_p)
    return f"p < {p[1:]}" if p[0] == "<" else f"p = {p}"


def _problems(method: Method) -> str:
    graded, seen = len(method.scores), len(method.by_problem)
    return f"{seen:,} ({graded:,} graded)" if 0 < graded < seen else f"{seen:,}"


def _p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}" if p < 0.1 else f"{p:.2f}"


def _points(share: float) -> str:
    return f"{share * 100:+z.1f}"


def _count(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}"


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.1%}"


def _part(part: int, whole: int) -> str:
    return f"{part:,} ({part / whole:.0%})" if whole else _BLANK
