"""CEA-608 captions. FFmpeg's own command puts them into each kind of file."""

import av
import pytest
from mamba_vmr.media.captions import has_captions
from mamba_vmr.media.subtitle_files import NO_SUBTITLES, UNNAMED_LANGUAGE
from mamba_vmr.media.text_tracks import read_text_track
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.settings import DatasetSettings, Settings
from mamba_vmr.tasks.tracks.choose import choose_subtitles
from mamba_vmr.tasks.tracks.read_subtitles import ReadTrack
from support.videos import encode, ffmpeg

LOAD, SHOW, ERASE, LAST_ROW, ROLL_UP, NEW_ROW = (b"\x14" + bytes([code]) for code in b"\x20\x2f\x2c\x70\x25\x2d")
POP_ON = {
    0: LOAD + LAST_ROW + b"Open the door.",
    30: SHOW,
    60: ERASE,
    61: LOAD + LAST_ROW + b"Who is it?",
    90: SHOW,
}
"""What is sent from each frame on, two bytes to a frame. The second caption stays until the end."""
FRAMES = 120


def pairs_by_frame(script):
    with_parity = {
        frame: bytes(byte if byte.bit_count() % 2 else byte | 0x80 for byte in sent) for frame, sent in script.items()
    }
    return {
        frame + first // 2: sent[first : first + 2]
        for frame, sent in with_parity.items()
        for first in range(0, len(sent), 2)
    }


def captioned(folder, script):
    """MPEG-2 at 30 frames a second, with A/53 user data before each frame's first slice."""
    plain, target, pairs = folder / "plain.ts", folder / "mpeg2.ts", pairs_by_frame(script)
    ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x48:r=30", "-frames", FRAMES, "-c:v", "mpeg2video", plain)
    with av.open(plain) as source, av.open(target, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            user_data = b"\0\0\1\xb2GA94\x03\x42\xff\xfc" + pairs.get(number, b"\x80\x80") + b"\xfa\0\0\xff"
            changed = av.Packet(bytes(packet).replace(b"\0\0\1\1", user_data + b"\0\0\1\1", 1))
            changed.pts, changed.dts, changed.time_base = packet.pts, packet.dts, packet.time_base
            changed.stream = stream
            output.mux(changed)
    return target


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("captions")
    mpeg2 = captioned(folder, POP_ON)
    ffmpeg("-i", mpeg2, "-c:v", "libx264", "-a53cc", 1, "-x264-params", "b-adapt=0", folder / "h264.mp4")
    pairs = pairs_by_frame(POP_ON) | {100: b"\x80\x80"}  # FFmpeg drops the track's last sample.
    rows = [f"00:00:{frame // 30:02}:{frame % 30:02}\t{pair.hex()}" for frame, pair in pairs.items()]
    (folder / "a.scc").write_text("\n\n".join(["Scenarist_SCC V1.0", *rows, ""]))
    ffmpeg("-i", folder / "plain.ts", "-i", folder / "a.scc", "-c:s", "copy", folder / "track.mov")
    return folder


@pytest.mark.parametrize("name", ["mpeg2.ts", "h264.mp4", "track.mov"])
def test_captions_are_read_with_their_times(videos, name):
    lines = read_text_track(videos / name, "en", NO_SUBTITLES)
    assert [line.text for line in lines] == ["Open the door.", "Who is it?"]
    assert [time_s for line in lines for time_s in line[1:]] == pytest.approx([1, 2, 3, 4], abs=0.05)
    assert has_captions(videos / name)
    assert read_text_track(videos / name, "en", UNNAMED_LANGUAGE) == []


def test_rolling_captions_are_said_once(tmp_path):
    rows = [b"Good evening", b"here is the news", b"and the weather."]
    script = {30 * number: ROLL_UP + NEW_ROW + LAST_ROW + row for number, row in enumerate(rows)}
    lines = read_text_track(captioned(tmp_path, script), "en", NO_SUBTITLES)
    assert [line.text.encode() for line in lines] == rows
    assert [line.start_s for line in lines] == pytest.approx([0, 1, 2], abs=0.2)


def test_padding_alone_gives_no_lines(tmp_path):
    assert read_text_track(captioned(tmp_path, {}), "en", NO_SUBTITLES) == []
    assert not has_captions(encode(tmp_path / "plain.mp4", frames=5))


def test_captions_are_chosen_though_an_earlier_release_stored_that_there_is_no_track(videos, tmp_path):
    video, workspace, settings = videos / "h264.mp4", Workspace(tmp_path), Settings(dataset=DatasetSettings(name="set"))
    stage = ReadTrack(settings, workspace)
    earlier_key = stage.content_key(workspace.hashes.of(video), NO_SUBTITLES)
    stage.table.commit([{"key": earlier_key, "variant": stage.variant, **stage.to_row([])._asdict()}], stage.schema())
    key = choose_subtitles(video, 4, settings, workspace).key
    assert stage.stored([key])[key].texts == ["Open the door.", "Who is it?"]
