import csv
import re
from fractions import Fraction
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import opentimelineio as otio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.media.probe import describe
from mamba_vmr.search import UserError, timeline
from mamba_vmr.search.timeline import FORMATS, Cut
from mamba_vmr.search.timeline.sequence import SMPTE_RATES, Timebase
from mamba_vmr.storage.workspace import Workspace
from support.videos import ffmpeg

# The start timecode, its count of frames, and the timecodes of 2 s and of 61 s into the file.
MASTERS = {
    "24000/1001": ("01:00:00:00", 86400, "01:00:02:00", "01:01:00:23"),
    "25": ("01:00:00:00", 90000, "01:00:02:00", "01:01:01:00"),
    "30000/1001": ("01:00:00;00", 107892, "01:00:02;00", "01:01:01;00"),
}


def write_timeline(cuts, path, handles_s=0):
    timeline.write_timeline(cuts, path, Workspace(path.parent / "workspace"), handles_s)


def master(path, rate, *options, sound=True):
    inputs = ["-f", "lavfi", "-i", f"color=s=32x18:r={rate}", *["-f", "lavfi", "-i", "anullsrc=r=8000:cl=mono"] * sound]
    ffmpeg(*inputs, "-t", 64, "-preset", "ultrafast", *options, f"file:{path}")
    return path


@pytest.fixture(scope="module")
def masters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masters")
    made = {r: master(folder / f"Tom & Zoë's #{r[:2]}.mov", r, "-timecode", tc) for r, (tc, *_) in MASTERS.items()}
    made["non-drop"] = master(folder / "non-drop.mov", "30000/1001", "-timecode", "01:00:00:00")
    return made | {"silent": master(folder / "silent.mkv", 15, sound=False)}


def read_back(path, rate):
    """Each clip's file, first frame and count of frames."""
    if path.suffix == ".csv":
        rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        spans = [
            [otio.opentime.from_timecode(r[f"source_{e}"], float(rate)).value for e in ("in", "out")] for r in rows
        ]
        return [(Path(row["file"]), start, end - start) for row, (start, end) in zip(rows, spans, strict=True)]
    read = otio.adapters.read_from_file(str(path), **{"rate": float(rate)} if path.suffix == ".edl" else {})
    clips = list(read.video_tracks()[0].find_clips())
    files = [Path(unquote(urlparse(clip.media_reference.target_url).path)) for clip in clips]
    if path.suffix == ".fcpxml":  # The adapter reads 23.976 frames a second as 23, so the frames come from the text.
        times = [(c.get("start"), c.get("duration")) for c in ElementTree.parse(path).iter("asset-clip")]
        return [(file, *(Fraction(t[:-1]) * rate for t in own)) for file, own in zip(files, times, strict=True)]
    assert all(clip.source_range.start_time.rate == pytest.approx(float(rate)) for clip in clips)
    spans = [clip.source_range for clip in clips]
    return [(f, round(s.start_time.value, 3), round(s.duration.value, 3)) for f, s in zip(files, spans, strict=True)]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("name", MASTERS)
def test_a_timeline_read_back_gives_the_same_files_and_frames(masters, tmp_path, name, format):
    video, rate, (_, first, *timecodes) = masters[name], Fraction(name), MASTERS[name]
    cuts = [Cut(video, 3, 60), Cut(video, 0.5, 4), Cut(video, 0.5, 4), Cut(video, 62, 63.9)]
    write_timeline(cuts, path := tmp_path / f"selects.{format}", handles_s=1)
    spans = [(2, 61), (0, 5), (0, 5), (61, describe(video).duration_s)]
    frames = [(round(start * rate), round(end * rate)) for start, end in spans]
    assert read_back(path, rate) == [(video, first + start, end - start) for start, end in frames]
    text, drop = path.read_text(), ";" in timecodes[0]
    if format in ("edl", "csv"):
        assert re.search("[ ,]".join(timecodes), text)
    stated = {"edl": r"FCM: (\S+)", "xml": "<displayformat>(.*)<", "fcpxml": r'tcFormat="(\w+)'}
    if format in stated:
        assert {word in ("DROP", "DF") for word in re.findall(stated[format], text)} == {drop}


