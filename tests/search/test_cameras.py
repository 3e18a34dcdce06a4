"""What phones and cameras say of their files: dates, Live Photos and chapters."""

import contextlib
import math
import sqlite3
from datetime import datetime
from types import SimpleNamespace

import pytest
from mamba_vmr.media.dates import date_in_name
from mamba_vmr.media.probe import describe
from mamba_vmr.search.ordering import reorder
from support.footage import ball, default_library, watch_decoding
from support.videos import ffmpeg


def names(hits):
    return [hit.video.name for hit in hits]


def tagged(source, target, *tags, options=()):
    ffmpeg("-i", source, "-c", "copy", *(part for tag in tags for part in ("-metadata", tag)), *options, target)
    return target


@pytest.mark.parametrize(
    "name",
    [
        "VID-20190714-WA0003.mp4",
        "PXL_20190714_183005123.mp4",
        "VID20190714183005.mp4",
        "20190714T183005.mkv",
        "Screen Recording 2019-07-14 at 18.30.05.mov",
    ],
)
def test_a_date_in_a_name(name):
    assert date_in_name(name) == datetime(2019, 7, 14)


@pytest.mark.parametrize(
    "name", ["1920x1080.mp4", "20191399.mp4", "420190714.mp4", "20990101.mp4", "2019-0714.mp4", "20190714ab3f.mp4"]
)
def test_other_numbers_are_no_date(name):
    assert date_in_name(name) is None


def test_without_a_date_in_the_header_the_name_decides(footage, indexed):
    (footage / "red.mp4").rename(footage / "VID-20190714-WA0003.mp4")
    indexed.add()
    assert set(names(indexed.search("a ball", after="2019-07-14", before="2019-07-15"))) == {"VID-20190714-WA0003.mp4"}


@pytest.mark.parametrize(
    ("name", "tags", "day"),
    [
        ("iphone.mov", ["creation_time=2020-01-01T04:47:00Z", "date=2019-12-31T20:47:00-0800"], "2019-12-31"),
        ("scan.mp4", ["creation_time=1958-06-15T12:00:00Z"], "1958-06-15"),
        ("scan.mkv", ["creation_time=1958-06-15T12:00:00Z"], "1958-06-15"),
        ("unset.mov", ["creation_time=1970-01-01T00:10:00Z", "date=1969-12-31T16:10:00-0800"], None),
    ],
)
def test_the_day_in_a_header(footage, name, tags, day):
    recorded = describe(tagged(footage / "red.mp4", footage / name, *tags)).recorded
    assert (recorded and str(recorded.date())) == day


@pytest.mark.parametrize(("changed_s", "year"), [(1_718_000_000, 2024), (3_800_000_000, 1958)])
def test_a_camera_may_count_from_1970(footage, changed_s, year):
    video = tagged(footage / "red.mp4", footage / "camera.mp4", options=["-fflags", "+bitexact"])
    data = bytearray(video.read_bytes())
    times = data.index(b"mvhd") + 8
    data[times : times + 8] = (1_718_000_000).to_bytes(4) + changed_s.to_bytes(4)
    video.write_bytes(data)
    assert describe(video).recorded.year == year


def test_an_earlier_releases_header_is_read_again_and_nothing_else(footage, place, monkeypatch):
    tagged(footage / "red.mp4", footage / "scan.mp4", "creation_time=1958-06-15T12:00:00Z")
    default_library(place).add(footage)
    with contextlib.closing(sqlite3.connect(place / "libraries/catalog.sqlite")) as database, database:
        database.execute("UPDATE videos SET recorded = 1718000000, header = json_remove(header, '$.version')")
    decoded = watch_decoding(monkeypatch)
    library = default_library(place)
    assert library.add(footage) == [] and decoded == [] and library.pending["picture"] == 0
    assert set(names(library.search("a ball", after="1958", before="1959"))) == {"scan.mp4"}


def test_live_photos_are_marked_and_come_below_the_video(footage, place):
    for number in range(6):
        tag = f"com.apple.quicktime.content.identifier=F890905C-000{number}"
        tagged(footage / "red.mp4", footage / f"IMG_{number}.MOV", tag, options=["-movflags", "use_metadata_tags"])
    (footage / "red.mp4").write_bytes(ball("red", seconds=12))
    library = default_library(place)
    library.add(footage)
    hits = library.search("a red ball", top=8)
    assert names(hits)[0] == "red.mp4"
    assert [hit.live_photo for hit in hits] == [False, *[True] * 6, False]
    assert names(library.search("a red ball", top=2)) == names(hits)[:2]
    assert names(library.search("a red ball", all=True)) == [hit.video.name for hit in hits if not hit.weak]


def moment(snapshot, file, start_s, end_s, score):
    number = snapshot.number_at(file)
    return SimpleNamespace(video=number, start_s=start_s, end_s=end_s, log_score=math.log(score), is_weak=score < 0.25)


@pytest.mark.parametrize("chapters", [("GX010042.MP4", "GX020042.MP4"), ("GOPR0042.MP4", "GP010042.MP4")])
def test_a_moment_in_two_chapters_is_listed_in_a_row_and_in_order(footage, place, chapters):
    first, second = (footage / name for name in chapters)
    for chapter, colours in ((first, ("blue", "red")), (second, ("red", "green"))):
        inputs = [part for colour in colours for part in ("-i", footage / f"{colour}.mp4")]
        ffmpeg(*inputs, "-filter_complex", "concat", "-r", 1, chapter)
    library = default_library(place)
    library.add(footage)
    hits = [(hit.video, hit.start_s, hit.end_s) for hit in library.search("a red ball", all=True)]
    assert hits.index((second, 0, 2)) == hits.index((first, 2, 4)) + 1

    snapshot = library.snapshot()
    end, other = moment(snapshot, second, 0, 2, 0.9), moment(snapshot, footage / "red.mp4", 0, 2, 0.8)
    beginning = moment(snapshot, first, 2, 4, 0.7)
    assert list(reorder(iter([end, other, beginning]), snapshot)) == [beginning, end, other]
    for unrelated in (moment(snapshot, first, 0, 2, 0.7), moment(snapshot, first, 2, 4, 0.1)):
        assert list(reorder(iter([end, other, unrelated]), snapshot)) == [end, other, unrelated]
