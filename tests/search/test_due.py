"""Done means stored: only what has changed, or lacks its row, is due. Tracks are data."""

import os
import shutil
import subprocess
import sys

import av
import pytest
from mamba_vmr.cli.search import search as search_command
from mamba_vmr.model.retrieval.matching import WRITTEN
from mamba_vmr.search import snapshots
from mamba_vmr.search.catalog.database import Catalog
from mamba_vmr.search.indexing import jobs
from mamba_vmr.storage.keys import HashingReader
from mamba_vmr.tasks.tracks.lines import LinesStage
from mamba_vmr.tasks.tracks.read_subtitles import ReadSubtitles
from mamba_vmr.tasks.tracks.table import TRACKS, Track
from support.footage import ball, default_library, gc, ranking
from support.videos import ffmpeg

CUE = "1\n00:00:00,500 --> 00:00:01,500\n{}\n"


class ReadChapters(LinesStage):
    origin = "chapters"

    def identity(self):
        return "chapters"

    def typical_seconds(self):
        return 0.01

    def read(self, source):
        with av.open(source) as container:
            chapters = container.chapters()
        times = [
            (chapter["start"] * chapter["time_base"], chapter["end"] * chapter["time_base"]) for chapter in chapters
        ]
        titles = [chapter["metadata"]["title"] for chapter in chapters]
        return self.to_row((title, float(start), float(end)) for title, (start, end) in zip(titles, times, strict=True))


def test_a_fourth_track_needs_a_stage_and_a_line_in_the_table(footage, place, tmp_path, faults, monkeypatch, capsys):
    default_library(place).index(footage)
    monkeypatch.setitem(TRACKS, "chapters", Track("chapters", "Chapters", "Titled", ReadChapters, WRITTEN))
    (tmp_path / "plain.mp4").write_bytes(ball("yellow", 20))
    chapter = "[CHAPTER]\nTIMEBASE=1/1\nSTART={}\nEND={}\ntitle={}\n"
    chapters = chapter.format(0, 12, "Mixing the dough") + chapter.format(12, 20, "Changing a flat tyre")
    (tmp_path / "chapters.txt").write_text(f";FFMETADATA1\n{chapters}")
    ffmpeg("-i", tmp_path / "plain.mp4", "-i", tmp_path / "chapters.txt", "-map_chapters", 1, footage / "course.mp4")

    library = default_library(place)
    assert library.status().pending == {"picture": 1, "speech": 1, "text": 1, "chapters": 4}
    assert library.index() == [] and not any(library.pending.values()) and len(faults.log("decode")) == 4
    hit = library.search("how to replace a punctured tyre", in_="chapters")[0]
    assert (hit.video.name, hit.start_s, hit.end_s, hit.matched) == ("course.mp4", 12, 20, ["chapters"])
    assert [line.text for line in hit.lines["chapters"]] == ["Changing a flat tyre"]
    assert all("chapters" not in hit.matched for hit in library.search("a flat tyre", in_="picture,speech"))
    search_command('"flat tyre"', top=1, workspace=str(place))
    assert "0:12.0-0:20.0  Changing a flat tyre" in capsys.readouterr().out

    monkeypatch.setattr(ReadChapters, "version", 2)
    library = default_library(place)
    assert library.status().pending["chapters"] == 4 and library.search('"flat tyre"')[0].matched == ["chapters"]
    library.forget(footage)
    gc(place)
    assert not list(place.glob("tables/*/[0-9]*"))


