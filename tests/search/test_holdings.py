"""Remembered folders, filters, copies, and the indexer that follows folders."""

import json
import os
import stat
from datetime import date

import pytest
from mamba_vmr.search import UserError, indexer, watcher
from mamba_vmr.search.deleted import deleted_videos
from mamba_vmr.search.tracks import Tracks
from mamba_vmr.tasks.engine.runner import Observer
from support.footage import CLIP, ball, small_library, watch_decoding
from support.projects import command, wait_for
from support.videos import ffmpeg


def names(hits):
    return sorted({hit.video.name for hit in hits})


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    folder = tmp_path_factory.mktemp("archive")
    for name, colour in (("2019/red.mp4", "red"), ("2019 [raw]/blue.mp4", "blue"), ("copy of red.mp4", "red")):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(ball(colour))
        os.utime(folder / name, (1.56e9, 1.56e9 + len(name)))
    (folder / ".green.mp4").write_bytes(ball("green"))
    ffmpeg(
        "-i",
        folder / ".green.mp4",
        "-c",
        "copy",
        "-metadata",
        "creation_time=2024-05-31T12:00:00Z",
        folder / "green.mov",
    )
    (library := small_library(folder / ".index")).add(folder)
    return library, folder


def test_copies_give_one_hit_that_lists_them(archive):
    library, folder = archive
    hits = library.search("a red ball", top=9)
    assert (hits[0].video, hits[0].copies) == (folder / "2019/red.mp4", [folder / "copy of red.mp4"])
    assert names(hits) == ["blue.mp4", "green.mov", "red.mp4"] and len(library.videos) == 4


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"after": "2024-05-31"}, ["green.mov"]),
        ({"after": date(2024, 6, 1)}, []),
        ({"before": "2024-05-31"}, ["blue.mp4", "red.mp4"]),
        ({"after": "2019", "before": "2019-07", "exclude": "blue*"}, ["red.mp4"]),
        ({"exclude": ["2019", "*.MOV"]}, ["blue.mp4", "copy of red.mp4"]),
        ({"folders": "2019"}, ["red.mp4"]),
    ],
)
def test_filters_choose_by_folder_date_and_pattern(archive, monkeypatch, options, expected):
    library, folder = archive
    monkeypatch.chdir(folder)
    assert names(library.search("a ball", top=9, **options)) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"after": "31/05/24"}, "after: `31/05/24` is not a date"),
        ({"in_": "sound"}, "in: give"),
        ({"top": "5"}, "`top`"),
    ],
)
def test_a_wrong_option_is_named(archive, options, message):
    with pytest.raises(UserError, match=message):
        archive[0].search("a ball", **options)


def test_the_workspace_is_private(archive):
    assert stat.S_IMODE((archive[1] / ".index").stat().st_mode) == 0o700


def test_index_remembers_a_folder_for_search_status_and_forget(tmp_path):
    (folder := tmp_path / "footage").mkdir()
    (folder / "red.mp4").write_bytes(ball("red"))
    (folder / "broken.mp4").write_text("no video")
    place = ["--workspace", tmp_path / "index"]
    assert "no folder is remembered" in command("search", "a ball", *place, ok=False).stderr
    done = command("index", folder, *place, "--set", CLIP)
    assert done.stderr.count("broken.mp4") == 1 and "1 video can be searched" in done.stdout
    (folder / "blue.mp4").write_bytes(ball("blue"))
    status = json.loads(command("status", *place, "--set", CLIP, "--json").stdout)
    assert (status["videos"], status["pending"]["picture"], status["folders"][0]["path"]) == (1, 1, str(folder))
    assert [skipped["path"] for skipped in status["skipped"]] == [str(folder / "broken.mp4")]
    done = command("search", "a blue ball", *place, "--set", CLIP, "--top", 1, "--timeline", tmp_path / "cuts.csv")
    assert "blue.mp4" in done.stdout and "1 not yet scanned for text" in done.stderr
    assert "blue.mp4" in (tmp_path / "cuts.csv").read_text()
    assert "which is remembered" in command("forget", folder / "red.mp4", *place, ok=False).stderr
    command("forget", folder, *place)
    assert "no folder is remembered" in command("status", *place).stderr


def test_following_takes_up_added_renamed_replaced_and_deleted_files(tmp_path):
    (folder := tmp_path / "footage").mkdir()
    library = small_library(tmp_path / "index")
    with library.follow():
        assert library.search("a ball") == []
        library.remember(folder)
        (folder / "a.mp4").write_bytes(ball("red"))
        wait_for(lambda: library.videos == [folder / "a.mp4"] and not library.pending["picture"])
        red = library.search("a ball")[0].video_id
        (folder / "a.mp4").rename(folder / "b.mp4")
        wait_for(lambda: library.videos == [folder / "b.mp4"])
        assert library.video(red) == folder / "b.mp4"
        (folder / "b.mp4").write_bytes(ball("blue"))
        assert red not in [hit.video_id for hit in library.search("a ball")]
        wait_for(lambda: library.search("a ball"))
        (folder / "b.mp4").unlink()
        wait_for(lambda: library.videos == [])
        process = library._follower._process
        assert os.getpriority(os.PRIO_PROCESS, process.pid) == 19
    assert process.poll() is not None and library.status().working is None


class Enough(BaseException):
    pass


def test_the_watcher_waits_for_a_copy_and_lets_a_new_file_go_before_a_long_one(tmp_path, monkeypatch):
    (folder := tmp_path / "footage").mkdir()
    (folder / "long.mp4").write_bytes(ball("yellow", 200))
    library, decoded, clock = small_library(tmp_path / "index"), watch_decoding(monkeypatch), iter(range(10**9))
    copy, steps = ball("red"), []

    class Time:
        """A second passes between two looks."""

        now = 0.0
        monotonic = staticmethod(lambda: Time.now)
        time = staticmethod(lambda: 0.0)

        @staticmethod
        def sleep(_):
            raise Enough

    def report(news):
        Time.now += 1.01
        if decoded and (step := next(clock)) < 3:
            (folder / "new.mp4").write_bytes(copy[: len(copy) * (step + 1) // 3])
        steps.append(small_library(tmp_path / "index").status(folder, look=False))

    monkeypatch.setattr(watcher, "time", Time)
    monkeypatch.setattr(indexer, "time", Time)
    library.remember(folder)
    with pytest.raises(Enough):
        watcher.Watcher(Tracks(library.settings, library._catalog), lambda: [folder], Observer(), report).run(
            ["picture"]
        )
    order = [path.stem for path in decoded]
    assert order.count("new") == 1 and order[-1] == "long" and not steps[-1].skipped
    # The long video's beginning could be searched before its end was decoded.
    assert any(0 < status.hours * 3600 < 199 and status.videos == 1 for status in steps)
    assert steps[-1].hours * 3600 == pytest.approx(202, abs=0.5)
    # `gc` may free that beginning, but must not call the video deleted.
    assert list(deleted_videos(library._catalog)[0].values()) == [None]
