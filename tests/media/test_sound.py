"""Sound at its true times. The reference is the `ffmpeg` command's decoding of the undamaged recording."""

import functools
import gc
import os
import subprocess
import tracemalloc

import av
import numpy as np
import psutil
import pytest
from mamba_vmr.media.sound import Sound
from scipy.signal import correlate
from support.servers import program
from support.videos import ffmpeg

RATE = 16000
PICTURE = ["-f", "lavfi", "-i", "testsrc=s=64x48:r=10"]


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Sixteen seconds in which no stretch is like another: a film's, or without the real data, noise."""
    sound = ["-f", "lavfi", "-i", "anoisesrc=c=pink:seed=1,lowpass=3000"]
    if data := os.environ.get("MAMBA_VMR_TEST_DATA"):
        sound = ["-ss", 22, "-i", f"{data}/films/tears_of_steel.webm"]
    path = tmp_path_factory.mktemp("sound") / "source.wav"
    ffmpeg(*sound, "-t", 16, "-af", "aformat=cl=mono", "-ac", 2, path)
    return path


@functools.cache
def reference(path):
    command = [program("ffmpeg"), "-v", "error", "-i", path, "-ac", "1", "-ar", str(RATE), "-f", "f32le", "-"]
    return np.frombuffer(subprocess.run(command, capture_output=True, check=True).stdout, np.float32)


def film(path, source, *options, start=0, seconds=16):
    ffmpeg(*PICTURE, "-ss", start, "-i", source, "-t", seconds, "-pix_fmt", "yuv420p", *options, path)
    return path


def mono(path, start_s=0.0, **more):
    sound = Sound(path)
    return np.hstack(list(sound.samples(sound.tracks[0], RATE, start_s, **more))).mean(0)


def time_of(source, second, heard):
    """Where `heard` holds that second of the source."""
    wanted = reference(source)[second * RATE :][:RATE]
    at = int(np.abs(correlate(heard, wanted, "valid")).argmax())
    assert abs(np.corrcoef(heard[at : at + RATE], wanted)[0, 1]) > 0.7
    return at / RATE


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "aac"), ("a.mkv", "ac3"), ("a.mkv", "libopus"), ("a.ts", "mp2"), ("a.avi", "mp3"), ("a.mpg", "mp2")],
)
def test_a_stretch_starts_where_it_was_asked_to(source, tmp_path, name, codec):
    path = film(tmp_path / name, source, "-c:a", codec, "-r", 25)
    for start_s in (0, 0.7, 9.25):
        heard = mono(path, start_s, end_s=20)
        assert len(heard) == round((20 - start_s) * RATE)
        assert start_s + time_of(source, 10, heard) == pytest.approx(10, abs=0.06)
    assert Sound(path).damage is None


@pytest.mark.parametrize("name", ["gap.mkv", "gap.ts"])
def test_sound_after_a_gap_keeps_its_time(source, tmp_path, name):
    heard = mono(film(tmp_path / name, source, "-c:a", "ac3", "-af", "aselect='not(between(t,2,13))'"))
    assert time_of(source, 14, heard) == pytest.approx(14, abs=0.06)
    assert not heard[3 * RATE : 12 * RATE].any()


