import base64
import contextlib
import re
import shutil
import threading
from urllib.parse import parse_qs, urlparse

import numpy as np
import opentimelineio as otio
import pytest
from mamba_vmr.search.web import videos
from mamba_vmr.tasks.engine.children import Child, free_port
from playwright.sync_api import expect
from support.footage import CLIP, ball
from support.projects import BIN
from support.videos import RATE, number

expect.set_options(timeout=60_000)
CHOSEN = '.card .open[aria-current="true"]'


@pytest.fixture
def page(page):
    """It must raise no error, and load nothing from outside."""
    problems = []
    page.on("request", lambda r: re.match(r"(blob:)?http://127\.0\.0\.1:", r.url) or problems.append(r.url))
    page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.set_default_timeout(60_000)
    yield page
    assert problems == []


def visit(page, served, address=""):
    page.goto(f"{served.url}/?token={served.token}&{address}")
    if address:
        page.wait_for_selector(".card")


def search(page, query):
    page.evaluate("document.activeElement.blur()")
    page.keyboard.press("/")
    page.keyboard.type(query)
    with page.expect_request(re.compile("/api/search")):
        page.keyboard.press("Enter")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")


def player_reaches(page, condition):
    """`wait_for_function` would need `eval`, which the page's policy forbids."""
    poll = f"const timer = setInterval(() => ({condition}) && done(clearInterval(timer)), 20)"
    page.locator("#player").evaluate(f"v => new Promise((done, fail) => {{ {poll}; setTimeout(fail, 60000) }})")
    return page.locator("#player").evaluate("v => v.currentTime")


def moment(page):
    return [float(page.get_attribute(f"#{end}", "aria-valuenow")) for end in ("start_s", "end_s")]


def test_the_address_holds_the_query_filters_and_hit(served, page):
    visit(page, served)
    assert "token" not in page.url
    search(page, "a fish")
    page.click("#show-filters")
    page.fill("[name=exclude]", "*.avi")
    search(page, "a rocket")
    expect(page.locator("#query")).to_have_value("a rocket")
    expect(page.locator(".card", has_text=".avi")).to_have_count(0)
    page.locator(".card .open").nth(2).click()
    chosen, span = page.inner_text(CHOSEN), moment(page)
    page.reload()
    expect(page.locator(CHOSEN)).to_have_text(chosen, use_inner_text=True)
    assert moment(page) == span and page.input_value("[name=exclude]") == "*.avi"
    search(page, "a house")
    page.go_back()
    expect(page.locator(CHOSEN)).to_have_text(chosen, use_inner_text=True)
    assert page.input_value("#query") == "a rocket"
    with page.expect_request(re.compile("/api/search")) as pasted:
        page.goto(f"{page.url}#100% sure")
    assert parse_qs(urlparse(pasted.value.url).query)["q"] == ["100% sure"]
    expect(page.locator("#query")).to_have_value("100% sure")


def test_hits_show_their_events_and_reasons_and_can_be_told_apart(served, page):
    visit(page, served, "q=a rocket, then a house")
    assert {"monday/card", "tuesday/card"} <= set(page.locator(".card .folder").all_inner_texts())
    hit, tiles = served.library.search("a rocket, then a house", 24)[0], page.locator(".card").first.locator(".tile")
    with page.expect_request(re.compile(f"{hit.video_id}/frame\\?at={hit.events[1].at_s:.3f}")):
        page.reload()
    expect(tiles.nth(1).locator("img")).to_have_js_property("naturalHeight", 216)
    resting = tiles.first.locator("img").get_attribute("src")
    tiles.first.hover(position={"x": 4, "y": 60})
    expect(tiles.first.locator("img")).not_to_have_attribute("src", resting)

    search(page, "The invoice is overdue")
    expect(page.locator("#hits .card").first).to_contain_text(re.compile(f"{re.escape(served.markup)}.*Said.*<script>"))
    search(page, "a surgeon operates in a hospital")
    expect(page.locator("#status")).to_have_text("Nothing matches well.")
    expect(page.locator("#weak-hits .card").first).to_contain_text("weak")
    page.fill("#query", "x" * 3000)
    page.keyboard.press("Enter")
    expect(page.locator("#status")).to_contain_text("the limit is 2000")
    page.click("#show-library")
    expect(page.locator("#skipped")).to_contain_text(re.compile(r"broken\.mp4.*not a video"))


def test_a_converted_film_plays_stops_and_seeks_by_keyboard(served, page):
    streams = []
    page.on("request", lambda request: "/stream" in request.url and streams.append(request))
    visit(page, served, "q=The invoice is overdue")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    start_s, end_s = moment(page)
    assert player_reaches(page, f"v.paused && v.currentTime > {start_s + 1}") == pytest.approx(end_s, abs=0.13)
    page.keyboard.press("Space")
    player_reaches(page, f"v.currentTime > {end_s + 0.3}")
    page.keyboard.press("Space")
    paused_s = player_reaches(page, "v.paused")
    assert paused_s > end_s
    for _ in range(5):
        page.keyboard.press("ArrowRight")
    assert player_reaches(page, "!v.seeking") == pytest.approx(paused_s + 10)

    page.locator("#transcript button", has_text="marmalade").press("Enter")
    assert player_reaches(page, "!v.paused && !v.seeking") >= 40
    expect(page.locator("#transcript [aria-current]")).to_contain_text("marmalade")
    streams.clear()
    page.locator("#player").evaluate("v => v.playbackRate = 12")
    assert player_reaches(page, "v.ended") > 60 and not streams
    page.locator("#details button", has_text="invoice").last.click()
    assert 9 <= player_reaches(page, "!v.seeking") <= end_s


