"""The page of `score --html`, used in a browser."""

from dataclasses import replace

import pytest
from fake_detector import judge

from georeason_jax import Trace
from georeason_jax.report.pages import scores_page

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

LINES = r"$$\begin{aligned} a &= 11 \\ 2x &= \frac{57}{2} \end{aligned}$$"
TRACES = {
    0.996: Trace("Far down", ["Fine."] * 60 + ["So 57.", "Again 57.", *["Fine."] * 20], id="long"),
    0.796: Trace("Solve it", [LINES], id="tex"),
    0.794: Trace("When?", ["At 48."], id="given", context=["Shuts at <b>7</b>."], reference="7 pm"),
    0.006: Trace("Easy", ["Fine."], id="calm"),
}


@pytest.fixture
def page(browser, tmp_path):
    scored = [(replace(judge(trace), p_error=risk), trace) for risk, trace in TRACES.items()]
    (tmp_path / "page.html").write_text(scores_page(scored, [], "a detector"), "utf-8")
    with browser.new_page() as page:
        page.goto((tmp_path / "page.html").as_uri())
        yield page


def shown(page):
    titles = page.locator("article:not([hidden]) h2").all_text_contents()
    return [title.split()[0] for title in titles]


def is_on_top(locator):
    return locator.evaluate(
        """node => {
          const box = node.getBoundingClientRect();
          return node.contains(document.elementFromPoint(box.x + 8, box.y + 4));
        }"""
    )


@pytest.mark.parametrize("width", [1200, 360])
def test_the_verdict_jumps_to_its_step_and_the_filters_stay_on_top(page, width):
    page.set_viewport_size({"width": width, "height": 640})
    flagged = page.locator("tr.first").first
    expect(flagged).not_to_be_in_viewport()
    page.get_by_role("link", name='step 61, "So 57."').click()
    expect(flagged).to_be_in_viewport()
    assert is_on_top(flagged)
    assert all(is_on_top(page.locator(name)) for name in ("#search", "#flagged", "#risk"))
    assert flagged.locator(".text").bounding_box()["width"] > 300
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_the_filter_searches_the_text_as_written(page):
    wanted = {r"\frac{57}": ["tex"], "shuts  AT": ["given"], "own risk": [], "112x": []}
    for words, names in wanted.items():
        page.fill("#search", words)
        assert shown(page) == names


def test_the_risk_filter_agrees_with_the_rounded_figure(page):
    for least, count in {0: 4, 1: 3, 79: 3, 80: 2, 81: 1, 99: 1}.items():
        page.fill("#risk", str(least))
        assert len(shown(page)) == count


def test_after_back_the_filters_do_what_they_show(page):
    page.fill("#search", "i")
    page.check("#flagged")
    page.fill("#risk", "80")
    page.goto("about:blank")
    page.go_back()
    expect(page.locator("#flagged")).to_be_checked()
    expect(page.locator("#count")).to_have_text("2 of 4 shown")
    expect(page.locator("#least")).to_have_text("80%")


def test_lines_of_maths_lie_one_below_the_other_with_their_mark(page):
    page.fill("#search", "tex")
    above, below = (page.locator("mn", has_text=n).bounding_box() for n in ("11", "57"))
    assert above["y"] + above["height"] <= below["y"]
    expect(page.locator("mfrac .wrong")).to_have_css("background-color", "rgb(255, 213, 74)")


def test_a_step_after_the_first_error_is_shaded_by_its_own_risk(page):
    row = page.locator("tr", has_text="Again 57.")
    expect(row).to_have_css("background-color", "rgba(220, 70, 40, 0.44)")


def test_a_mended_finding_and_the_source_are_shown(page):
    page.fill("#search", "given")
    expect(page.locator("mark.mended")).to_have_text("48")
    expect(page.locator(".note.mended")).to_have_text("Arithmetic, 97%, mended later: it is not 48")
    page.get_by_text("Source", exact=True).click()
    expect(page.get_by_text("Shuts at <b>7</b>.")).to_be_visible()
