import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from jobs.report.page import render
from jobs.report.runs import Runs
from jobs.report.scores import Scoreboard
from tests.stored import call, row, rows, write_run

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</script><img src=x onerror=alert(1)> [bold] $x^$ <!--"

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """More rows than fit in one block or on one page of the list."""
    retried = [
        call("rejected", text="STEP: 2+2=5", score=1, expected_score=1.25, feedback="Recount."),
        call("rejected", 1, role="evaluator", text="1", score=1),
        call("forced_accept", attempt=1, text=MARKUP, score=1, feedback=MARKUP),
    ]
    rival = [
        *rows("dual-track", "1" * 297),
        row("dual-track", 297, False, calls=retried, output=f"FINAL_ANSWER: {MARKUP}"),
        row("dual-track", 298, False, stop_reason="budget"),
        row("dual-track", MARKUP, False, question=MARKUP, gold=MARKUP, error=MARKUP),
    ]
    others = rows(MARKUP, "1", stop_reason=MARKUP), rows("cot-b100", "10")
    folder = tmp_path_factory.mktemp("page")
    runs = Runs([write_run(folder, rows("cot", "000" + "1" * 296), *others, rival)])
    (folder / "report.html").write_bytes(render(runs, Scoreboard(runs.rows)))
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser, report):
    page = browser.new_page(offline=True)
    events, requests = [], []
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(report)
    page.wait_for_selector("#transcripts[aria-busy=false]")
    yield page
    page.close()
    assert (events, requests) == ([], [report])


def listed(page):
    return expect(page.locator("#problems .id"))


def test_the_plots_are_drawn_and_can_be_saved(page):
    words = {"tokens": "Pareto front", "budget": "none", "uses": "Evaluator", "differences": "vs"}
    for name, word in words.items():
        plot = page.locator(f"#plot-{name} svg")
        expect(plot).to_contain_text(word)
        assert plot.bounding_box()["height"] > 100
        assert plot.locator("path").count() > 5
    with page.expect_download() as saved:
        page.locator("#plot-tokens").get_by_text("PDF").click()
    assert saved.value.path().read_bytes().startswith(b"%PDF")


def test_the_filters_and_pages(page):
    for name, ids in {
        "A wrong": ["297", "298", MARKUP],
        "A right, B wrong": ["0", "1", "2"],
        "A wrong, B right": ["297", "298"],
        "A forced a step": ["297"],
        "A out of budget": ["298"],
        "Both wrong": [],
    }.items():
        page.select_option("#filter", name)
        listed(page).to_have_text(ids)
    page.select_option("#filter", "All problems")
    page.click("#next")
    expect(page.locator("#count")).to_have_text("101–200 of 300 problems")
    page.locator("#problems button").nth(4).click()
    page.keyboard.press("ArrowDown")
    expect(page.locator(".question")).to_have_text("Question 105?")


def test_search_leads_to_two_transcripts_side_by_side(page):
    page.fill("#search", "step: 2+2")
    listed(page).to_have_text(["297"])
    left, right = page.locator(".side").nth(0), page.locator(".side").nth(1)
    expect(left).to_contain_text("rejected · score 1 (expected 1.25)")
    expect(left.locator(".feedback").first).to_have_text("Recount.")
    expect(left.locator("mark")).to_have_text("STEP: 2+2")
    expect(right).to_contain_text("B: cot✓ 7")
    assert left.bounding_box()["y"] == right.bounding_box()["y"]
    page.select_option("#b", "cot-b100")
    expect(right).to_contain_text("No result for this problem")


def test_markup_stays_text(page):
    page.fill("#search", "onerror")
    listed(page).to_have_text(["297", MARKUP])
    expect(page.locator(".call.forced .text")).to_have_text(MARKUP)
    page.locator("#problems button").last.click()
    expect(page.locator(".question")).to_have_text(MARKUP)
    expect(page.locator("#plot-uses svg")).to_contain_text(MARKUP)
    expect(page.locator("table").first).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
