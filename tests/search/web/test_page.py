"""Finding and playing in the page. `test_selects.py` has the choosing."""

import base64
import contextlib
import dataclasses
import re
import shutil
import threading
from urllib.parse import parse_qs, urlparse

import numpy as np
import opentimelineio as otio
import pytest
from mamba_vmr.search import Activity, TimedEvent, TimedText
from mamba_vmr.search.web import videos
from mamba_vmr.tasks.engine.children import Child, free_port
from mamba_vmr.tasks.tracks.table import TRACKS
from playwright.sync_api import expect
from support.footage import ball
from support.pages import (
    CURRENT_CARD,
    downloaded_timeline,
    in_both_browsers,
    open_card,
    open_span,
    pause_at,
    player_reaches,
    reload,
    search,
    visit,
    wait_for_results,
)
from support.projects import BIN
from support.videos import RATE, ffmpeg, number


def answer_with(served, monkeypatch, **fields):
    """Every search finds one hit in the transcoded video, with these fields."""
    (hit,) = served.library.search("The invoice is overdue", 1)
    monkeypatch.setattr(served.library, "search", lambda *_, **__: [dataclasses.replace(hit, **fields)])


@in_both_browsers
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
    chosen, span = page.inner_text(CURRENT_CARD), open_span(page)
    page.reload()
    expect(page.locator(CURRENT_CARD)).to_have_text(chosen, use_inner_text=True)
    assert open_span(page) == span and page.input_value("[name=exclude]") == "*.avi"
    search(page, "a house")
    page.go_back()
    expect(page.locator(CURRENT_CARD)).to_have_text(chosen, use_inner_text=True)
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


@in_both_browsers
def test_a_transcoded_video_plays_stops_and_seeks_by_keyboard(served, page):
    streams = []
    page.on("request", lambda request: "/stream" in request.url and streams.append(request))
    visit(page, served, "q=The invoice is overdue")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    start_s, end_s = open_span(page)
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


@in_both_browsers
def test_a_remuxed_video_shows_the_frame_that_it_has_at_that_time(served, page):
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
        pause_at(page, (frame + 0.5) / RATE)
        player_reaches(page, "!v.seeking && v.readyState > 2")
        assert number(np.reshape(page.locator("#player").evaluate(pixels), (96, 96))) == frame


@in_both_browsers
def test_a_seek_to_just_before_what_has_been_streamed_stays_there(served, page, monkeypatch):
    answer_with(served, monkeypatch, start_s=30, end_s=33, at_s=31)
    visit(page, served, "q=anything")
    open_card(page)
    for _ in range(2):
        wanted_s = page.locator("#player").evaluate("v => v.buffered.start(0)") - 0.6
        pause_at(page, wanted_s)
        assert player_reaches(page, "!v.seeking && v.readyState > 2") == pytest.approx(wanted_s, abs=0.001)


@in_both_browsers
def test_a_stream_whose_picture_starts_late_plays_from_its_start(served, page):
    late, source = served.folder / "late.mkv", served.folder / "broadcast.mkv"
    ffmpeg("-itsoffset", 0.6, "-i", source, "-i", source, "-map", "0:v", "-map", "1:a", "-c", "copy", late)
    try:
        served.library.add()
        visit(page, served, f"q=stripes&folder={late}")
        open_card(page)
        for seconds in (15, 0, 0):
            pause_at(page, seconds)
            page.click("#play")
            player_reaches(page, f"!v.seeking && v.currentTime > {seconds + 1} && v.currentTime < {seconds + 3}")
    finally:
        late.unlink()
        served.library.add()


