"""Timelines are read back with OpenTimelineIO, and checked against facts from the editing programs' own files."""

import csv
import json
import re
import struct
from fractions import Fraction
from pathlib import Path
from urllib.parse import unquote, urlparse
from xml.etree import ElementTree

import opentimelineio as otio
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.media.probe import describe
from mamba_vmr.media.timecodes import Timebase
from mamba_vmr.search import UserError
from mamba_vmr.search.export import FORMATS, Cut, export_clips, export_timeline, from_header, to_header
from mamba_vmr.search.export.sequence import DROP_FRAME_RATES, STANDARD_RATES
from mamba_vmr.storage.workspace import Workspace
from support.masters import Choice, find_cut
from support.videos import ffmpeg

# The start timecode, its count of frames, and the timecodes of 2 s and of 61 s into the file.
MASTERS = {
    "24000/1001": ("01:00:00:00", 86400, "01:00:02:00", "01:01:00:23"),
    "25": ("01:00:00:00", 90000, "01:00:02:00", "01:01:01:00"),
    "30000/1001": ("01:00:00;00", 107892, "01:00:02;00", "01:01:01;00"),
}


@pytest.fixture
def write(tmp_path):
    def write(suffix, *choices, find_cut=find_cut, **options):
        path = tmp_path / f"selects.{suffix}"
        export_timeline([Choice(*c) for c in choices], find_cut, path, Workspace(tmp_path / "workspace"), **options)
        return path

    return write


def master(path, rate, *options, sound="stereo", seconds=8, size="32x18"):
    inputs = ["-f", "lavfi", "-i", f"color=s={size}:r={rate}:d={seconds}"]
    if sound:
        inputs += ["-f", "lavfi", "-i", f"anullsrc=r=8000:cl={sound}:d={seconds}"]
    ffmpeg(*inputs, "-preset", "ultrafast", *options, f"file:{path}")
    return path


def sound_only(path, *options):
    ffmpeg("-f", "lavfi", "-i", "sine=d=8", *options, path)
    return path


