"""The report's plots, as SVG for the page and PDF for a paper."""

import io
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, PercentFormatter

from jobs.report.effort import USES
from jobs.report.scores import Method, Scoreboard
from jobs.report.stats import Estimate
from jobs.terminal import printable

_WIDTH = 9.0
_INK, _GREY = "#1c2128", "#8c959f"
# Okabe and Ito's colours, which colour-blind readers can tell apart. Markers do that in print.
_COLOURS = ["#0072B2", "#009E73", "#D55E00", "#CC79A7", "#E69F00", "#56B4E9", "#444444"]
_MARKERS = "osD^vPX*"
_USE_COLOURS = dict(zip(USES, ["#009E73", "#E69F00", "#D55E00", "#0072B2", "#adb5bd"], strict=True))
_VERDICT_COLOURS = {"better": "#009E73", "worse": "#D55E00", "noise": "#6e7781"}
_STYLE: dict[Any, Any] = {
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 10,
    "text.parse_math": False,
    "text.color": _INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": _GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eaeef2",
    "xtick.color": _GREY,
    "ytick.color": _GREY,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "dualtrack",
    "pdf.fonttype": 42,  # publishers refuse Type 3
}

Families = dict[str, list[Method]]


class Plot(NamedTuple):
    name: str
    title: str
    caption: str
    svg: str
    pdf: bytes


