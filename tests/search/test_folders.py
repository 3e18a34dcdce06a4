"""Remembered folders, filters and copies."""

import json
import os
import stat
from datetime import date

import pytest
from mamba_vmr.cli.search import search as search_command
from mamba_vmr.search import UserError
from support.footage import ball, default_library, gc
from support.projects import command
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
    (library := default_library(folder / ".index")).add(folder)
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
        ({"before": "1970"}, []),
        ({"after": "1900", "before": "2020"}, ["blue.mp4", "red.mp4"]),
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
    done = command("index", folder, *place)
    assert done.stderr.count("broken.mp4") == 1 and "1 video can be searched" in done.stdout
    (folder / "blue.mp4").write_bytes(ball("blue"))
    status = json.loads(command("status", *place, "--json").stdout)
    assert (status["videos"], status["pending"]["picture"], status["folders"][0]["path"]) == (1, 1, str(folder))
    assert [skipped["path"] for skipped in status["skipped"]] == [str(folder / "broken.mp4")]
    done = command("search", "a blue ball", *place, "--top", 1, "--timeline", tmp_path / "cuts.csv")
    assert "blue.mp4" in done.stdout and "1 not yet scanned for text" in done.stderr
    assert "blue.mp4" in (tmp_path / "cuts.csv").read_text()
    assert "which is remembered" in command("forget", folder / "red.mp4", *place, ok=False).stderr
    command("forget", folder, *place)
    assert "no folder is remembered" in command("status", *place).stderr


def test_forgetting_the_last_given_folder_leaves_no_hits_from_other_remembered_ones(footage, place, tmp_path, faults):
    (other := tmp_path / "other").mkdir()
    (other / "yellow.mp4").write_bytes(ball("yellow"))
    default_library(place).index(other)
    library = default_library(place)
    library.add(footage)
    library.forget(footage)
    assert library.search("a ball") == [] and library.status().folders == []
    assert names(default_library(place).search("a ball")) == ["yellow.mp4"]


@pytest.mark.parametrize(("forgotten", "expected"), [("", ["yellow"]), ("inner", ["blue", "green", "yellow", "red"])])
def test_of_a_folder_and_its_subfolder_only_the_one_is_forgotten(footage, place, faults, forgotten, expected):
    (footage / "inner").mkdir()
    (footage / "inner/yellow.mp4").write_bytes(ball("yellow"))
    default_library(place).index(footage, footage / "inner")
    default_library(place).forget(footage / forgotten)
    gc(place)
    library = default_library(place)
    assert library.roots == [footage if forgotten else footage / "inner"]
    assert [video.stem for video in library.videos] == expected
    assert library.add() == [] and len(faults.log("decode")) == 4


def test_a_mistyped_folder_is_an_error_but_one_that_is_offline_is_not(footage, place, tmp_path, faults):
    library = default_library(place)
    library.add(footage)
    with pytest.raises(UserError, match="fottage: no such file or folder"):
        library.search("a ball", folders=tmp_path / "fottage")
    footage.rename(tmp_path / "away")
    assert library.search("a ball", folders=footage)[0].offline


def test_the_terminal_names_only_a_few_copies(footage, place, faults, capsys):
    for number in range(40):
        (footage / f"copy {number}.mp4").write_bytes(ball("red"))
    default_library(place).add(footage)
    search_command("a ball", [footage], top=50, exclude=["blue*", "green*"], workspace=str(place))
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[1:5]] == ["copy:", "copy:", "copy:", "and"] and "37 more" in lines[4]


def test_an_error_of_the_system_is_a_user_error_with_its_cause(indexed, footage, tmp_path):
    hits = indexed.search("a red ball", top=1)
    calls = {
        "File name too long": lambda: indexed.add(footage / ("long" * 100)),
        "red.mp4": lambda: indexed.export(hits, footage / "red.mp4/clips"),
        "is a file, not a folder": lambda: default_library(footage / "red.mp4"),
        "is not a path": lambda: indexed.add("a\0b"),
    }
    for cause, call in calls.items():
        with pytest.raises(UserError, match=cause):
            call()
