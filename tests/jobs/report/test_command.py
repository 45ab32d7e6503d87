import csv
import io
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from jobs import load_results
from jobs.report.export import latex, markdown, spreadsheet
from jobs.report.runs import Runs
from jobs.report.scores import Scoreboard
from jobs.summary import COLUMNS, print_summary
from jobs.terminal import tables_within
from tests.stored import row, rows, write_run

NAMES = ["=1+1", "a;=1+1", "[bold]\x1b[2J", "<img src=x> | *b* $x$", "50%_&\\input{x}"]


@pytest.fixture(scope="module")
def odd_names(tmp_path_factory):
    run = write_run(tmp_path_factory.mktemp("odd"), *(rows(name, "10") for name in NAMES))
    return run, Scoreboard(Runs([run]).rows)


def test_report_prints_scores_and_writes_the_page(command, odd_names):
    status, shown, errors = command("report", odd_names[0])
    assert status == 0
    assert "9.5% to 90.5%" in shown
    assert "[bold]\\x1b[2J" in shown
    assert "\x1b" not in shown
    assert errors == f"Wrote {odd_names[0]}/report.html\n"


def test_an_export_is_alone_on_standard_output_even_if_nothing_is_graded(command, tmp_path):
    run = write_run(tmp_path / "run", rows("cot", "--"))
    _, shown, _ = command("report", run, "--format", "csv", "--out", tmp_path / "new/page.html")
    (record,) = csv.DictReader(io.StringIO(shown))
    assert (record["problems"], record["graded"], record["accuracy"]) == ("2", "0", "")
    assert "ungraded" in (tmp_path / "new/page.html").read_text()
    assert not (run / "report.html").exists()


def test_a_run_in_which_everything_failed_has_a_report(command, tmp_path):
    failed = row("cot", 0, False, error="boom", output="", stop_reason="error", generated_tokens=0)
    status, shown, _ = command("report", write_run(tmp_path, [failed._replace(calls=[])]))
    assert status == 0
    assert "Errors count as wrong" in shown


def test_a_run_closes_with_the_same_tables(capsys, tmp_path):
    failed = row("mcts", 1, False, error="[red]boom", output="")
    write_run(tmp_path, rows("cot", "10"), rows("mcts", "1"), [failed])
    print_summary(load_results(tmp_path, columns=COLUMNS))
    shown = capsys.readouterr().out
    assert "mcts cannot be told from cot" in shown
    assert "mcts, problem 1: [red]boom" in shown


def test_a_wide_table_goes_on_below():
    parts = tables_within(16, ["name", "one", "two", "three"], [["cot-b1", "1", "2", "3"]], 1)
    headings = [[str(column.header) for column in part.columns] for part in parts]
    assert headings == [["name", "one", "two"], ["name", "three"]]


def test_names_stay_text_in_markdown_and_latex(odd_names):
    html = MarkdownIt("commonmark").enable("table").render(markdown(odd_names[1]))
    assert ">&lt;img src=x&gt; | *b* $x$</td>" in html
    assert r"50\%\_\&\textbackslash{}input\{x\} & 2 & 50.0\%" in latex(odd_names[1])


def test_no_cell_of_the_csv_is_a_formula(odd_names):
    for separator in ",;":
        table = csv.reader(io.StringIO(spreadsheet(odd_names[1])), delimiter=separator)
        assert [cell for line in table for cell in line if cell.startswith("=")] == []


@pytest.mark.skipif(not shutil.which("ssconvert"), reason="needs Gnumeric's ssconvert")
def test_a_spreadsheet_shows_a_formula_as_text(odd_names, tmp_path):
    control = "=1+1" + "," * spreadsheet(odd_names[1]).partition("\n")[0].count(",")
    (tmp_path / "in.csv").write_text(f"{spreadsheet(odd_names[1])}{control}\n")
    subprocess.run(["ssconvert", "--recalc", "in.csv", "out.csv"], cwd=tmp_path, check=True)
    _, first, *_, last = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert (first[0].lstrip("'"), last[0]) == ("=1+1", "2")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("report {tmp}", "is not a run"),
        ("regrade {tmp}", "is not a run"),
        ("report {tmp}/empty", "no results yet"),
        ("report {tmp}/run --baseline cott", "did you mean 'cot'"),
        ("report {tmp}/run --format tex", "did you mean 'latex'"),
        ("report {tmp}/run --out {tmp}/run/run.json", "must end in .html"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause, command, tmp_path):
    write_run(tmp_path / "empty")
    write_run(tmp_path / "run", rows("cot", "1"))
    status, _, errors = command(*arguments.format(tmp=tmp_path).split())
    (line,) = errors.splitlines()
    assert status == 1
    assert cause in line