@pytest.mark.parametrize("width", [380, 760])
def test_a_narrow_page_shows_the_player_and_the_chosen_hit(served, page, width):
    page.set_viewport_size({"width": width, "height": 740})
    visit(page, served, "q=a surgeon operates in a hospital")
    page.locator(".card .open").nth(4).click()
    for part in ("#player", "#verdict .weak", f"{CURRENT_CARD} .badge.weak"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    assert page.evaluate("document.documentElement.scrollWidth") == width


@pytest.mark.parametrize(("width", "height"), [(375, 667), (640, 400)])
def test_the_filters_and_the_tray_do_not_hide_the_player_on_a_small_screen(served, page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    visit(page, served, "q=a rocket")
    open_card(page)
    for button in ("#select", "#show-selects", "#show-filters"):
        page.click(button)
    page.evaluate("scrollTo(0, 0)")
    expect(page.locator("#screen")).to_be_in_viewport(ratio=0.99)
    assert page.locator("#player").bounding_box()["height"] > 120
    page.click("#play")  # It fails if anything covers the button.
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_a_fourth_track_shows_in_the_filters_the_cards_and_the_player(served, page, monkeypatch):
    status = served.library.status()
    monkeypatch.setattr(served.library, "status", lambda: status)
    answer_with(served, monkeypatch, lines={"music": [TimedText("a waltz", 9, 11)]}, matched=["music"], weak=False)
    monkeypatch.setitem(
        TRACKS, "music", dataclasses.replace(TRACKS["text"], name="music", title="Music", verb="Played")
    )
    visit(page, served, "q=a waltz")
    expect(page.locator(".card")).to_contain_text(re.compile("Played.*a waltz"))
    page.locator(".card .open").click()
    expect(page.locator("#details li").last).to_have_text(re.compile("0:09.0–0:11.0.*a waltz.*Played"))
    page.click("#show-filters")
    with page.expect_request(re.compile("/api/search.*in=picture%2Cspeech%2Ctext&")):
        page.get_by_label("Music").uncheck()


def test_each_event_has_its_span_and_its_track_and_plays_alone(served, page, monkeypatch):
    events = [TimedEvent("a rocket", 7, 9, True, 8), TimedEvent("someone complains", 9, 10, True, 9.5)]
    lines = {"speech": [TimedText("Overdue!", 9, 10)]}
    fields = {"start_s": 7, "end_s": 12, "events": events, "lines": lines, "matched": ["picture", "speech"]}
    answer_with(served, monkeypatch, **fields, missing=["white"])
    visit(page, served, "q=a white rocket, then someone complains")
    expect(page.locator(".card")).to_contain_text("Not found: white")
    open_card(page)
    rows = page.locator("#details button")
    expect(rows).to_have_text([re.compile(p) for p in ("0:07.0–0:09.0.*Seen", "0:09.0–0:10.0.*Said", "Overdue")])
    first, second = (bar.bounding_box() for bar in page.locator("#events span").all())
    assert first["x"] == pytest.approx(page.locator("#moment").bounding_box()["x"], abs=2)
    assert first["width"] == pytest.approx(2 * second["width"], abs=4) and second["x"] > first["x"] + first["width"]
    rows.nth(1).click()
    assert 9 <= page.locator("#player").evaluate("v => v.currentTime") < 10
    assert 9.8 < player_reaches(page, "v.paused && !v.seeking") < 10


def test_the_players_buttons_are_a_few_tabs_away_and_space_presses_them(served, page):
    visit(page, served, "q=a rocket")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    stops = []
    for _ in range(8):
        page.keyboard.press("Tab")
        stops.append(page.evaluate("document.activeElement.id"))
    assert "play" in stops
    page.locator("#select").press("Space")
    expect(page.locator("#select")).to_have_attribute("aria-pressed", "true")
    page.click("#mute")
    page.keyboard.press("Space")  # After a click it plays or pauses.
    expect(page.locator("#mute")).to_have_attribute("aria-pressed", "true")


def test_a_search_from_full_screen_leaves_it(served, page):
    visit(page, served, "q=a rocket")
    open_card(page)
    page.click("#full")
    player_reaches(page, "document.fullscreenElement")
    page.keyboard.press("m")
    player_reaches(page, "!document.fullscreenElement")
    wait_for_results(page)
    open_card(page)


def test_a_folder_is_chosen_by_the_name_that_the_cards_show(served, page):
    visit(page, served, "q=a rocket")
    page.click("#show-filters")
    page.fill("[name=folder]", "card")
    page.keyboard.press("Enter")
    expect(page.locator("#advice button")).to_have_text([re.compile("monday/card$"), re.compile("tuesday/card$")])
    page.locator("#advice button").last.click()
    expect(page.locator(".card").first).to_be_visible()
    assert set(page.locator(".card .open .line[title]:has(b)").evaluate_all("all => all.map(e => e.title)")) == {
        str(served.folder / "tuesday/card/clip.mp4")
    }
    page.fill("[name=folder]", "monday/card")
    page.keyboard.press("Enter")
    expect(page.locator("[name=folder]")).to_have_value(str(served.folder / "monday/card"))


def test_a_retyped_month_gives_the_typed_date_and_an_empty_result_names_its_filter(served, page):
    visit(page, served, "q=a rocket&before=2001-03-15&exclude=*.avi")
    expect(page.locator("#status")).to_have_text("Nothing was found with “Before: 2001-03-15”.")
    page.click("#show-filters")
    page.focus("[name=before]")
    page.keyboard.type("11")
    expect(page.locator("#status")).to_have_text("Nothing was found with “Before: 2001-11-15”.")
    page.get_by_role("button", name="Search without").click()
    expect(page.locator(".card").first).to_be_visible()
    assert page.input_value("[name=before]") == "" and "exclude" in page.url


def test_the_progress_and_the_transcript_follow_the_indexer(served, page, monkeypatch):
    visit(page, served, "q=The invoice is overdue")
    open_card(page)
    expect(page.locator("#transcript li")).to_have_count(2)
    working = Activity(served.folder / "interview.mov", "speech", 0.43)
    status = dataclasses.replace(
        served.library.status(), working=working, pending={"picture": 0, "speech": 2, "text": 9}
    )
    monkeypatch.setattr(served.library, "transcript", lambda _: [TimedText("Newly heard", 1, 2)])
    monkeypatch.setattr(served.library, "status", lambda: status)
    expect(page.locator("#indexing")).to_have_text("Indexing speech · interview.mov, 43% · 2 videos to go")
    expect(page.locator("#transcript li")).to_have_text([re.compile("Newly heard")])


def test_an_address_opens_its_moment_without_a_hit_and_says_if_the_video_is_gone(served, page):
    visit(page, served, f"hit={served.ids['broadcast.mkv']}@3-7&trim=4-6")
    expect(page.locator("#title")).to_have_text("broadcast.mkv")
    assert open_span(page) == [4, 6]
    visit(page, served, "q=a rocket&hit=0123abcd@3-7")
    expect(page.locator("#toast")).to_contain_text(re.compile("address cannot be opened.*deleted"))


def test_a_recording_with_only_sound_is_found_played_and_exported(served, page, tmp_path):
    ffmpeg("-f", "lavfi", "-i", "sine=d=12", recording := tmp_path / "interview.wav")
    (tmp_path / "interview.srt").write_text("1\n00:00:04,000 --> 00:00:06,000\nThe harbour froze last winter.\n")
    served.library.add(tmp_path)
    try:
        visit(page, served, "q=The harbour froze")
        expect(page.locator(".card").first).to_contain_text(re.compile(r"interview\.wav.*Said"))
        open_card(page)
        start_s, end_s = open_span(page)
        assert player_reaches(page, f"v.paused && v.currentTime > {start_s + 1}") == pytest.approx(end_s, abs=0.1)
        with page.expect_download() as download:
            page.click("#clip")
        assert download.value.suggested_filename.endswith(".m4a")
        page.click("#select")
        assert downloaded_timeline(page) == [(recording, pytest.approx(4, abs=0.5), pytest.approx(6, abs=0.5))]
    finally:
        served.library.forget(tmp_path)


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
    reload(page)
    expect(page.locator(".card .when").first).to_have_text(re.compile(r"0:0\d\.\d · \d\.\d s"))
    expect(page.locator(".card .tile img").first).to_have_js_property("naturalHeight", 64)
    page.locator(".card").first.hover()
    with page.expect_response(re.compile("/api/search.*like_video")):
        page.locator(".card .similar").first.click()
    wait_for_results(page)
    page.locator(".card input").first.check()
    expect(page.locator("#selects img")).to_have_js_property("naturalHeight", 64)
    page.locator(".card .open").nth(1).click()
    player_reaches(page, "v.readyState > 2")
    red_ball.unlink()
    page.locator(".card .open", has_text="ball.mp4").first.click()
    expect(page.locator("#player-message")).to_contain_text("deleted")
    player_reaches(page, "v.readyState === 0")
    page.locator(".card .open", has_text="clip.mp4").first.click()
    player_reaches(page, "v.readyState > 2")
    expect(page.locator("#player-message")).to_be_hidden()


def test_marking_hits_ranks_the_rest_again_and_the_address_keeps_the_marks(served, page):
    def shown():
        wait_for_results(page)
        return page.locator(".card .line:has(time)").all_text_contents()

    def as_shown(hits):
        return [f"{hit.video.name}at 0:{hit.at_s:04.1f}" for hit in hits]

    visit(page, served, "q=a fish&in=picture")
    hits = served.library.search("a fish", 24, in_="picture")
    assert shown() == as_shown(hits)
    page.locator(".card").first.hover()
    page.locator(".card .wrong").first.click()
    expect(page.locator("#marked")).to_contain_text("0 right, 1 wrong")
    without = served.library.search("a fish", 24, unlike=hits[0], in_="picture")
    assert shown() == as_shown(without) != as_shown(hits)
    page.locator(".card .open").nth(1).focus()
    page.keyboard.press("y")
    expect(page.locator("#marked")).to_contain_text("1 right, 1 wrong")
    reload(page)
    assert shown() == as_shown(served.library.search("a fish", 24, without[1], unlike=hits[0], in_="picture"))
    expect(page.locator('.card .right[aria-pressed="true"]')).to_have_count(1)
    page.go_back()
    expect(page.locator("#marked")).to_contain_text("0 right, 1 wrong")
    search(page, "a house")
    expect(page.locator("#marked")).to_be_hidden()


def test_a_long_hit_opens_shortly_before_its_best_instant(served, page, monkeypatch):
    answer_with(served, monkeypatch, start_s=0.0, end_s=9.0, at_s=7.0, matched=["picture"], lines={})
    visit(page, served, "q=anything")
    page.locator("video").evaluate("v => { v.onplaying = () => window.firstTime ??= v.currentTime }")
    page.locator(".card .open").click()
    player_reaches(page, "v.currentTime > 3.5")
    assert page.evaluate("window.firstTime") == pytest.approx(3, abs=0.3)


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
        "--workers",
        1,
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
        start_s, end_s = open_span(page)
        player_reaches(page, "v.readyState > 2")
        for _ in range(2):
            page.locator("#end_s").press("ArrowLeft")
    # An edit that is made while the server is down is stored once it is back.
    page.locator("#selects .open").nth(1).press("Alt+ArrowLeft")
    expect(page.locator("#selects-error")).to_contain_text("Not saved yet")
    search(page, "a fish")
    expect(page.locator("#status")).to_contain_text("does not answer")
    expect(page.locator("#trouble")).to_be_visible()

    with serving():
        expect(page.locator(".card").first).to_be_visible()
        expect(page.locator("#selects-error")).to_be_hidden()
        page.reload()
        expect(page.locator("#show-selects")).to_contain_text("5 selects")
        page.select_option("#format", "otio")
        with page.expect_download() as download:
            page.get_by_role("button", name="Timeline").click()
        download.value.save_as(file := tmp_path / download.value.suggested_filename)
    clips = list(otio.adapters.read_from_file(str(file)).find_clips())
    assert len(clips) == 5
    assert {clip.media_reference.target_url for clip in clips} <= set(map(str, folder.iterdir()))
    first = clips[0].source_range
    assert [first.start_time.value, first.end_time_exclusive().value] == [round(8 * start_s), round(8 * end_s) - 2]
