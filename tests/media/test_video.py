import importlib.util
import re
import sys
import threading

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mamba_vmr.base import limits
from mamba_vmr.base.clock import Clock, clip_count
from mamba_vmr.base.errors import RowError
from mamba_vmr.media.clips import thumbnail, write_clip
from mamba_vmr.media.decord_frames import sample_with_decord
from mamba_vmr.media.frames import sample_frames, sample_video
from mamba_vmr.media.pictures import read_picture
from mamba_vmr.model.encoders.framing import Framing
from mamba_vmr.tasks.video.embed import ahead
from PIL import Image
from support.videos import encode, ffmpeg, frame, number

SQUARE = Framing(64, 64)
MIDDLES = list(range(5, 80, 10))
H264 = ["-c:v", "libx264", "-bf", "3", "-x264-params", "b-adapt=0:scenecut=0:keyint=25"]
FILES = {
    "plain.mp4": H264,
    "Été [1] 'it's' \"so\".MOV": H264,
    "plain.mkv": H264,
    "b-frames.avi": H264,
    "mpeg4.avi": ["-c:v", "mpeg4", "-q:v", "3", "-bf", "2"],
    "hevc.mp4": ["-c:v", "libx265"],
    "ten-bit.mkv": ["-c:v", "libx265", "-pix_fmt", "yuv420p10le"],
    "vp8.webm": ["-c:v", "libvpx"],
    "vp9.webm": ["-c:v", "libvpx-vp9"],
    "av1.mp4": ["-c:v", "libaom-av1", "-cpu-used", "8"],
    "dvd.vob": ["-c:v", "mpeg2video", "-q:v", "3", "-bf", "2"],
    "camera.mxf": ["-c:v", "mpeg2video", "-q:v", "3", "-vf", "fps=50"],
    "camcorder.MOD": ["-c:v", "mpeg2video", "-q:v", "3", "-f", "vob"],
    "camcorder.TOD": ["-c:v", "mpeg2video", "-q:v", "3", "-f", "mpegts", "-mpegts_m2ts_mode", "1"],
    "round.insv": [*H264, "-f", "mp4"],
    "tape.dv": ["-vf", "fps=25:round=down,pad=170:96:5,scale=720:576,setdar=16/9"],
    "old.rmvb": ["-c:v", "rv20", "-q:v", "3", "-f", "rm"],
    "windows.wmv": ["-c:v", "wmv2", "-q:v", "3"],
    "flash.flv": ["-c:v", "flv", "-q:v", "3"],
    "recorder.h264": H264,
    "recorder.hevc": ["-c:v", "libx265"],
    "late.ts": [*H264, "-output_ts_offset", "10"],
    "late.mp4": [*H264, "-output_ts_offset", "10"],
    "late.mkv": [*H264, "-output_ts_offset", "10"],
    "anamorphic.mp4": [*H264, "-vf", "scale=320:96,setsar=1/2"],
    "anamorphic.mkv": [*H264, "-vf", "scale=320:96,setsar=1/2"],
}


def shown(samples):
    samples = list(samples)
    return [number(sample.picture) for sample in samples], round(samples[-1].until_s, 2)


@pytest.mark.parametrize("name", FILES)
def test_samples_previews_and_cuts_are_at_a_players_times(tmp_path, name):
    video = encode(tmp_path / name, *FILES[name])
    assert shown(sample_video(video, 1.0, SQUARE)) == (MIDDLES, 8.0)
    (tmp_path / "still.jpg").write_bytes(thumbnail(video, 5.25))
    assert number(read_picture(tmp_path / "still.jpg", SQUARE)) == 52
    write_clip(video, 3.0, 6.0, tmp_path / "cut.mp4")
    assert shown(sample_video(tmp_path / "cut.mp4", 1.0, SQUARE))[0] == [35, 45, 55]


