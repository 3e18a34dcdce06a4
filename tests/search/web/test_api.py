import gc
import io
import itertools
import json
import re
import sqlite3
import stat
import tempfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import av
import httpx
import psutil
import pytest
from mamba_vmr.base import limits
from mamba_vmr.media import clips
from mamba_vmr.media.stream import Stream
from mamba_vmr.search import StorageError
from mamba_vmr.search.web import videos
from mamba_vmr.search.web.access import opening_page, token_of
from mamba_vmr.storage.workspace import Workspace
from PIL import Image
from support.footage import ball
from support.projects import wait_for


def seconds(mp4):
    with av.open(io.BytesIO(mp4)) as container:
        return container.duration / av.time_base


def test_every_described_route_needs_the_token(served):
    with httpx.Client(base_url=served.url, trust_env=False) as stranger:
        described = stranger.get("/openapi.json").json()
        routes = [(method, path) for path, methods in described["paths"].items() for method in methods]
        assert {"/api/search", "/api/status", "/api/timeline", "/api/clips"} < {path for _, path in routes}
        for (method, path), token in itertools.product(routes, ["", "Bearer wrong", f"Basic {served.token}"]):
            assert described["paths"][path][method]["security"]
            path = path.format(video_id=served.ids["converted"])
            assert stranger.request(method, path, headers={"Authorization": token}).status_code == 401
        assert stranger.get("/api/status", params={"token": served.token}).status_code == 401
    assert set(served.api.get("search?q=fish").json()[0]) == set(
        described["components"]["schemas"]["Hit"]["properties"]
    )


def test_the_address_gives_a_cookie_that_other_sites_and_ports_cannot_use(served):
    with httpx.Client(base_url=served.url, trust_env=False) as browser:
        assert not browser.get("/?token=wrong").cookies
        welcome = browser.get(f"/?q=fish&token={served.token}")
        assert welcome.headers["location"] == "/?q=fish" and "HttpOnly" in welcome.headers["set-cookie"]
        assert served.token not in welcome.headers["set-cookie"]
        assert browser.get("/api/status").status_code == 200
        for header, value, status in [
            ("Sec-Fetch-Site", "same-site", 403),
            ("Origin", "http://127.0.0.1:1", 403),
            ("Host", "127.0.0.1:1", 401),
            ("Host", "site.invalid", 400),
        ]:
            assert browser.get("/api/status", headers={header: value}).status_code == status
        for path in ("/static/%2e%2e/server.py", "/api/videos/broken.mp4/file", f"/api/videos/{served.folder}/file"):
            assert browser.get(path).status_code == 404


def test_the_token_lasts_and_only_its_user_can_read_it(tmp_path, monkeypatch):
    monkeypatch.delenv("MAMBA_VMR_TOKEN", raising=False)
    token = token_of(workspace := Workspace(tmp_path / "a"))
    assert len(token) >= 32 and token == token_of(Workspace(tmp_path / "a")) != token_of(Workspace(tmp_path / "b"))
    opening_page(workspace, f"http://127.0.0.1:1/?token={token}", 1)
    holders = [file for file in tmp_path.rglob("*") if file.is_file() and token in file.read_text()]
    assert [stat.S_IMODE(file.stat().st_mode) for file in holders] == [0o600, 0o600]
    (tmp_path / "file").touch()
    assert len(token_of(Workspace(tmp_path / "file/cannot be made"))) >= 32
    monkeypatch.setenv("MAMBA_VMR_TOKEN", "mine")
    assert token_of(workspace) == "mine"


def test_a_search_answers_as_the_library_does(served):
    asked = {"q": "a fish", "top": 3, "in": "picture,text", "folder": served.folder, "exclude": ["*.avi", "monday"]}
    hits = served.api.get("search", params=asked | {"after": "2001"}).json()
    own = served.library.search("a fish", 3, in_="picture,text", exclude=["*.avi", "monday"])
    assert [(h["video"], h["start_s"], h["score"]) for h in hits] == [(str(h.video), h.start_s, h.score) for h in own]
    assert len(hits) == 3 and served.api.get("search?q=fish&before=2001").json() == []


def test_a_frame_or_an_uploaded_picture_finds_its_own_moment(served, red_ball):
    (hit,) = served.api.post("search?top=1", content=ball("red")).json()
    frame = served.api.get(f"videos/{hit['video_id']}/frame?at=1&size=32").content
    assert Image.open(io.BytesIO(frame)).getpixel((16, 16)) == pytest.approx((220, 0, 0), abs=40)
    for answer in served.api.post("search", content=frame), served.api.get(f"search?like_video={hit['video_id']}"):
        assert answer.json()[0]["video"] == hit["video"] == str(red_ball)


