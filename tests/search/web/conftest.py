import re
import shutil
import threading
from types import SimpleNamespace

import httpx
import pytest
from mamba_vmr.search.web.server import listen, make_server
from support.footage import ball, default_library
from support.servers import program
from support.videos import encode, ffmpeg

MARKUP = "<img src=x onerror=alert(1)>"
TONE = ["-f", "lavfi", "-i", "sine", "-shortest"]
QUIET_CHROMIUM = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
QUIET_FIREFOX = {"network.dns.disabled": True, "network.connectivity-service.enabled": False}


@pytest.fixture(scope="session")
def served(sample, tmp_path_factory):
    """A server in this process, with the default settings.

    It has two files of one name, one that is transcoded, one that is remuxed, and a broken one.
    """
    folder, cartoons = tmp_path_factory.mktemp("footage"), sorted(sample.glob("videos/*.mp4"))
    for day, cartoon in zip(("monday", "tuesday"), cartoons, strict=False):
        (folder / day / "card").mkdir(parents=True)
        shutil.copy(cartoon, folder / day / "card/clip.mp4")
    ffmpeg("-stream_loop", 2, "-i", cartoons[2], *TONE, "-c:v", "mpeg4", "-q:v", 4, folder / f"{MARKUP}.avi")
    cues = "1\n00:00:09,000 --> 00:00:12,000\nThe invoice is overdue &lt;script&gt;\n\n"
    (folder / f"{MARKUP}.srt").write_text(cues + "2\n00:00:40,000 --> 00:00:42,000\nPass the marmalade.\n")
    numbered = encode(tmp_path_factory.mktemp("numbered") / "numbered.mp4", "-g", 20, frames=200)
    ffmpeg("-i", numbered, *TONE, "-c:v", "copy", "-c:a", "ac3", folder / "broadcast.mkv")
    (folder / "broken.mp4").write_text("not a video")
    library = default_library(tmp_path_factory.mktemp("index"))
    library.add(folder)
    server = make_server(library, token := "a-token")
    with listen(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{url}/api", headers=headers, timeout=120, trust_env=False) as api:
            hits = api.get("search?q=a&top=999").json()
            ids = {hit["video"].removeprefix(f"{folder}/"): hit["video_id"] for hit in hits}
            ids["converted"] = ids[f"{MARKUP}.avi"]
            yield SimpleNamespace(url=url, token=token, api=api, folder=folder, library=library, ids=ids, markup=MARKUP)
        server.should_exit = True
        thread.join()


@pytest.fixture(autouse=True)
def no_selects_are_left(request):
    yield
    if "served" in request.fixturenames:
        shutil.rmtree(request.node.funcargs["served"].library.home / "selects", ignore_errors=True)


@pytest.fixture
def red_ball(served):
    """A video that a test may overwrite or delete."""
    (video := served.folder / "ball.mp4").write_bytes(ball("red", 4))
    served.library.add()
    yield video
    video.unlink(missing_ok=True)
    served.library.add()


@pytest.fixture(scope="module")
def browsers():
    """A function from a browser's name to that browser. Playwright's event loop must end before other tests run."""
    from playwright.sync_api import sync_playwright

    started = {}

    def browser(name):
        if name == "chromium" and name not in started:
            started[name] = playwright.chromium.launch(executable_path=program("chromium"), args=QUIET_CHROMIUM)
        if name == "firefox" and name not in started:
            options = {"executable_path": program("firefox-esr"), "firefox_user_prefs": QUIET_FIREFOX}
            started[name] = playwright.firefox.launch(channel="moz-firefox", **options)
        return started[name]

    with sync_playwright() as playwright:
        yield browser
        for running in started.values():
            running.close()


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
def new_browser(browsers, browser_name):
    """A function that gives a browser with nothing stored. Its pages must raise no error, and load nothing outside."""
    contexts, problems = [], []

    def watch(page):
        page.on("request", lambda r: re.match(r"(blob:)?http://127\.0\.0\.1:", r.url) or problems.append(r.url))
        page.on("console", lambda message: "Content Security Policy" in message.text and problems.append(message.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("dialog", lambda dialog: dialog.accept() if dialog.type == "beforeunload" else problems.append(dialog))

    def new_browser():
        contexts.append(context := browsers(browser_name).new_context())
        context.set_default_timeout(60_000)
        context.on("page", watch)
        return context

    yield new_browser
    for context in contexts:
        context.close()
    assert problems == []


@pytest.fixture
def page(new_browser):
    return new_browser().new_page()
