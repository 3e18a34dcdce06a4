import contextlib
import re
import urllib.error
import urllib.request

import pytest
from mamba_vmr.tasks.engine.children import Child, free_port
from playwright.sync_api import expect
from support.projects import BIN
from support.videos import ffmpeg

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def served(built, videos, tmp_path):
    ffmpeg("-i", videos / "cartoon-01.mp4", "-c:v", "mpeg4", videos / f"{MARKUP}.avi")
    (videos / "cartoon-01.mp4").unlink()
    (videos / f"{MARKUP}.srt").write_text("1\n00:00:09,000 --> 00:00:12,000\nThe invoice is overdue &lt;script&gt;\n")
    url = f"http://127.0.0.1:{(port := free_port())}"
    line = [BIN / "mamba-vmr", "serve", videos, "--workspace", built.location, "--port", port, "--no-browser"]
    with contextlib.closing(Child(list(map(str, line)), tmp_path / "serve.log")) as server:
        assert server.answers(url, 120), server.last_words()
        yield url, server


def test_the_page_searches_plays_and_shows_its_states_by_keyboard(served, page):
    url, server = served
    requests, problems = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.goto(url)
    status, player = page.locator("#status"), page.locator("#player")
    expect(status).to_contain_text("your 2 videos")

    def search(query):
        page.keyboard.press("ControlOrMeta+a")
        page.keyboard.type(query)
        page.keyboard.press("Enter")

    search("an overdue invoice")
    expect(page.locator("#hits b").first).to_have_text(f"{MARKUP}.avi")
    expect(page.locator("#details")).to_contain_text("overdue <script>")
    expect(player).to_have_js_property("videoWidth", 384)  # An AVI plays only as a converted preview.
    expect(page.locator("#timeline")).to_have_attribute("aria-valuenow", "9")
    expect(page.locator("#hits img").first).to_have_js_property("naturalHeight", 180)

    place = page.locator("#hits b").all_inner_texts().index("cartoon-00.mp4")
    for key in ["ArrowDown"] * (place + 1) + ["Enter"]:
        page.keyboard.press(key)
    expect(player).to_have_attribute("src", re.compile("^/video/"))
    expect(player).to_have_js_property("paused", False)
    start_s = float(re.search(r"0:([\d.]+)–", page.inner_text("#title"))[1])
    assert start_s - 0.1 <= player.evaluate("video => video.currentTime") < start_s + 5

    page.keyboard.press("/")
    search("a surgeon operates in a hospital")
    expect(status).to_contain_text("Nothing matches well")
    page.fill("#query", "x" * 3000)
    page.keyboard.press("Enter")
    expect(status).to_contain_text("the limit is 2000")
    server.close()
    search("a fish")
    expect(status).to_contain_text("does not answer")
    assert problems == [] and all(request.startswith((url, "blob:", "data:")) for request in requests)


def test_the_server_refuses_other_hosts_other_sites_and_other_files(served, videos):
    def status(path, **headers):
        try:
            return urllib.request.urlopen(urllib.request.Request(served[0] + path, headers=headers)).status
        except urllib.error.HTTPError as error:
            return error.code

    assert status("/api/search?q=fish") == 200 and status("/api/search?q=+") == 400
    assert (
        status("/", Host="site.invalid") == 400
        and status("/api/search?q=fish", **{"Sec-Fetch-Site": "cross-site"}) == 403
    )
    assert {status(path) for path in ("/video/cartoon-00.mp4", f"/video/{videos}/cartoon-00.mp4", "/server.py")} == {
        404
    }