def test_joined_recordings_follow_their_picture_through_a_change_of_layout(source, tmp_path):
    first = film(tmp_path / "1.ts", source, "-c:a", "ac3", "-af", "atrim=0:4", seconds=6)
    second = film(tmp_path / "2.ts", source, "-c:a", "ac3", "-ac", 6, "-ar", 32000, start=6, seconds=10)
    (path := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert time_of(source, 2, mono(path)) == pytest.approx(2, abs=0.06)
    assert time_of(source, 12, mono(path)) == pytest.approx(12, abs=0.1)
    assert time_of(source, 12, mono(path, 11)) == pytest.approx(1, abs=0.1)


def test_damaged_packets_are_named_and_the_rest_keeps_its_time(source, tmp_path):
    path = film(tmp_path / "a.mp4", source)
    content = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in container.demux(audio=0):
            if packet.size and 5 <= packet.pts * packet.time_base < 6:
                content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(content)
    sound = Sound(path)
    heard = np.hstack(list(sound.samples(1, RATE))).mean(0)
    assert time_of(source, 12, heard) == pytest.approx(12, abs=0.04)
    assert sound.damage == "its sound is damaged at 5.0 s"


def test_channels_in_opposite_phase_do_not_cancel(source, tmp_path):
    heard = mono(film(tmp_path / "a.mp4", source, "-af", "pan=stereo|c0=c0|c1=-1*c0"))
    assert heard.std() > 0.5 * reference(source).std()
    assert time_of(source, 10, heard) == pytest.approx(10, abs=0.04)


def test_every_microphone_of_a_recorder_is_heard(source, tmp_path):
    heard = mono(film(tmp_path / "a.mkv", source, "-af", "pan=7.1|c3=c0", "-c:a", "pcm_s16le"))
    assert time_of(source, 10, heard) == pytest.approx(10, abs=0.04)


def test_the_default_track_comes_first_and_copies_and_silence_are_passed_over(source, tmp_path):
    mixes = "[1]asplit=4[a][b][c][d];[a]volume=0[silent];[b]areverse[other];[c]volume=0.4,adelay=20:all=1[copy]"
    tracks = [part for name in ("0", "[silent]", "[other]", "[copy]", "[d]") for part in ("-map", name)]
    options = ["-c:a", "aac", "-c:a:2", "ac3", "-ac:a:2", 6, "-disposition:a:0", 0, "-disposition:a:3", "default"]
    sound = Sound(film(tmp_path / "a.mkv", source, "-filter_complex", mixes, *tracks, *options))
    assert sound.tracks == [4, 1, 2, 3]
    assert [list(stretch) for stretch in sound.distinct(RATE, 0, 9)] == [[4, 2], [4, 2]]


def test_an_export_takes_the_first_track_that_can_be_decoded_and_is_not_silent(source, tmp_path):
    tracks = ["-map", 0, "-map", 1, "-map", 1, "-map", 1, "-c:a", "aac", "-c:a:0", "ac3", "-filter:a:1", "volume=0"]
    path = film(tmp_path / "a.mkv", source, *tracks)
    path.write_bytes(path.read_bytes().replace(b"A_AC3", b"A_XYZ"))
    sound = Sound(path)
    heard = np.hstack([frame.to_ndarray() for frame in sound.frames(8, 12.5, RATE)]).mean(0)
    assert (sound.tracks, sound.damage, len(heard)) == ([2, 3], None, 4.5 * RATE)
    assert time_of(source, 10, heard) == pytest.approx(2, abs=0.04)
    path.write_bytes(path.read_bytes().replace(b"A_AAC", b"A_XYZ"))
    assert Sound(path).damage == "its sound is in a codec that cannot be decoded"


def test_an_hour_without_sound_takes_no_memory(tmp_path):
    late = ["-f", "lavfi", "-i", "sine=d=2", "-af", "asetpts='PTS+gte(T,1)*3600/TB'", "-c:a", "flac"]
    ffmpeg(*late, path := tmp_path / "a.mkv")
    tracemalloc.start()
    count = sum(block.shape[1] for block in Sound(path).samples(0, RATE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count / RATE == pytest.approx(3602, abs=0.05)
    assert peak < 2**22


def test_decoding_leaves_no_threads_for_the_collector(source, tmp_path):
    path = film(tmp_path / "a.mp4", source, seconds=2)
    gc.disable()
    try:
        before = psutil.Process().num_threads()
        for _ in range(5):
            mono(path, end_s=1)
        assert psutil.Process().num_threads() <= before
    finally:
        gc.enable()


@pytest.mark.parametrize("suffix", ["wav", "w64", "aiff", "mp3", "m4a", "aac", "flac", "opus", "mka", "caf", "wma"])
def test_a_recording_without_a_picture_is_read(tmp_path, suffix):
    ffmpeg("-f", "lavfi", "-i", "sine=440:d=2", path := tmp_path / f"tone.{suffix}")
    samples = np.hstack(list(Sound(path).samples(0, RATE))).mean(0)[RATE // 2 :][:RATE]
    assert np.abs(np.fft.rfft(samples)).argmax() == 440