def test_a_repackaged_film_shows_the_frame_that_it_has_at_that_time(served, page):
    visit(page, served, f"q=stripes&folder={served.folder / 'broadcast.mkv'}")
    with page.expect_request(re.compile("/stream.*accept=h264")):
        page.locator(".card .open").first.click()
    pixels = """(v) => {
        const pen = new OffscreenCanvas(96, 96).getContext("2d");
        pen.drawImage(v, -32, 0);
        return [...pen.getImageData(0, 0, 96, 96).data.filter((_, index) => index % 4 === 0)];
    }"""
    player_reaches(page, "v.readyState > 2")
    for frame in (175, 15):
        page.locator("#player").evaluate(f"v => {{ v.pause(); v.currentTime = {(frame + 0.5) / RATE} }}")
        player_reaches(page, "!v.seeking && v.readyState > 2")
        assert number(np.reshape(page.locator("#player").evaluate(pixels), (96, 96))) == frame


@pytest.mark.parametrize("width", [380, 760])
def test_a_narrow_page_shows_the_player_and_the_chosen_hit(served, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    visit(page, served, "q=a surgeon operates in a hospital")
    page.locator(".card .open").nth(4).click()
    for part in ("#player", "#verdict .weak", f"{CHOSEN} .badge.weak"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_search_does_not_wait_for_thumbnails(served, page, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(videos, "thumbnail", lambda *_: release.wait() and b"")
    try:
        with page.expect_request(re.compile("/frame")):
            visit(page, served, "q=a fish")
        search(page, "The invoice is overdue")
        expect(page.locator(".card").first).to_contain_text("invoice")
    finally:
        release.set()


def test_search_by_a_picture_or_a_frame_and_a_hit_whose_file_is_gone(served, page, red_ball):
    visit(page, served)
    drop = """(data) => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "example.mp4"));
        dispatchEvent(new DragEvent("drop", { dataTransfer, cancelable: true }));
    }"""
    page.evaluate(drop, base64.b64encode(ball("red")).decode())
    expect(page.locator(".card").first).to_contain_text("ball.mp4")
    page.reload()
    page.locator(".card .open").first.click()
    with page.expect_response(re.compile("/api/search.*like_video")):
        page.keyboard.press("m")
    expect(page.locator("#results")).to_have_attribute("aria-busy", "false")
    page.locator(".card .open").nth(1).click()
    player_reaches(page, "v.readyState > 2")
    red_ball.unlink()
    page.locator(".card .open", has_text="ball.mp4").first.click()
    expect(page.locator("#player-message")).to_contain_text("deleted")
    player_reaches(page, "v.readyState === 0")
    page.locator(".card .open", has_text="clip.mp4").first.click()
    player_reaches(page, "v.readyState > 2")
    expect(page.locator("#player-message")).to_be_hidden()


def test_from_an_empty_workspace_to_a_timeline_of_five_selects_across_a_restart(sample, tmp_path, page):
    folder = shutil.copytree(sample / "videos", tmp_path / "home/Footage", ignore=shutil.ignore_patterns("*[23].*"))
    url = f"http://127.0.0.1:{(port := free_port())}"
    line = [
        BIN / "mamba-vmr",
        "serve",
        "--workspace",
        tmp_path / "index",
        "--port",
        port,
        "--no-browser",
        "--set",
        CLIP,
    ]

    @contextlib.contextmanager
    def serving():
        environment = {"HOME": str(folder.parent), "MAMBA_VMR_TOKEN": ""}
        with contextlib.closing(Child(list(map(str, line)), tmp_path / "serve.log", environment)) as server:
            assert server.answers(url, 120), server.last_words()
            yield re.search(r"token=(\S+)", server.log.read_text())[1]
            assert "Traceback" not in server.log.read_text()

    with serving() as token:
        page.goto(url)
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Choose a folder").click()
        page.get_by_role("button", name="Footage").click()
        expect(page.locator("#path")).to_have_value(str(folder))
        page.keyboard.press("Enter")
        expect(page.locator("#folders")).to_contain_text("2 videos", timeout=240_000)
        page.keyboard.press("Escape")
        for query, count in (("a rocket", 3), ("a house", 2)):
            search(page, query)
            for tick in page.locator(".card input:not(:checked)").element_handles()[:count]:
                tick.check()
        page.locator("#selects .open").nth(1).click()
        start_s, end_s = moment(page)
        player_reaches(page, "v.readyState > 2")
        for _ in range(2):
            page.locator("#end_s").press("ArrowLeft")
        page.locator("#selects .open").nth(1).press("Alt+ArrowLeft")
    search(page, "a fish")
    expect(page.locator("#status")).to_contain_text("does not answer")
    expect(page.locator("#trouble")).to_be_visible()

    with serving():
        expect(page.locator(".card").first).to_be_visible()
        page.reload()
        expect(page.locator("#show-selects")).to_contain_text("5 selects")
        page.select_option("#format", "otio")
        with page.expect_download() as download:
            page.get_by_role("button", name="Timeline").click()
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
    clips = list(otio.adapters.read_from_file(str(file)).find_clips())
    assert len(clips) == 5
    assert {clip.media_reference.target_url for clip in clips} <= {video.as_uri() for video in folder.iterdir()}
    first = clips[0].source_range
    assert [first.start_time.value, first.end_time_exclusive().value] == [round(8 * start_s), round(8 * end_s) - 2]
