"""No indexed work is lost, and no hit is stale."""

import contextlib
import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys

import pytest
from mamba_vmr.base import platform
from mamba_vmr.search import UserError, snapshots
from mamba_vmr.search.indexing import jobs
from mamba_vmr.storage import workspace as workspace_module
from mamba_vmr.storage.keys import FileHashes, HashingReader
from mamba_vmr.storage.tables import open_table
from mamba_vmr.storage.workspace import Workspace, WorkspaceError
from mamba_vmr.tasks.engine import pieces
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.retrieval import stored_words
from support.footage import ball, default_library, gc, small_library, watch_decoding
from support.projects import command
from support.videos import ffmpeg


def stored(place, table="embed-videos"):
    return len(open_table(Workspace(place), table).keys())


def first(library, colour):
    return library.search(f"a {colour} ball")[0]


def test_gc_names_a_deleted_video_before_it_frees_it(indexed, footage, place):
    (footage / "blue.mp4").unlink()
    assert f"deleted videos: {footage / 'blue.mp4'}" in command("gc", "--workspace", place).stdout
    assert stored(place) == 3
    gc(place)
    assert stored(place) == 2 and gc(place) == [] and first(indexed, "red").video.name == "red.mp4"


@pytest.mark.parametrize("change", ["unplugged", "empty mount point", "subfolder away", "renamed", "moved down"])
def test_gc_keeps_what_it_cannot_show_to_be_deleted(indexed, footage, place, tmp_path, monkeypatch, change):
    decoded, inner, away = watch_decoding(monkeypatch), footage / "inner", tmp_path / "away"
    inner.mkdir()
    if change in ("renamed", "moved down", "subfolder away"):
        (footage / "red.mp4").rename(footage / "new.mp4" if change == "renamed" else inner / "red.mp4")
    if change == "subfolder away":
        indexed.add()
        inner.rename(away)
        indexed.add()
    elif change in ("unplugged", "empty mount point"):
        footage.rename(away)
        if change == "empty mount point":
            footage.mkdir()
    gc(place)
    library = default_library(place)
    library.add(*(folder for folder in (footage, away) if folder.exists()))
    assert stored(place) == 3 and decoded == [] and not first(library, "red").offline


def test_gc_keeps_another_encoders_rows_and_frees_a_forgotten_folders(indexed, footage, place):
    default_library(place, "dataset.clip_seconds=2").add(footage)
    indexed.add()
    gc(place)
    assert stored(place) == 6
    indexed.forget(footage)
    gc(place)
    assert stored(place) == 0 and len(list(footage.iterdir())) == 3


def test_gc_frees_space_on_a_full_disk(indexed, footage, place, monkeypatch):
    """The disk takes no more than it held, so only what is deleted first makes room."""
    gc(place)  # Now one file holds all three rows.
    (footage / "blue.mp4").unlink()
    first(indexed, "red")
    write = workspace_module.write_atomically

    def used():
        return sum(file.stat().st_size for file in place.rglob("*") if file.is_file())

    def write_if_it_fits(path, data):
        if used() + len(data) > capacity:
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    monkeypatch.setattr(workspace_module, "write_atomically", write_if_it_fits)
    capacity = 0
    with pytest.raises(WorkspaceError, match="too full"):
        gc(place)
    assert stored(place) == 3
    (place / "quarantine").mkdir()
    (place / "quarantine/old.parquet").write_bytes(bytes(20000))
    capacity = used()
    gc(place)
    assert stored(place) == 2 and used() < capacity