def test_marks_rank_as_they_do_in_python(served):
    first, second, third = served.library.search("a fish", 3, in_="picture")
    like, unlike = [f"{hit.video_id}@{hit.at_s}" for hit in (second, third)], f"{first.video_id}@{first.at_s}"
    hits = served.api.get("search", params={"q": "a fish", "like": like, "unlike": unlike}).json()
    own = served.library.search("a fish", like=[second, third], unlike=first)
    assert [(h["video"], h["start_s"], h["score"]) for h in hits] == [(str(h.video), h.start_s, h.score) for h in own]
    assert served.api.get("search?q=a&like=unknown@1").status_code == 404


CUT = {"video_id": "ID", "start_s": 1, "end_s": 2}


@pytest.mark.parametrize(
    ("path", "body", "error"),
    [
        *[(f"search?q=a&top={value}", None, "top: ") for value in (0, 1001, "x")],
        *[(f"search?q=a&{name}=%00x", None, f"{name}: ") for name in ("in", "after", "before", "all", "tpo")],
        ("search?q=a&folder=%00x", None, r"folder\.0: "),
        ("search?q=+", None, "q: "),
        ("search?q=a&unlike=x@nan", None, r"unlike\.0: "),
        (f"search?q={'x' * 3000}", None, "q: .*2000"),
        ("search", "no picture", "[^/]*the example[^/]*$"),
        *[(f"videos/ID/frame?at={value}", None, "at: ") for value in ("nan", "-1", "1e30", "")],
        ("videos/ID/frame?at=1&size=99999", None, "size: "),
        ("videos/ID/stream?accept=flash", None, "accept: .*`flash`"),
        ("videos/ID/clip?start=3&end=2", None, "end: "),
        ("videos/ID/clip?start=3000&end=3001", None, "`start_s` is past the end"),
        ("timeline", {"cuts": [CUT]}, "format: "),
        ("timeline", {"cuts": [CUT], "format": "doc"}, "format: "),
        ("timeline", {"cuts": [CUT], "format": "xml", "program": "final-cut"}, "program: "),
        ("timeline", {"cuts": [CUT] * 1000, "format": "edl"}, "cuts: "),
        ("timeline", {"cuts": [CUT], "format": "edl", "handles": -1}, "handles: "),
        ("clips", {"cuts": [CUT | {"end_s": 0}]}, r"cuts\.0: `end_s` must be after"),
        ("clips", {"cuts": [CUT | {"end_s": 60}] * 31}, "from start to end, 1829 s .* limit of 1800"),
        ("folders", {"path": "/no/such/folder"}, "/no/such/folder: no such"),
        ("folders", {"path": "~no-such-user"}, ".*~no-such-user: no such"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_error_begins_with_the_parameter_that_is_wrong(served, path, body, error):
    path, content = (text.replace("ID", served.ids["converted"]) for text in (path, json.dumps(body)))
    posted = {"content": content, "headers": {"Content-Type": "application/json"}}
    answer = served.api.post(path, **posted) if body else served.api.get(path)
    assert answer.status_code == 400
    assert re.match(error, answer.json()["error"])


@pytest.mark.parametrize(
    ("method", "path", "failing", "body"),
    [
        ("GET", "search?q=a", "search", None),
        ("GET", "status", "status", None),
        ("POST", "folders", "remember", {"path": "/"}),
        ("GET", "videos/ID/frame?at=1", "video", None),
        ("POST", "timeline", "cut", {"cuts": [CUT], "format": "edl"}),
    ],
)
@pytest.mark.parametrize("kind", [OSError, StorageError, sqlite3.DatabaseError])
def test_a_failure_of_the_disk_or_the_catalog_is_json_with_its_cause(
    served, monkeypatch, kind, method, path, failing, body
):
    def fail(*_, **__):
        raise kind("the disk is failing")

    monkeypatch.setattr(served.library, failing, fail)
    # The server closes a connection after an error that it did not expect.
    answer = served.api.request(method, path, json=body, headers={"Connection": "close"})
    assert answer.status_code == 500
    assert answer.json()["error"].endswith("the disk is failing")


def test_a_full_temporary_folder_or_a_file_that_cannot_be_opened_is_json_with_its_cause(served, monkeypatch):
    video = served.ids["converted"]
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "tempdir", str(served.folder / "missing"))
        answer = served.api.get(f"videos/{video}/clip?start=0&end=1")
    assert answer.status_code == 500 and "No such file or directory" in answer.json()["error"]
    monkeypatch.setattr(served.library, "video", lambda _: served.folder)
    answer = served.api.get(f"videos/{video}/file")
    assert answer.status_code == 500 and "Is a directory" in answer.json()["error"]


def test_a_cut_that_cannot_be_used_is_named_and_the_others_are_sent(served):
    good = CUT | {"video_id": served.ids["broadcast.mkv"]}
    cuts = [CUT, good, good | {"start_s": 900, "end_s": 901}]
    timeline = served.api.post("timeline", json={"cuts": cuts, "program": "premiere", "name": "Day 1/2"})
    assert timeline.text.count("<pathurl>") == 1 and timeline.headers["content-disposition"].endswith("Day%201_2.xml")
    archive = served.api.post("clips", json={"cuts": cuts})
    assert zipfile.ZipFile(io.BytesIO(archive.content)).namelist() == ["02-broadcast-1.0s-2.0s.mp4"]
    for answer in timeline, archive:
        gone, too_late = json.loads(answer.headers["x-left-out"])
        assert (gone["number"], too_late["number"]) == (1, 3)
        assert "deleted" in gone["reason"] and "past the end of broadcast.mkv" in too_late["reason"]
    assert served.api.post("timeline", json={"cuts": [CUT], "format": "edl"}).status_code == 404


def test_the_librarys_folders_are_found_by_the_name_that_a_card_shows(served):
    def folders(name):
        paths = served.api.get("folders/indexed", params={"name": name}).json()
        return [Path(path).relative_to(served.folder).as_posix() for path in paths]

    assert folders("Monday") == ["monday"]
    assert folders("card") == ["monday/card", "tuesday/card"]
    assert folders("tuesd") == ["tuesday", "tuesday/card"]
    assert folders("") == [".", "monday", "monday/card", "tuesday", "tuesday/card"]


def test_a_body_over_its_limit_is_refused(served, monkeypatch):
    monkeypatch.setattr(limits, "UPLOAD_BYTES", 100)
    assert served.api.post("search", content=b"x" * 101).status_code == 413
    assert served.api.post("search", content=iter([b"x"])).status_code == 411


def test_clips_and_ranges_of_a_file(served):
    video = served.ids["broadcast.mkv"]
    assert seconds(served.api.get(f"videos/{video}/clip?start=2&end=4.5").content) == pytest.approx(2.5, abs=0.15)
    cuts = [{"video_id": own, "start_s": start, "end_s": start + 1} for own, start in ((video, 0), (video, 5))]
    with zipfile.ZipFile(io.BytesIO(served.api.post("clips", json={"cuts": cuts, "handles": 1}).content)) as archive:
        assert archive.namelist() == ["01-broadcast-0.0s-2.0s.mp4", "02-broadcast-4.0s-7.0s.mp4"]
        assert [seconds(archive.read(name)) for name in archive.namelist()] == pytest.approx([2, 3], abs=0.15)
    part = served.api.get(f"videos/{video}/file", headers={"Range": "bytes=10-19"})
    assert part.content == (served.folder / "broadcast.mkv").read_bytes()[10:20]


def test_a_replaced_video_is_neither_found_nor_played(served, red_ball):
    (hit,) = served.api.get("search?q=a+red+ball&top=1").json()
    assert hit["video"] == str(red_ball)
    red_ball.write_bytes(ball("blue", 5))
    for part in ("", "/file", "/frame?at=1", "/stream", "/clip?start=0&end=1", "/transcript"):
        answer = served.api.get(f"videos/{hit['video_id']}{part}")
        assert answer.status_code == 404 and "replaced" in answer.json()["error"]
    assert hit["video_id"] not in served.api.get("search?q=a+red+ball&top=99").text


def test_abandoned_streams_and_clips_stop(served, monkeypatch):
    ended, write_clip = [], clips.write_clip

    def endless(*_):
        try:
            yield from itertools.repeat(b"x" * 2**16)
        finally:
            ended.append("stream")

    def cut_again_and_again(*arguments, **options):
        try:
            while True:
                write_clip(*arguments, **options)
        finally:
            ended.append("clip")

    monkeypatch.setattr(Stream, "chunks", endless)
    monkeypatch.setattr(clips, "write_clip", cut_again_and_again)
    video, threads = served.ids["converted"], threading.active_count()
    for _ in range(limits.STREAMS + 8):
        with served.api.stream("GET", f"videos/{video}/stream") as answer:
            assert next(answer.iter_raw())
    with pytest.raises(httpx.ReadTimeout):
        served.api.get(f"videos/{video}/clip?start=0&end=1", timeout=httpx.Timeout(60, read=3))
    wait_for(lambda: len(ended) == limits.STREAMS + 9 and threading.active_count() <= threads + 6)


def test_playback_leaves_no_threads_behind(served):
    def play(times):
        for _ in range(times):
            assert served.api.get(f"videos/{served.ids['broadcast.mkv']}/stream?start=15").content

    play(1)
    threads = psutil.Process().num_threads()
    gc.disable()  # The command lets it run very seldom.
    try:
        play(8)
        wait_for(lambda: psutil.Process().num_threads() <= threads + 4, 30)
    finally:
        gc.enable()


def test_a_search_does_not_queue_behind_frames_and_too_many_of_them_are_refused(served, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(videos, "thumbnail", lambda *_: release.wait() and b"")
    with ThreadPoolExecutor(limits.WAITING_REQUESTS + 1) as clients:
        path = f"videos/{served.ids['converted']}/frame?at=1"
        frames = [clients.submit(served.api.get, path) for _ in range(limits.WAITING_REQUESTS + 1)]
        try:
            wait_for(lambda: any(frame.done() for frame in frames))
            assert served.api.get("search?q=fish").json()
        finally:
            release.set()
    assert sorted(frame.result().status_code for frame in frames) == [200] * limits.WAITING_REQUESTS + [429]
