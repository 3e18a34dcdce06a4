"""Libraries that earlier releases made open whole."""

import contextlib
import json
import resource
import shutil
import sqlite3
from pathlib import Path

import pytest
from mamba_vmr.storage.keys import digest
from mamba_vmr.tasks.tracks.read_subtitles import ReadSubtitles
from mamba_vmr.tasks.tracks.transcribe import Transcribe
from support.footage import gc, small_library, watch_decoding

FIXTURES = Path(__file__).parents[1] / "fixtures"
WHISPER = "encoder.speech_model=openai/whisper-tiny"


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("library-format-*")), ids=lambda file: file.name)
def test_a_library_of_every_format_opens_with_nothing_decoded_or_heard_again(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path, filter="data")
    place, decoded = tmp_path / "workspace", watch_decoding(monkeypatch)
    monkeypatch.setattr(Transcribe, "compute", lambda *_: pytest.fail("heard again"))
    gc(place)
    (library := small_library(place, WHISPER)).add(tmp_path / "videos")
    gc(place)  # That search did not ask for transcripts.
    library = small_library(place, WHISPER, transcribe=True)
    assert library.add(tmp_path / "videos") == [] and decoded == []
    assert "window" in library.search("open the window")[0].subtitles[0].text
    assert json.loads((place / "workspace.json").read_text()) == {"format": 3}


@pytest.mark.parametrize("is_writable", [True, False])
def test_a_library_of_format_2_is_searched_while_its_drive_is_away(tmp_path, is_writable):
    """Nothing can be learnt from the files here, so all comes from the old catalog."""
    shutil.unpack_archive(FIXTURES / "library-format-2.tar.gz", tmp_path, filter="data")
    place, limits = tmp_path / "workspace", resource.getrlimit(resource.RLIMIT_FSIZE)
    small_library(tmp_path / "other").warm()
    resource.setrlimit(resource.RLIMIT_FSIZE, limits if is_writable else (0, limits[1]))
    try:
        library = small_library(place, WHISPER)
        status, hit = library.status(), library.search("open the window")[0]
        subtitles = library.transcript("/footage/videos/cartoon-00.mp4")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (status.folders[0].path, status.videos, status.offline) == (Path("/footage/videos"), 2, 2)
    assert hit.video.name == "talk.mp4" and "window" in hit.subtitles[0].text
    assert subtitles and subtitles[0].text in (tmp_path / "videos/cartoon-00.en.srt").read_text()
    assert json.loads((place / "workspace.json").read_text()) == {"format": 3 if is_writable else 2}
    assert library.cut(hit.video_id, 0, 1).description.width == 384


def test_a_library_of_format_2_has_only_its_headers_due(tmp_path, monkeypatch):
    shutil.unpack_archive(FIXTURES / "library-format-2.tar.gz", tmp_path, filter="data")
    videos, place = tmp_path / "videos", tmp_path / "workspace"
    move_catalog(place / "libraries/catalog.sqlite", videos)
    status = small_library(place, WHISPER).status()
    assert (status.videos, status.offline, status.skipped) == (2, 0, [])
    assert status.pending == {"picture": 2, "speech": 0, "text": 0}
    decoded = watch_decoding(monkeypatch)
    library = small_library(place, WHISPER)
    assert library.add(videos) == [] and decoded == []
    assert library.pending == {"picture": 0, "speech": 0, "text": 0}
    assert small_library(place, WHISPER, language="de").status().pending["picture"] == 2
    monkeypatch.setattr(ReadSubtitles, "version", 2)
    assert small_library(place, WHISPER).status().pending["picture"] == 2


def move_catalog(file, videos):
    """Make a catalog of format 2 describe the unpacked videos, as release 0.2 would have."""

    def state(path):
        return path.stat().st_size, path.stat().st_mtime_ns, path.stat().st_ctime_ns

    subtitles = videos / "cartoon-00.en.srt"
    stamp = digest([(ascii(str(subtitles)), *state(subtitles))])
    with contextlib.closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE roots SET path = ?", [bytes(videos)])
        for video in videos.glob("*.mp4"):
            paths = (bytes(video), f"/footage/videos/{video.name}".encode())
            database.execute(
                "UPDATE files SET size = ?, mtime_ns = ?, ctime_ns = ?, subtitles = ?, path = ? WHERE path = ?",
                (*state(video), stamp, *paths),
            )
            database.execute("UPDATE records SET subtitles = ?, path = ? WHERE path = ?", (stamp, *paths))
            database.execute("UPDATE contents SET path = ? WHERE path = ?", paths)
