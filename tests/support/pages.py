"""Steps and readings that the tests of the search page share."""

import csv
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

CURRENT_CARD = '.card .open[aria-current="true"]'
in_both_browsers = pytest.mark.parametrize("browser_name", ["chromium", "firefox"])
expect.set_options(timeout=60_000)


def visit(page, served, address=""):
    page.goto(f"{served.url}/?token={served.token}&{address}")
    wait_for_results(page)


def wait_for_results(page):
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")


def reload(page):
    page.reload()
    wait_for_results(page)


def search(page, query):
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("/")
    page.keyboard.type(query)
    with page.expect_request(re.compile("/api/search")):
        page.keyboard.press("Enter")
    wait_for_results(page)


def player_reaches(page, condition):
    """The time of the video `v` once `condition` holds. The page forbids the `eval` of `wait_for_function`."""
    poll = f"const timer = setInterval(() => ({condition}) && done(clearInterval(timer)), 20)"
    page.locator("#player").evaluate(f"v => new Promise((done, fail) => {{ {poll}; setTimeout(fail, 60000) }})")
    return page.locator("#player").evaluate("v => v.currentTime")


def open_card(page, number=0):
    page.locator(".card .open").nth(number).click()
    player_reaches(page, "v.readyState > 1")


def pause_at(page, seconds):
    page.locator("#player").evaluate(f"v => {{ v.pause(); v.currentTime = {seconds} }}")


def open_span(page):
    """The start and end of the moment in the player."""
    return [float(page.get_attribute(f"#{end}", "aria-valuenow")) for end in ("start_s", "end_s")]


def wait_until_saved(page):
    expect(page.locator("#tray")).to_have_attribute("aria-busy", "false")


def downloaded_timeline(page):
    """The file and span of each clip in the timeline that the tray downloads."""
    page.select_option("#format", "csv")
    if page.context.browser.browser_type.name == "firefox":
        # Playwright does not see its downloads, and takes a late one for the answer to the next reload.
        page.evaluate("void (HTMLAnchorElement.prototype.click = () => {})")
        with page.expect_response(re.compile("/api/timeline")) as response:
            page.click("#timeline-file")
        content = response.value.body()
    else:
        with page.expect_download() as download:
            page.click("#timeline-file")
        content = Path(download.value.path()).read_bytes()
    rows = csv.DictReader(content.decode("utf-8-sig").splitlines())
    return [(Path(row["file"]), float(row["start_s"]), float(row["end_s"])) for row in rows]