@pytest.mark.parametrize("offset_s", [0, 5000])
def test_joined_recordings_play_one_after_the_other(tmp_path, offset_s):
    parts = [encode(tmp_path / f"{n}.ts", *H264, "-output_ts_offset", n * offset_s, frames=200) for n in range(3)]
    (video := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert shown(sample_video(video, 1.0, SQUARE)) == (3 * list(range(5, 200, 10)), 60.0)
    (tmp_path / "still.jpg").write_bytes(thumbnail(video, 45.25))
    assert number(read_picture(tmp_path / "still.jpg", SQUARE)) == 52
    write_clip(video, 38.0, 42.0, tmp_path / "cut.mp4", duration_s=60)
    assert shown(sample_video(tmp_path / "cut.mp4", 1.0, SQUARE))[0] == [185, 195, 5, 15]


def test_variable_frame_rate(tmp_path):
    video = encode(tmp_path / "vfr.mp4", *H264, "-vf", "select='lt(n,20)+gt(n,48)+eq(n,31)'", "-fps_mode", "vfr")
    assert shown(sample_video(video, 1.0, SQUARE))[0] == [5, 15, 19, 31, 31, 55, 65, 75]
    write_clip(video, 3.3, 4.7, tmp_path / "still.mp4")
    assert shown(sample_video(tmp_path / "still.mp4", 0.5, SQUARE)) == ([31] * 3, 1.4)


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_rotated_phone_video_is_upright(tmp_path, turns):
    sideways = encode(tmp_path / "sideways.mp4", *H264, "-vf", ",".join(["transpose=clock"] * turns))
    with av.open(str(sideways)) as source, av.open(str(tmp_path / "phone.mp4"), "w") as out:
        stream = out.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(90 * turns)
        for packet in source.demux():
            if packet.size:
                packet.stream = stream
                out.mux(packet)
    ffmpeg("-i", tmp_path / "phone.mp4", tmp_path / "as-played.mp4")
    assert shown(sample_video(tmp_path / "phone.mp4", 1.0, SQUARE)) == shown(
        sample_video(tmp_path / "as-played.mp4", 1.0, SQUARE)
    )


@pytest.fixture
def plain(tmp_path):
    return encode(tmp_path / "plain.mp4", *H264, "-movflags", "faststart")


def test_an_edit_list_hides_what_was_trimmed(plain, tmp_path):
    ffmpeg("-ss", 2, "-i", plain, "-c", "copy", tmp_path / "trimmed.mp4")
    assert shown(sample_video(tmp_path / "trimmed.mp4", 1.0, SQUARE)) == (MIDDLES[2:], 6.0)
    with pytest.raises(RowError, match="decord misreads files trimmed by an edit list"):
        list(sample_with_decord(tmp_path / "trimmed.mp4", 1.0, SQUARE, 30))


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_cover_art_and_a_longer_sound_track_change_nothing(plain, tmp_path, suffix):
    Image.fromarray(frame(255)).save(tmp_path / "cover.png")
    inputs = [
        "-i",
        tmp_path / "cover.png",
        "-i",
        plain,
        "-f",
        "lavfi",
        "-i",
        "sine=d=12",
        "-map",
        0,
        "-map",
        1,
        "-map",
        2,
    ]
    ffmpeg(
        *inputs,
        "-c:v",
        "copy",
        "-c:a",
        "flac",
        "-strict",
        "-2",
        "-disposition:v:0",
        "attached_pic",
        tmp_path / f"covered.{suffix}",
    )
    assert shown(sample_video(tmp_path / f"covered.{suffix}", 1.0, SQUARE)) == (MIDDLES, 8.0)


@pytest.mark.parametrize(("frames", "expected"), [(1, [0]), (4, [3]), (10, [5]), (11, [5]), (16, [5, 15])])
def test_very_short_videos(tmp_path, frames, expected):
    assert shown(sample_video(encode(tmp_path / "short.mp4", *H264, frames=frames), 1.0, SQUARE)) == (
        expected,
        frames / 10,
    )


@pytest.mark.parametrize("name", ["cut.mp4", "cut.mkv", "cut.avi"])
def test_a_file_that_was_cut_short_is_reported(tmp_path, name):
    video = encode(
        tmp_path / name, "-c:v", "libx264", "-g", 1, *["-movflags", "faststart"] * name.endswith("4"), frames=250
    )
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 6 // 10])
    samples = list(sample_video(video, 1.0, SQUARE))
    assert re.match(r"ends at 1\d\.\d s of the 25\.0 s", samples[-1].shortfall)
    assert shown(samples[:10])[0] == list(range(5, 100, 10))


@pytest.mark.parametrize(
    "content",
    [
        "",
        "hello",
        "ffconcat version 1.0\nfile plain.mp4\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\nplain.mp4\n#EXT-X-ENDLIST\n",
    ],
)
def test_text_and_playlists_that_pose_as_videos_open_nothing(plain, content):
    plain.with_name("posing.mp4").write_text(content)
    with pytest.raises(RowError, match="not a video"):
        list(sample_video(plain.with_name("posing.mp4"), 1.0, SQUARE))


def test_videos_past_a_limit_are_refused_before_decoding(plain, tmp_path, monkeypatch):
    ffmpeg("-itsscale", 50000, "-i", plain, "-c", "copy", tmp_path / "endless.mkv")
    with pytest.raises(RowError, match="hours is over the limit of 48"):
        next(sample_video(tmp_path / "endless.mkv", 1.0, SQUARE))
    monkeypatch.setattr(limits, "FRAME_PIXELS", 100)
    with pytest.raises(RowError, match="frames of 160x96 are over the limit"):
        next(sample_video(plain, 1.0, SQUARE))


def test_a_decoder_that_hangs_meets_its_deadline():
    with pytest.raises(RowError, match="no frame within") as caught:
        list(ahead((threading.Event().wait(3) for _ in range(1)), 0.1))
    assert not caught.value.permanent


def test_decord_gives_the_same_frames_in_another_process_or_refuses(plain, tmp_path):
    if not importlib.util.find_spec("decord"):
        pytest.skip("needs decord")
    variable = encode(tmp_path / "vfr.mp4", *H264, "-vf", "select='lt(n,20)+gt(n,48)'", "-fps_mode", "vfr")
    for video in (
        plain,
        variable,
        *(encode(tmp_path / name, *FILES[name]) for name in ("vp9.webm", "late.mp4", "anamorphic.mp4")),
    ):
        assert shown(sample_with_decord(video, 1.0, SQUARE, 30)) == shown(sample_video(video, 1.0, SQUARE))
    assert "decord" not in sys.modules
    for name, kind in (("hevc.mp4", "HEVC"), ("av1.mp4", "AV1"), ("late.ts", "MPEG-TS")):
        with pytest.raises(RowError, match=f"decord misreads {kind}"):
            list(sample_with_decord(encode(tmp_path / name, *FILES[name]), 1.0, SQUARE, 30))


def test_a_folder_of_frames_is_read_in_the_order_of_their_numbers(tmp_path):
    for index in range(18):
        Image.fromarray(frame(index)).save(tmp_path / f"{index + 1}.jpg")
    assert shown(sample_frames(tmp_path, 3, 1.5, SQUARE)) == ([2, 6, 11, 15], 6.0)


@given(st.floats(0.04, 1e5), st.floats(0.1, 10), st.integers(-2, 2), st.floats(0, 1))
def test_seconds_and_clips_convert_both_ways_and_never_pass_the_duration(duration_s, clip_seconds, extra_rows, share):
    clips = clip_count(duration_s, clip_seconds)
    assert clips == 1 or abs(clips * clip_seconds - duration_s) <= clip_seconds / 2 + 1e-6
    clock = Clock(max(1, clips + extra_rows), clip_seconds, duration_s)
    assert clock.to_seconds(clock.to_clips(share * duration_s)) == pytest.approx(share * duration_s, abs=1e-6)
    assert clock.to_seconds([-1, clock.clips, clock.clips + 5]).tolist() == [0, duration_s, duration_s]
    whole = np.arange(min(clock.clips, clips, 50))
    np.testing.assert_allclose(clock.to_seconds(whole), whole * clip_seconds)
