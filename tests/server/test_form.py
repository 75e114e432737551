"""The served pages, in a browser."""

import pytest
from fake_detector import FakeDetector, served, wait_until

expect = pytest.importorskip("playwright.sync_api").expect
pytestmark = pytest.mark.slow

SOLUTION = "First 6 * 7 = 48, no, 42.\n\nSo $72 - 25 = 57$.\n\nThat is <b>all</b>."


@pytest.fixture
def form(browser):
    """The page, filled in, with the detector behind it."""
    with served(detector := FakeDetector(), "secret") as (url, _), browser.new_page() as page:
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(url)
        for label, text in {"Problem": "Q", "Solution": SOLUTION, "key": "secret"}.items():
            page.get_by_label(label).fill(text)
        page.detector = detector
        yield page
        assert not errors
        assert all(address.startswith(url) for address in requests)


def check(page):
    page.get_by_role("button", name="Check").click()


def test_findings_are_marked_and_explained_and_the_source_and_reference_are_sent(form):
    form.get_by_label("Source").fill("There are 72.")
    form.get_by_label("Reference").fill("47")
    check(form)
    expect(form.locator("h2")).to_contain_text('at step 2, "So $72 - 25 = 57$."')
    expect(form.locator("tr.first math .wrong")).to_have_text("57")
    expect(form.locator("mark.mended")).to_have_text("48")
    expect(form.locator(".note")).to_contain_text(["mended later: it is not 48", "it is not 57"])
    expect(form.locator("tbody")).to_contain_text("<b>all</b>")
    expect(form.get_by_text("Own risk is the chance")).to_be_visible()
    assert [(t.context, t.reference) for t in form.detector.scored] == [(("There are 72.",), "47")]


def test_a_reload_keeps_the_text_but_not_the_key(form):
    form.get_by_label("Source").fill("There are 72.")
    form.reload()
    expect(form.get_by_label("Solution")).to_have_value(SOLUTION)
    expect(form.get_by_label("Source")).to_have_value("There are 72.")
    expect(form.get_by_label("key")).to_have_value("")


def test_no_verdict_stands_under_new_text(form):
    check(form)
    expect(form.locator("h2")).to_be_visible()
    form.get_by_label("Problem").fill("SLOW")
    expect(form.locator("#result")).to_be_empty()
    check(form)
    wait_until(lambda: form.evaluate("1") and form.detector.holding)
    form.get_by_label("Solution").fill("Other text.")
    expect(form.get_by_role("status")).to_contain_text("The text has changed")
    wait_until(lambda: not form.detector.holding)
    expect(form.locator("#result")).to_be_empty()


@pytest.mark.parametrize("key", ["guess", "ключ"])
def test_a_wrong_key_is_called_wrong(form, key):
    form.get_by_label("key").fill(key)
    check(form)
    expect(form.get_by_role("status")).to_contain_text("That key is wrong")


def test_progress_shows_and_cancel_stops_the_model(form):
    form.get_by_label("Problem").fill("SLOW")
    check(form)
    expect(form.get_by_role("status")).to_contain_text("Reading: 40%, about")
    expect(form.get_by_role("progressbar")).to_have_attribute("value", "0.4")
    form.get_by_role("button", name="Cancel").click()
    expect(form.get_by_role("status")).to_have_text("Cancelled.")
    wait_until(lambda: not form.detector.holding)
    assert not form.detector.scored
    expect(form.get_by_role("button", name="Check")).to_be_enabled()


def test_messages_are_for_people(form):
    form.get_by_label("Solution").fill("  ")
    check(form)
    expect(form.get_by_role("status")).to_have_text("Write the solution in its box first.")
    form.get_by_label("Solution").fill("A.")
    form.context.set_offline(True)
    check(form)
    expect(form.get_by_role("status")).to_contain_text("The server cannot be reached")


def test_a_phone_gives_the_steps_its_width(form):
    form.set_viewport_size({"width": 360, "height": 640})
    check(form)
    expect(form.locator("h2")).to_be_in_viewport()
    assert form.locator("tr.first .text").bounding_box()["width"] > 300
    assert form.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_interface_s_page_needs_no_other_site(form):
    form.goto(f"{form.url}docs")
    expect(form.locator("h2")).to_have_text(["POST /v1/score", "POST /get_reward", "GET /health"])
    expect(form.locator("pre")).to_contain_text("What is 17 * 24?")