def test_ctrl_c_keeps_what_was_indexed_and_so_does_gc(footage, place, monkeypatch):
    def interrupt_once(path):
        if [path.stem for path in decoded] == ["red", "blue", "green"]:
            raise KeyboardInterrupt

    decoded = watch_decoding(monkeypatch, interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        default_library(place).add(footage)
    gc(place)
    default_library(place).add(footage)
    assert [path.stem for path in decoded] == ["red", "blue", "green", "green"]


KILLED = """
import os, sys
from mamba_vmr.search import Library
from mamba_vmr.tasks.engine import pieces
from mamba_vmr.tasks.engine.runner import Observer
class Killer(Observer):
    def advance(self, stage, done, doing=""):
        if done > 3.5:
            os.kill(os.getpid(), 9)
pieces.SAVE_EVERY_S = 0
Library(sys.argv[1], workers=0).add(sys.argv[2], observer=Killer())
"""


def test_a_kill_keeps_the_finished_videos_and_the_start_of_a_long_one(footage, place, monkeypatch):
    (footage / "long.mp4").write_bytes(ball("yellow", 200))
    os.utime(footage / "long.mp4", (0, 0))
    assert subprocess.run([sys.executable, "-c", KILLED, place, footage]).returncode == -signal.SIGKILL
    gc(place)
    starts, embed_video = [], sys.modules["mamba_vmr.tasks.video.embed"].embed_video
    monkeypatch.setattr(
        "mamba_vmr.tasks.video.embed.embed_video", lambda *given: starts.append(given[-1]) or embed_video(*given)
    )
    (library := default_library(place)).add(footage)
    assert len(starts) == 1 and starts[0] >= 100 and library.status().hours == round(206 / 3600, 4)


@pytest.mark.parametrize("large_bytes", [0, jobs.LARGE_BYTES], ids=["hashed while decoded", "hashed first"])
def test_a_file_replaced_while_it_is_indexed_poisons_nothing(footage, place, monkeypatch, large_bytes):
    monkeypatch.setattr(jobs, "LARGE_BYTES", large_bytes)
    with monkeypatch.context() as patch:
        watch_decoding(patch, lambda path: path.stem == "red" and path.write_bytes(ball("yellow")))
        (skipped,) = default_library(place).add(footage)
    assert skipped.path.name == "red.mp4" and "changed" in skipped.reason
    (footage / "backup.mp4").write_bytes(ball("red"))
    assert (library := default_library(place)).add(footage) == []
    assert [first(library, colour).video.name for colour in ("red", "yellow")] == ["backup.mp4", "red.mp4"]


def test_a_large_file_is_read_once_and_gets_the_usual_key(footage, place, tmp_path, monkeypatch):
    noise = ["-f", "lavfi", "-i", "nullsrc=s=320x240:r=25:d=8,noise=alls=100:allf=t", "-qp", 0, "-preset", "ultrafast"]
    ffmpeg(*noise, file := tmp_path / "large.mp4")
    monkeypatch.setattr(jobs, "LARGE_BYTES", 0)
    read, decoded = [], watch_decoding(monkeypatch)
    monkeypatch.setattr("mamba_vmr.storage.keys._hash", lambda path: pytest.fail("hashed apart"))
    read_at = platform.read_at
    monkeypatch.setattr(platform, "read_at", lambda *given: read.append(len(data := read_at(*given))) or data)
    small_library(place, "video.sampling=shots").add(file)
    assert sum(read) < file.stat().st_size / 20
    monkeypatch.undo()
    decoded = watch_decoding(monkeypatch)
    small_library(place, "video.sampling=shots").add(file.rename(tmp_path / "renamed.mp4"))
    assert decoded == []


@pytest.mark.parametrize("reads", [[(0, 10)], [(90_000, 500), (0, 70_000), (5, 5), (99_990, 100)], []])
def test_the_hash_of_a_file_does_not_depend_on_how_it_was_read(tmp_path, reads):
    (file := tmp_path / "file").write_bytes(data := os.urandom(100_000))
    with HashingReader(file) as reader:
        for start, size in reads:
            reader.seek(start)
            assert reader.read(size) == data[start : start + size]
        assert reader.finish() == FileHashes(tmp_path / "none").of(file)


def test_a_folder_that_is_away_stays_searchable_and_comes_back(indexed, footage, tmp_path):
    footage.rename(tmp_path / "away")
    hit = first(indexed, "red")
    assert hit.offline and hit.video == footage / "red.mp4" and indexed.status().folders[0].offline
    with pytest.raises(UserError, match="offline"):
        indexed.export([hit], tmp_path / "clips")
    indexed.timeline([hit], tmp_path / "cuts.csv")
    assert "red.mp4" in (tmp_path / "cuts.csv").read_text()
    (tmp_path / "away").rename(footage)
    assert not first(indexed, "red").offline and indexed.video(hit.video_id) == hit.video


def test_a_replaced_file_loses_its_hits_and_a_half_copied_one_harms_no_other(indexed, footage):
    old = first(indexed, "red")
    (footage / "red.mp4").write_bytes(ball("yellow"))
    (footage / "half.mp4").write_bytes(ball("red", 9)[:600])
    assert old.video_id not in {hit.video_id for hit in indexed.search("a red ball")}
    assert first(indexed, "yellow").video.name == "red.mp4"
    with pytest.raises(UserError, match="replaced"):
        indexed.video(old.video_id)


def test_a_deleted_subfolder_gives_no_hits(indexed, footage):
    (footage / "inner").mkdir()
    (footage / "red.mp4").rename(footage / "inner/red.mp4")
    assert first(indexed, "red").video == footage / "inner/red.mp4"
    shutil.rmtree(footage / "inner")
    assert {hit.video.name for hit in indexed.search("a red ball")} == {"blue.mp4", "green.mp4"}


def test_rows_that_were_deleted_or_damaged_are_made_again(indexed, footage, place):
    files = sorted((place / "tables/embed-videos").glob("*.parquet"))
    files[0].unlink()
    files[1].write_bytes(b"damaged")
    (library := default_library(place)).add(footage)
    assert [first(library, colour).video.stem for colour in ("red", "blue")] == ["red", "blue"]


def test_the_catalog_does_not_grow_with_each_change(footage, place, faults):
    def rows():
        with contextlib.closing(sqlite3.connect(place / "libraries/catalog.sqlite")) as database:
            return sum(statement.startswith("INSERT") for statement in database.iterdump())

    library = default_library(place)
    library.add(footage)
    before = rows()
    for number in range(120):
        min(footage.iterdir()).rename(footage / f"video {number:03}.mp4")
        library.add()
    assert rows() == before > 0 and len(library.videos) == 3


def test_nothing_of_a_forgotten_folder_is_left_after_gc(tmp_path, place, faults, monkeypatch):
    monkeypatch.setattr(pieces, "SAVE_EVERY_S", -1)
    monkeypatch.setattr(snapshots, "CACHED_FROM_FILES", 1)
    monkeypatch.setattr(stored_words, "PART_LINES", 1)
    (folder := tmp_path / "secret project").mkdir()
    (folder / "secret talk.mp4").write_bytes(ball("red", 40))
    (folder / "secret talk.srt").write_text("1\n00:00:01,000 --> 00:00:02,000\nA secret plan.\n")
    (folder / "secret talk.en.srt").write_text("1\n00:00:01 --> soon\nHello\n")
    (folder / "secret junk.mp4").write_text("no video")
    library = default_library(place)
    library.index(folder)
    assert [file for file in place.rglob("*.terms") if b"secret" in file.read_bytes()]
    assert library.search('"plan"')[0].subtitles

    class Stopping(Observer):
        def advance(self, stage, done, doing=""):
            if done > 0.3:
                raise KeyboardInterrupt

    (folder / "secret unfinished.mp4").write_bytes(ball("blue", 200))
    with pytest.raises(KeyboardInterrupt):
        library.add(observer=Stopping())
    assert list(place.glob("cache/pieces/*/*/*.npz"))
    library.forget(folder)
    gc(place)
    left = [file for file in place.rglob("*") if file.is_file() and file.stat().st_size]
    assert not [file for file in left if b"secret" in file.read_bytes()]
    kept = {"workspace.json", "catalog.sqlite", "library.json", "reserved-space"}
    assert {file.name for file in left if file.parent.name != "model-commits"} == kept