@pytest.fixture(scope="module")
def masters(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masters")
    made = {
        rate: master(folder / f"Tom & Zoë's #{rate[:2]}.mov", rate, "-timecode", timecode, seconds=64)
        for rate, (timecode, *_) in MASTERS.items()
    }
    made["non-drop"] = master(folder / "non-drop.mov", "30000/1001", "-timecode", "01:00:00:00", sound="mono")
    made["silent"] = master(folder / "silent.mkv", 15, sound=None)
    made["sound"] = sound_only(folder / "interview.mov")
    return made


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def seconds_of(element, name):
    return Fraction(element.get(name).removesuffix("s"))


def read_back(path, rate):
    """Each clip's file, its first frame counted from timecode 0, and its count of frames."""
    if path.suffix == ".csv":
        clips = []
        for row in rows_of(path):
            start, end = (otio.opentime.from_timecode(row[f"source_{e}"], float(rate)).value for e in ("in", "out"))
            clips.append((Path(row["file"]), start, end - start))
        return clips
    read = otio.adapters.read_from_file(str(path), **{"rate": float(rate)} if path.suffix == ".edl" else {})
    if isinstance(read, otio.schema.SerializableCollection):
        (read,) = read
    clips = list(read.video_tracks()[0].find_clips())
    targets = [clip.media_reference.target_url for clip in clips]
    files = [Path(unquote(urlparse(target).path) if target.startswith("file:") else target) for target in targets]
    if path.suffix == ".fcpxml":  # The adapter reads 23.976 frames a second as 23, so the frames come from the text.
        elements = zip(files, ElementTree.parse(path).iter("asset-clip"), strict=True)
        return [(file, seconds_of(e, "start") * rate, seconds_of(e, "duration") * rate) for file, e in elements]
    assert all(clip.source_range.start_time.rate == pytest.approx(float(rate)) for clip in clips)
    spans = [clip.source_range for clip in clips]
    return [(f, round(s.start_time.value, 3), round(s.duration.value, 3)) for f, s in zip(files, spans, strict=True)]


READ_BACK = [suffix for suffix in FORMATS if suffix != "mlt"]  # `test_melt.py` renders that one.


@pytest.mark.parametrize("suffix", READ_BACK)
@pytest.mark.parametrize("name", MASTERS)
def test_a_timeline_read_back_gives_the_same_files_and_frames(masters, write, name, suffix):
    video, rate, (_, first, *timecodes) = masters[name], Fraction(name), MASTERS[name]
    path = write(suffix, (video, 3, 60), (video, 0.5, 4), (video, 0.5, 4), (video, 62, 63.9), handles_s=1)
    spans = [(2, 61), (0, 5), (0, 5), (61, describe(video).picture_end_s)]
    frames = [(round(start * rate), round(end * rate)) for start, end in spans]
    assert read_back(path, rate) == [(video, first + start, end - start) for start, end in frames]
    text = path.read_text("utf-8")
    if suffix in ("edl", "csv"):
        assert re.search("[ ,]".join(timecodes), text)
    stated = {"edl": r"FCM: (\S+)", "xml": "<displayformat>(.*)<", "fcpxml": r'tcFormat="(\w+)'}
    if suffix in stated:
        assert {word in ("DROP", "DF") for word in re.findall(stated[suffix], text)} == {";" in timecodes[0]}


def test_masters_keep_their_own_rates_counting_and_sound_in_one_timeline(masters, write):
    cuts = [(masters[name], 2, 4) for name in ("25", "silent", "non-drop", "30000/1001", "25")]
    for suffix, rates in (("otio", [25, 15, 29.97, 29.97, 25]), ("xml", [25] * 5)):
        picture, sound, *_ = otio.adapters.read_from_file(str(write(suffix, *cuts))).tracks
        clips = list(picture.find_clips())
        assert [round(clip.source_range.duration.rate, 2) for clip in clips] == rates
        starts = [c.source_range.start_time - c.media_reference.available_range.start_time for c in clips]
        assert [start.to_seconds() for start in starts] == pytest.approx([2] * 5, abs=0.041)
        heard = [clip.range_in_parent().start_time.to_seconds() for clip in sound.find_clips()]
        assert heard == pytest.approx([0, 4, 6, 8], abs=0.09)

    edl = write("edl", *cuts)
    events = re.findall(r"^(?:FCM: (\S+)|\d{3} +AX +(\S+) +C +(\S+))", edl.read_text("utf-8"), re.M)
    assert [" ".join(filter(None, event)) for event in events] == [
        *("NON-DROP", "AA/V 01:00:02:00", "V 00:00:02:00", "B 01:00:02:00"),
        *("DROP", "AA/V 01:00:02;00", "NON-DROP", "AA/V 01:00:02:00"),
    ]
    assert len(otio.adapters.read_from_file(str(edl), rate=30000 / 1001).tracks[0]) == 5

    fcpxml = ElementTree.parse(write("fcpxml", *cuts))
    assert [clip.get("offset") for clip in fcpxml.iter("asset-clip")] == [f"{3600 + 2 * n}s" for n in range(5)]
    assert [asset.get("audioChannels") for asset in fcpxml.iter("asset")] == ["2", None, "1", "2"]
    assert [rate.attrib for rate in fcpxml.iter("conform-rate")] == [{"scaleEnabled": "0", "srcFrameRate": "29.97"}] * 2


def test_an_fcpxml_project_lies_in_a_library_and_an_event_as_resolve_needs(masters, write):
    root = ElementTree.parse(write("fcpxml", (masters["25"], 0, 1))).getroot()
    assert [child.tag for child in root] == ["resources", "library"]
    assert root.find("library/event/project/sequence/spine/asset-clip") is not None


def test_otio_names_a_plain_path_as_resolve_needs_and_is_what_opentimelineio_writes(masters, write):
    path = write("otio", (masters["25"], 0, 1), (masters["silent"], 0, 1))
    timeline = otio.adapters.read_from_file(str(path))
    assert next(iter(timeline.find_clips())).media_reference.target_url == str(masters["25"])

    def without_colours(fields):  # Older readers do not know this field.
        return {name: value for name, value in fields.items() if name != "color"}

    rewritten = json.loads(otio.adapters.write_to_string(timeline), object_hook=without_colours)
    assert json.loads(path.read_text("utf-8")) == rewritten


def test_premiere_and_resolve_read_in_and_out_in_the_sequences_frames(tmp_path, write):
    slow, fast = master(tmp_path / "30.mov", 30), master(tmp_path / "60.mov", 60, seconds=64)
    xml = ElementTree.parse(write("xml", (slow, 0, 1), (slow, 1, 2), (fast, 60, 62)))
    for item in xml.iterfind(".//clipitem[name='60.mov']"):
        values = [item.findtext(tag) for tag in ("in", "out", "start", "end", "rate/timebase", "duration")]
        assert values == ["1800", "1860", "60", "120", "30", "1920"]
    (file,) = xml.iterfind(".//file[name='60.mov']")
    assert (file.findtext("rate/timebase"), file.findtext("duration")) == ("60", "3840")


def test_xml_has_each_masters_real_channels_on_linked_tracks_as_premiere_exports_them(masters, tmp_path, write):
    four = master(tmp_path / "four.mov", 25, "-map", 0, "-map", 1, "-map", 1, "-ac:a:1", 1, "-c:a", "pcm_s16le")
    xml = ElementTree.parse(write("xml", (masters["non-drop"], 0, 1), (masters["25"], 0, 1), (four, 0, 1)))
    tracks = xml.findall("sequence/media/audio/track")
    assert [
        [(item.get("premiereChannelType"), item.findtext("sourcetrack/trackindex")) for item in track.iter("clipitem")]
        for track in tracks
    ] == [[("mono", "1"), ("stereo", "1"), ("stereo", "1")], [("stereo", "2"), ("stereo", "2")], [("mono", "3")], []]
    assert [(t.get("currentExplodedTrackIndex"), t.findtext("outputchannelindex")) for t in tracks] == [
        ("0", "1"),
        ("1", "2"),
    ] * 2
    assert [count.text for count in xml.iter("channelcount")] == ["1", "2", "3"]
    for item in xml.iter("clipitem"):
        assert item.get("id") in [link.text for link in item.iter("linkclipref")]
        for link in item.iter("link"):
            place = "{}/track[{}]/clipitem[{}]".format(*map(link.findtext, ("mediatype", "trackindex", "clipindex")))
            partner = xml.find(f"sequence/media/{place}")
            assert partner.get("id") == link.findtext("linkclipref")
            assert partner.findtext("start") == item.findtext("start")


def test_only_premiere_is_told_to_turn_and_fit_a_picture(tmp_path, write):
    usual, large = master(tmp_path / "hd.mov", 25, size="64x36"), master(tmp_path / "4k.mov", 25, size="128x72")
    # FFmpeg's tag counts anticlockwise. A phone that is held upright stores a quarter turn clockwise.
    ffmpeg("-i", usual, "-c", "copy", "-metadata:s:v", "rotate=270", upright := tmp_path / "phone.mov")
    cuts = [(video, 0, 1) for video in (usual, usual, large, upright)]
    items = ElementTree.parse(write("xml", *cuts)).findall(".//video/track/clipitem")
    motions = [
        {p.findtext("parameterid"): float(p.findtext("value")) for p in item.iterfind("filter/effect/parameter")}
        for item in items
    ]
    assert motions == [{}, {}, {"scale": 50, "rotation": 0}, {"scale": 56.25, "rotation": 90}]
    assert [child.tag for child in items[3]][-5:-2] == ["file", "filter", "link"]
    assert [items[3].findtext(f"file//{side}") for side in ("width", "height")] == ["64", "36"]
    assert "Basic Motion" not in write("xml", *cuts, program="resolve").read_text("utf-8")


def start_in_fcpxml(write, video, **options):
    """In seconds: where the file starts, and where a clip from 2 s starts."""
    fcpxml = ElementTree.parse(write("fcpxml", (video, 2, 3), **options))
    return [seconds_of(fcpxml.find(f".//{tag}"), "start") for tag in ("asset", "asset-clip")]


def test_a_sony_cameras_clock_is_written_for_resolve_and_not_for_final_cut(tmp_path, write):
    """A sound track becomes an `rtmd` track, whose bytes 13 to 17 are hours, minutes, seconds, drop and frames."""
    (tmp_path / "rtmd.raw").write_bytes((bytes(13) + bytes([10, 0, 1, 0, 5])).ljust(8000, b"\0"))
    metadata = ["-f", "u8", "-ar", 8000, "-i", tmp_path / "rtmd.raw", "-c:a", "copy"]
    ffmpeg("-f", "lavfi", "-i", "color=s=32x18:r=25:d=4", *metadata, video := tmp_path / "C0001.mov")
    video.write_bytes(video.read_bytes().replace(b"raw ", b"rtmd").replace(b"soun", b"meta"))
    assert describe(video).timecode == "10:00:01:05"
    assert start_in_fcpxml(write, video) == start_in_fcpxml(write, video, program="final-cut") == [0, 2]
    assert start_in_fcpxml(write, video, program="resolve") == [Fraction("36001.2"), Fraction("36003.2")]


def test_a_timecode_track_counts_as_its_sample_says_whatever_its_drop_frame_flag(tmp_path, write):
    whole_rate = master(tmp_path / "30.mov", 30, "-timecode", "16:37:10;02")
    assert start_in_fcpxml(write, whole_rate)[0] == Fraction("59770.2")
    assert rows_of(write("csv", (whole_rate, 2, 3)))[0]["source_in"] == "16:37:12;02"

    invalid = master(tmp_path / "24.mov", 24, "-timecode", "19:36:00:06")
    data = bytearray(invalid.read_bytes())
    struct.pack_into(">I", data, data.rindex(b"tmcd") + 16, 1)
    invalid.write_bytes(data)
    assert describe(invalid).timecode is None
    assert start_in_fcpxml(write, invalid)[0] == Fraction("70560.25")


def test_timecode_at_25_on_a_picture_at_50_counts_at_its_own_rate(tmp_path, write):
    timecode, picture = master(tmp_path / "25.mov", 25, "-timecode", "10:00:00:20"), master(tmp_path / "50.mov", 50)
    streams = ["-map", "0:v", "-map", "1:d", "-c", "copy", "-map_metadata", -1]
    ffmpeg("-i", picture, "-i", timecode, *streams, video := tmp_path / "camera.mov")
    assert start_in_fcpxml(write, video) == [Fraction("36000.8"), Fraction("36002.8")]


def test_timecodes_near_midnight_make_valid_events(tmp_path, write):
    video = master(tmp_path / "late.mov", "30000/1001", "-timecode", "23:59:54:00", seconds=12)
    edl = write("edl", (video, 4, 5), (video, 5, 8), (video, 9, 10))
    assert re.findall(r"C +(\S+) (\S+)", edl.read_text("utf-8")) == [
        ("23:59:58:00", "23:59:59:00"),
        ("23:59:59:00", "24:00:02:00"),
        ("00:00:03:00", "00:00:04:00"),
    ]
    clips = otio.adapters.read_from_file(str(edl), rate=30).tracks[0]
    assert [clip.duration().value for clip in clips] == [30, 90, 30]


@pytest.mark.parametrize("container", ["mov", "mkv"])
def test_a_master_ends_with_its_picture_though_its_sound_goes_on(tmp_path, write, container):
    inputs = ["-f", "lavfi", "-i", "color=s=32x18:r=25:d=4", "-f", "lavfi", "-i", "sine=d=4.5"]
    ffmpeg(*inputs, video := tmp_path / f"camera.{container}")
    (clip,) = otio.adapters.read_from_file(str(write("otio", (video, 3, 4.5)))).video_tracks()[0]
    assert clip.media_reference.available_range.duration.value == 100 == clip.source_range.end_time_exclusive().value


def test_a_phones_file_that_slows_from_30_to_24_frames_a_second_counts_at_30(tmp_path, write):
    slowing = "color=s=32x18:r=120:d=4,select='if(lt(t,0.5),not(mod(n,4)),not(mod(n,5)))'"
    ffmpeg("-f", "lavfi", "-i", slowing, "-fps_mode", "vfr", "-video_track_timescale", 600, video := tmp_path / "a.mov")
    formats = ElementTree.parse(write("fcpxml", (video, 1, 2))).iter("format")
    assert [element.get("frameDuration") for element in formats] == ["1/30s"]


def test_a_recording_with_only_sound_is_a_clip_of_sound_in_every_format(masters, write):
    cuts = [(masters["sound"], 1, 3), (masters["25"], 0, 1)]
    for suffix in ("otio", "xml"):
        picture, sound, *_ = otio.adapters.read_from_file(str(write(suffix, *cuts))).tracks
        assert [type(item).__name__ for item in picture] == ["Gap", "Clip"]
        assert (sound[0].name, sound[0].duration().to_seconds()) == ("interview.mov", 2)
    fcpxml = ElementTree.parse(write("fcpxml", *cuts))
    asset = fcpxml.find(".//asset")
    assert (asset.get("hasVideo"), asset.get("format"), asset.get("hasAudio")) == ("0", None, "1")
    assert [element.get("width") for element in fcpxml.iter("format")] == ["32"]
    assert re.search(r"001 +AX +A +C +00:00:01:00 00:00:03:00", write("edl", *cuts).read_text("utf-8"))


def test_a_cut_that_cannot_be_used_is_named_and_costs_nothing_else(masters, tmp_path, write, caplog):
    (broken := tmp_path / "broken.mov").write_text("no video")
    cuts = [(masters["sound"], 1, 3), (broken, 0, 1), (tmp_path / "gone.mov", 0, 1), (masters["25"], 99, 100)]
    cuts.append((masters["25"], 0, 1))
    assert [row["name"] for row in rows_of(write("csv", *cuts))] == ["interview.mov", masters["25"].name]
    files = export_clips([Choice(*cut) for cut in cuts], find_cut, tmp_path / "clips")
    assert [file.name for file in files] == ["01-interview-1.0s-3.0s.m4a", "05-Tom_Zoë_s_25-0.0s-1.0s.mp4"]
    assert sorted((tmp_path / "clips").iterdir()) == files
    for cause in ("broken.mov: ", "gone.mov", "past the end"):
        assert caplog.text.count(cause) == 2
    with pytest.raises(UserError, match=r"nothing could be exported.*broken\.mov"):
        write("edl", (broken, 0, 1))
    assert not (tmp_path / "selects.edl").exists()


def test_a_program_must_open_the_format(masters, write):
    with pytest.raises(UserError, match=r"Final Cut Pro does not open \.xml; use \.fcpxml"):
        write("xml", (masters["25"], 0, 1), program="final-cut")
    with pytest.raises(UserError, match="give one of final-cut, premiere"):
        write("xml", (masters["25"], 0, 1), program="paint")


def test_names_stay_text(masters, tmp_path, write):
    video = tmp_path / "=1+1 <b>\n002  AX \udce9.mov"
    video.symlink_to(masters["25"])
    cuts = [(video, 0, 1), (video, 1, 2, '@"<x>" &\x07')]
    paths = {suffix: write(suffix, *cuts) for suffix in READ_BACK}
    assert [len(read_back(path, 25)) for path in paths.values()] == [2] * len(paths)
    assert [row["name"] for row in rows_of(paths["csv"])] == ["'=1+1 <b> 002  AX  .mov", '\'@"<x>" & ']
    assert [clip.get("name") for clip in ElementTree.parse(paths["fcpxml"]).iter("asset-clip")][1] == '@"<x>" & '
    assert video.as_uri() in paths["xml"].read_text("utf-8")
    with pytest.raises(UserError, match="cannot hold its name"):
        write("mlt", *cuts)


def test_a_timeline_replaces_only_an_earlier_one(masters, write):
    cut = (masters["25"], 0, 1)
    write("xml", cut)
    path = write("xml", cut, cut)
    assert len(read_back(path, 25)) == 2
    path.write_text("an editor's work")
    with pytest.raises(UserError, match="is not a timeline as this workspace wrote it"):
        write("xml", cut)
    assert path.read_text() == "an editor's work"


def test_an_offline_master_is_written_from_the_header_that_any_release_stored(masters, tmp_path, write):
    away = tmp_path / "unplugged.mov"
    with pytest.raises(UserError, match=r"unplugged\.mov: No such file"):
        write("otio", (away, 0, 1))
    header = to_header(describe(masters["25"]))
    assert from_header(header) == describe(masters["25"])._replace(recorded=None)
    earlier_header = json.dumps(dict(list(json.loads(header).items())[:7]))
    for stored in (header, earlier_header):
        path = write("otio", (away, 0, 1), find_cut=lambda *_, h=stored: Cut(away, 0, 1, "", from_header(h)))
        assert read_back(path, 25) == [(away, 90000, 25)]


@given(st.sampled_from(STANDARD_RATES), st.booleans(), st.integers(0, 2_000_000))
def test_timecodes_are_counted_as_opentimelineio_counts_them(rate, drop_frame, frames):
    timebase = Timebase(rate, drop_frame and rate in DROP_FRAME_RATES)
    label = timebase.to_label(frames)
    assert label == otio.opentime.RationalTime(frames, float(rate)).to_timecode(float(rate), timebase.drop_frame)
    assert timebase.to_frames(label) == frames