def test_masters_keep_their_own_rates_counting_and_sound_in_one_timeline(masters, tmp_path):
    cuts = [Cut(masters[name], 2, 4) for name in ("25", "silent", "non-drop", "30000/1001", "25")]
    for format in FORMATS:
        write_timeline(cuts, tmp_path / f"mixed.{format}")
    for format, silent_rate in (("otio", 15), ("xml", 25)):
        picture, sound = otio.adapters.read_from_file(str(tmp_path / f"mixed.{format}")).tracks
        clips = list(picture.find_clips())
        assert [round(c.source_range.start_time.rate, 2) for c in clips] == [25, silent_rate, 29.97, 29.97, 25]
        starts = [c.source_range.start_time - c.media_reference.available_range.start_time for c in clips]
        assert [start.to_seconds() for start in starts] == pytest.approx([2] * 5, abs=0.01)
        heard = [clip.range_in_parent().start_time.to_seconds() for clip in sound.find_clips()]
        assert heard == pytest.approx([0, 4, 6, 8], abs=0.02)

    xml = ElementTree.parse(tmp_path / "mixed.xml")
    items = {item.get("id"): item for item in xml.iter("clipitem")}
    assert len(items) == 9 and len(xml.findall(".//link")) == 16 and xml.findtext(".//format//width") == "32"
    for item in items.values():
        assert all(items[link.text].findtext("start") == item.findtext("start") for link in item.iter("linkclipref"))

    events = re.findall(r"^(?:FCM: (\S+)|\d{3} +AX +(\S+) +C +(\S+))", (tmp_path / "mixed.edl").read_text(), re.M)
    assert [" ".join(filter(None, event)) for event in events] == [
        *("NON-DROP", "AA/V 01:00:02:00", "V 00:00:02:00", "AA/V 01:00:02:00"),
        *("DROP", "AA/V 01:00:02;00", "NON-DROP", "AA/V 01:00:02:00"),
    ]
    assert len(otio.adapters.read_from_file(str(tmp_path / "mixed.edl"), rate=30000 / 1001).tracks[0]) == 5

    fcpxml = ElementTree.parse(tmp_path / "mixed.fcpxml")
    assert [clip.get("offset") for clip in fcpxml.iter("asset-clip")] == [f"{3600 + 2 * n}s" for n in range(5)]
    assert [asset.get("hasAudio") for asset in fcpxml.iter("asset")] == ["1", "0", "1", "1"]


def test_names_stay_text(masters, tmp_path):
    video = tmp_path / "=1+1 <b>\n002  AX \udce9.mov"
    video.symlink_to(masters["25"])
    for format in FORMATS:
        write_timeline([Cut(video, 0, 1), Cut(video, 1, 2, '@"<x>" &\x07')], path := tmp_path / f"a.{format}")
        assert len(read_back(path, 25)) == 2
    names = [row["name"] for row in csv.DictReader((tmp_path / "a.csv").read_text().splitlines())]
    assert names == ["'=1+1 <b> 002  AX  .mov", '\'@"<x>" & ']
    assert [c.get("name") for c in ElementTree.parse(tmp_path / "a.fcpxml").iter("asset-clip")][1] == '@"<x>" & '
    assert video.as_uri() in (tmp_path / "a.xml").read_text()


@pytest.mark.parametrize("format", FORMATS)
def test_a_timeline_replaces_only_an_earlier_one(masters, tmp_path, format):
    path, cut = tmp_path / f"a.{format}", Cut(masters["25"], 0, 1)
    write_timeline([cut], path)
    write_timeline([cut, cut], path)
    assert len(read_back(path, 25)) == 2
    path.write_text("an editor's work")
    with pytest.raises(UserError, match="is not a timeline as this workspace wrote it"):
        write_timeline([cut], path)
    assert path.read_text() == "an editor's work"


def test_an_offline_master_needs_its_description(masters, tmp_path):
    away, path = tmp_path / "unplugged.mov", tmp_path / "a.otio"
    with pytest.raises(UserError, match=r"unplugged\.mov: No such file"):
        write_timeline([Cut(away, 0, 1)], path)
    write_timeline([Cut(away, 0, 1, description=describe(masters["25"]))], path)
    assert read_back(path, 25) == [(away, 90000, 25)]


@given(st.sampled_from(SMPTE_RATES), st.booleans(), st.integers(0, 2_000_000))
def test_timecodes_are_counted_as_opentimelineio_counts_them(rate, drop, frames):
    base = Timebase(rate, drop and rate.numerator in (30000, 60000))
    assert base.frames(base.timecode(frames)) == frames