def draw(board: Scoreboard, token_uses: pd.DataFrame) -> list[Plot]:
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", UserWarning
        )  # a browser has the glyphs that these fonts lack
        return list(_plots(board, token_uses))


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, accuracy) points that no other beats on one without losing on the other."""
    front: list[tuple[float, float]] = []
    for cost, accuracy in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or accuracy > front[-1][1]:
            front.append((cost, accuracy))
    return front


def _plots(board: Scoreboard, token_uses: pd.DataFrame) -> Iterator[Plot]:
    families: Families = {}
    for method in board.methods:
        if method.accuracy:
            families.setdefault(method.family, []).append(method)
    for members in families.values():
        members.sort(key=lambda method: method.allowance)
    if families:
        yield _saved(
            _against_tokens(families),
            "tokens",
            "Accuracy against tokens",
            "Means per problem, with 95% Wilson intervals. Ringed points form the Pareto front: "
            "nothing cheaper is as accurate. Solid lines join a method's budgets.",
        )
    if any(method.budget for members in families.values() for method in members):
        caption = "Each point is a run under that budget, with its 95% Wilson interval."
        yield _saved(_against_budget(families), "budget", "Accuracy against budget", caption)
    elif families:
        yield _saved(
            _right_within(families),
            "budget",
            "Right answers by tokens spent",
            "The share of problems answered rightly with at most so many tokens. Under a real "
            "budget methods adapt; sweep --budget to plot accuracy against it.",
        )
    if board.comparisons:
        yield _saved(
            _differences(board),
            "differences",
            "Is the difference real?",
            "Paired differences with 95% intervals. Grey is within noise by the corrected test.",
        )
    caption = "Generated tokens, as means per problem."
    yield _saved(_where_tokens_go(token_uses), "uses", "Where tokens go", caption)


def _against_tokens(families: Families) -> Figure:
    figure = Figure((_WIDTH, 3.7), layout="constrained")
    costs: dict[str, Callable[[Method], float]] = {
        "Generated tokens per problem": lambda method: method.generated,
        "Prompt + generated tokens per problem": lambda method: method.generated + method.prompt,
    }
    panels = figure.subplots(1, 2, sharey=True, gridspec_kw={"wspace": 0.06})
    for axes, (label, cost) in zip(panels, costs.items(), strict=True):
        points: list[tuple[float, float]] = []
        for index, members in enumerate(families.values()):
            spent = [cost(method) for method in members]
            _series(axes, spent, members, index)
            points += zip(spent, (each.value for each in _accuracies(members)), strict=True)
        least, most = min(points)[0], max(points)[0]
        if least > 0 and most / least > 12:
            axes.set_xscale("log")
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if most / least < 100 else (1,)))
            axes.xaxis.set_minor_formatter(NullFormatter())
        else:
            axes.set_xlim(0, most * 1.12 or 1)
            axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
        axes.xaxis.set_major_formatter("{x:,.0f}")
        axes.set_xlim(axes.get_xlim())
        xs, ys = zip(*pareto_front(points), strict=True)
        edge = axes.get_xlim()[1]
        (front,) = axes.step([*xs, edge], [*ys, ys[-1]], "--", where="post", color=_GREY, lw=1)
        axes.plot(xs, ys, "o", ms=13, mfc="none", mec=_GREY, mew=1, clip_on=False)
        axes.set_xlabel(label)
    _accuracy_axis(panels[0])
    _legend(figure, families, {"Pareto front": front})
    return figure


def _against_budget(families: Families) -> Figure:
    figure = Figure((_WIDTH, 3.5), layout="constrained")
    axes = figure.subplots()
    present = {method.budget for members in families.values() for method in members}
    budgets = sorted(present, key=lambda budget: budget or float("inf"))
    for index, members in enumerate(families.values()):
        nudge = (index - (len(families) - 1) / 2) * min(0.04, 0.4 / len(families))
        _series(axes, [budgets.index(method.budget) + nudge for method in members], members, index)
    axes.set_xticks(range(len(budgets)), [f"{each:,}" if each else "none" for each in budgets])
    axes.set(xlim=(-0.4, len(budgets) - 0.6), xlabel="Budget (generated tokens per problem)")
    _accuracy_axis(axes)
    _legend(figure, families)
    return figure


def _right_within(families: Families) -> Figure:
    figure = Figure((_WIDTH, 3.3), layout="constrained")
    axes = figure.subplots()
    methods = [members[0] for members in families.values()]
    right = [method.rows[method.rows["correct"].fillna(False)] for method in methods]
    longest = max(np.max(rows["generated_tokens"].to_numpy(), initial=10) for rows in right)
    limits = np.linspace(0, longest * 1.1, 400)
    for index, (method, rows) in enumerate(zip(methods, right, strict=True)):
        weights = method.weights[rows.index] * len(method.by_problem) / len(method.scores)
        counts, _ = np.histogram(rows["generated_tokens"], limits, weights=weights.to_numpy())
        shares = np.append(0, counts.cumsum())
        axes.step(limits, shares, where="post", markevery=[-1], clip_on=False, **_look(index))
    axes.set(xlim=(0, limits[-1]), xlabel="Generated tokens spent on the problem")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    _accuracy_axis(axes)
    _legend(figure, families)
    return figure


def _differences(board: Scoreboard) -> Figure:
    figure, axes = _one_row_each([f"{each.name} vs {each.baseline}" for each in board.comparisons])
    for row, each in enumerate(board.comparisons):
        value, low, high = (100 * share for share in each.difference)
        colour = _VERDICT_COLOURS[each.verdict]
        axes.plot([low, high], [row, row], color=colour, lw=1.8)
        axes.plot(value, row, "o", color=colour, mfc="white" if each.verdict == "noise" else colour)
    axes.axvline(0, color=_INK, lw=0.8)
    axes.set_xlabel("Difference in accuracy (percentage points)")
    return figure


def _where_tokens_go(token_uses: pd.DataFrame) -> Figure:
    figure, axes = _one_row_each(list(token_uses.index), extra_height=0.3)
    rows = range(len(token_uses))
    ends = np.zeros(len(token_uses))
    for use, label in USES.items():
        if (spent := token_uses[use].to_numpy()).any():
            axes.barh(rows, spent, 0.62, left=ends, color=_USE_COLOURS[use], label=label)
            ends = ends + spent
    for row, end in enumerate(ends):
        axes.annotate(f"{end:,.0f}", (end, row), (4, 0), textcoords="offset points", va="center")
    axes.set(xlim=(0, ends.max() * 1.07 or 1), xlabel="Generated tokens per problem")
    figure.legend(loc="outside upper center", ncols=len(USES))
    return figure


def _one_row_each(names: list[str], extra_height: float = 0) -> tuple[Figure, Axes]:
    figure = Figure((_WIDTH, 0.75 + extra_height + 0.27 * len(names)), layout="constrained")
    axes = figure.subplots()
    axes.set_yticks(range(len(names)), list(map(printable, names)))
    axes.set_ylim(len(names) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    axes.spines["left"].set_visible(False)
    return figure, axes


def _accuracies(methods: list[Method]) -> list[Estimate]:
    return [method.accuracy for method in methods if method.accuracy]


def _series(axes: Axes, places: Sequence[float], methods: list[Method], index: int) -> None:
    values, lows, highs = zip(*_accuracies(methods), strict=True)
    look = _look(index)
    axes.vlines(places, lows, highs, color=look["color"], lw=1.2, alpha=0.5)
    axes.plot(places, values, clip_on=False, zorder=3, **look)


def _look(index: int) -> dict[str, Any]:
    colour, marker = _COLOURS[index % len(_COLOURS)], _MARKERS[index % len(_MARKERS)]
    return {"color": colour, "marker": marker, "markersize": 6, "linewidth": 1.4}


def _accuracy_axis(axes: Axes) -> None:
    axes.set(ylabel="Accuracy", ylim=(0, min(1, max(0.05, axes.get_ylim()[1]))))
    axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))


def _legend(figure: Figure, families: Families, more: dict[str, Line2D] | None = None) -> None:
    lines = [Line2D([], [], **_look(index)) for index in range(len(families))]
    names = [*map(printable, families), *(more or {})]
    columns = max(1, min(len(names), 120 // (sum(map(len, names)) // len(names) + 12)))
    figure.set_figheight(figure.get_figheight() + 0.22 * ((len(names) - 1) // columns))
    handles = [*lines, *(more or {}).values()]
    figure.legend(handles, names, loc="outside upper center", ncols=columns)


def _saved(figure: Figure, name: str, title: str, caption: str) -> Plot:
    svg, pdf = io.StringIO(), io.BytesIO()
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    figure.set_layout_engine("none")  # once is enough
    figure.savefig(svg, format="svg", metadata={"Date": None})
    markup = svg.getvalue()
    return Plot(name, title, caption, markup[markup.index("<svg") :], pdf.getvalue())