def test_chmod_hashes_nothing_and_one_new_subtitle_file_opens_one_video(footage, place, faults, monkeypatch):
    (footage / "blue.srt").write_text(CUE.format("Pass the marmalade."))
    default_library(place).add(footage)
    opened = len(faults.log("open"))
    monkeypatch.setattr(HashingReader, "finish", lambda _: pytest.fail("hashed again"))
    for file in footage.glob("*.mp4"):
        file.chmod(0o400)
    library = default_library(place)
    status = library.status(footage)
    assert (status.videos, status.pending["picture"]) == (3, 0)

    (footage / "red.en.srt").write_text(CUE.format("The invoice is overdue."))
    status = library.status()
    assert (status.videos, status.pending["picture"]) == (3, 1)
    library.add()
    assert set(faults.names("open")[opened:]) <= {"red.mp4"}
    assert library.search('"invoice"')[0].video.name == "red.mp4"
    (footage / "red.en.srt").unlink()
    library.add()
    assert library.transcript(footage / "red.mp4") == [] and library.transcript(footage / "blue.mp4")


@pytest.mark.parametrize("is_video", [True, False])
def test_a_file_rewritten_with_its_old_size_and_time_is_noticed(footage, place, faults, is_video):
    file = footage / "red.mp4"
    size = 2 * len(ball("red"))
    file.write_bytes(ball("red").ljust(size, b"\0"))
    library = default_library(place)
    library.add(footage)
    old_id = library.snapshot().entries[-1].video_id
    before = file.stat()
    file.write_bytes((ball("yellow") if is_video else b"").ljust(size, b"\0"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert old_id not in {hit.video_id for hit in library.search("a ball", top=50)}
    assert (file in library.videos) == is_video


def test_a_new_version_of_the_subtitle_reader_makes_its_rows_due(footage, place, faults, monkeypatch):
    (footage / "red.srt").write_text(CUE.format("The invoice is overdue."))
    default_library(place).index(footage)
    lines = ReadSubtitles._lines
    monkeypatch.setattr(ReadSubtitles, "version", 2)
    monkeypatch.setattr(
        ReadSubtitles, "_lines", lambda *given: [(text.upper(), *times) for text, *times in lines(*given)]
    )
    library = default_library(place)
    assert library.status().pending["picture"] == 3
    assert library.transcript(footage / "red.mp4")[0].text == "The invoice is overdue."
    library.add()
    assert library.transcript(footage / "red.mp4")[0].text == "THE INVOICE IS OVERDUE."
    assert len(faults.log("decode")) == 3


def test_a_video_that_another_indexer_commits_during_add_is_found(footage, place, faults, monkeypatch):
    library, run = default_library(place), jobs.IndexJob.run

    def run_beside_another_indexer(job, on_progress):
        if job.file.path.name == "green.mp4":
            (footage / "new.mp4").write_bytes(ball("yellow"))
            default_library(place).add(footage / "new.mp4")
        return run(job, on_progress)

    monkeypatch.setattr(jobs.IndexJob, "run", run_beside_another_indexer)
    library.add(footage)
    assert "new.mp4" in {hit.video.name for hit in library.search("a ball", top=50)}


@pytest.mark.parametrize("kept_share", [0, 0.5])
@pytest.mark.parametrize(
    "pattern", ["indexes/*.json", "vectors/*/directory", "vectors/*/vectors.*", "file-hashes.json"]
)
def test_a_truncated_cache_file_is_rebuilt(footage, place, faults, monkeypatch, pattern, kept_share):
    monkeypatch.setattr(snapshots, "CACHED_FROM_FILES", 1)
    library = default_library(place)
    library.index(footage)
    table = library._stages.picture.table
    table._uncached_changes = 64
    table.tidy()
    expected = ranking(library)
    files = list((place / "cache").glob(pattern))
    for file in files:
        os.truncate(file, int(file.stat().st_size * kept_share))
    assert files and ranking(default_library(place)) == expected and len(faults.log("decode")) == 3


def test_the_cache_of_a_large_librarys_rows_never_hides_a_change(footage, place, faults, monkeypatch):
    monkeypatch.setattr(snapshots, "CACHED_FROM_FILES", 1)
    (footage / "red.srt").write_text(CUE.format("The invoice is overdue."))
    (footage / "broken.mp4").write_text("no video")
    library = default_library(place)
    library.index(footage)
    with monkeypatch.context() as patch:
        patch.setattr(Catalog, "subtitle_choices", lambda _: pytest.fail("worked out again"))
        cached = default_library(place)
        assert cached.status() == library.status() and ranking(cached) == ranking(library)
    next(place.glob("tables/embed-videos/[0-9]*")).unlink()
    assert default_library(place).status().pending["picture"] == 1
    assert default_library(place, "dataset.clip_seconds=2").status().pending["picture"] == 4


def test_an_unchanged_large_library_is_not_compared_again_and_every_change_shows(footage, place, faults, monkeypatch):
    monkeypatch.setattr(snapshots, "CACHED_FROM_FILES", 1)
    default_library(place).index(footage)
    subtitles, away = footage / "red.srt", footage.with_name("away")

    def rewrite_keeping_the_time():
        before = (footage / "green.mp4").stat()
        (footage / "green.mp4").write_bytes(bytes(before.st_size))
        os.utime(footage / "green.mp4", ns=(before.st_atime_ns, before.st_mtime_ns))

    changes = [
        lambda: subtitles.write_text(CUE.format("The invoice is overdue.")),
        lambda: subtitles.write_text(CUE.format("The invoice is not overdue.")),
        lambda: (footage / "blue.mp4").rename(footage / "bleu \u00e9.mp4"),
        lambda: shutil.copytree(footage, away) and away.rename(footage / "copies"),
        rewrite_keeping_the_time,
        (footage / "red.mp4").unlink,
        lambda: footage.rename(away),
    ]
    for change in changes:
        library = default_library(place)
        library.add()
        before = library.status()
        with monkeypatch.context() as patch:
            patch.setattr(Catalog, "files", lambda *_: pytest.fail("compared again"))
            cached = default_library(place)
            assert cached.status() == before and cached.videos == library.videos
            assert [entry.file for entry in cached.snapshot().entries] == [
                file for file, _ in library.snapshot().entries
            ]
        change()
        assert default_library(place).status() != before


FULL_DISK = """
import contextlib, pathlib, subprocess, sys
import pytest
from mamba_vmr.search import StorageError
from support.faults import Faults
from support.footage import ball, default_library, gc

disk, footage, other = map(pathlib.Path, sys.argv[1:4])
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "none", disk], check=True)
Faults(disk.with_name("faults of the script"), pytest.MonkeyPatch())
place = disk / "index"
library = default_library(place)
library.remember(footage, other)
library.add()
(footage / "new.mp4").write_bytes(ball("yellow"))

def check():
    library = default_library(place)
    assert library.status().pending["picture"] == 1
    assert len({hit.video for hit in library.search("a ball", top=50)}) == 4
    with pytest.raises(StorageError):
        library.add()

subprocess.run(["mount", "-o", "remount,ro,bind", disk], check=True)
check()
subprocess.run(["mount", "-o", "remount,rw,bind", disk], check=True)
subprocess.run(["rm", "-rf", place / "cache/vectors"])
with contextlib.suppress(OSError):
    (disk / "filler").write_bytes(bytes(2**22))
check()
default_library(place).forget(other)
gc(place)
library = default_library(place)
print(library.add(), [video.stem for video in library.videos])
"""


def test_on_a_read_only_or_full_disk_search_answers_and_forget_and_gc_make_room(footage, tmp_path):
    in_own_mounts = ["unshare", "--map-root-user", "--mount"]
    if sys.platform != "linux" or subprocess.run([*in_own_mounts, "true"]).returncode:
        pytest.skip("mounting a small disk needs user namespaces")
    (tmp_path / "disk").mkdir()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/long.mp4").write_bytes(ball("red", 30))
    script = [sys.executable, "-c", FULL_DISK, tmp_path / "disk", footage, tmp_path / "other"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([*in_own_mounts, *script], capture_output=True, text=True, env=environment, cwd=tmp_path)
    assert done.stdout.strip() == "[] ['blue', 'green', 'new', 'red']", done.stderr
