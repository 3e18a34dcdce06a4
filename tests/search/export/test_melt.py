"""The whole way: a timeline is rendered by `melt`, the engine of Shotcut and Kdenlive, and compared with the cuts."""

import os
import subprocess
from fractions import Fraction
from xml.etree import ElementTree

import av
import numpy as np
import pytest
from mamba_vmr.search.export import export_timeline
from mamba_vmr.storage.workspace import Workspace
from support.masters import Choice, find_cut, numbered
from support.servers import program
from support.videos import ffmpeg, number

SEQUENCE_RATE = 25
# Each master's rate, its options, the pitch of its sound, and the frames that are chosen.
MASTERS = {
    "Tom & Zoë's #1?.mov": ("25", ["-timecode", "01:00:00:00"], 400, range(40, 111)),
    "drop-frame.mov": ("30000/1001", ["-timecode", "16:37:10;02"], 600, range(40, 112)),
    "fast.mp4": ("60", [], 800, range(101, 200)),
    "slow.mkv": ("12", [], 1000, range(13, 37)),
    "broadcast.ts": ("25", [], 1200, range(50, 75)),
    "sideways.mov": ("24000/1001", ["-vf", "transpose=cclock"], 1400, range(24, 61)),
}


def tone_during(pitch, start_s, end_s):
    """It sounds only in the chosen moment, with a tone of 3 kHz around it."""
    return ["-f", "lavfi", "-i", f"aevalsrc='0.3*sin(2*PI*t*if(between(t,{start_s},{end_s}),{pitch},3000))':d=5"]


@pytest.fixture
def choices(tmp_path):
    choices = []
    for name, (rate, options, pitch, frames) in MASTERS.items():
        # As in a hit, the times are rounded to milliseconds.
        start_s, end_s = (float(frame / Fraction(rate)) for frame in (frames.start, frames.stop))
        video = tmp_path / name
        numbered(video, rate, int(5 * Fraction(rate)), *tone_during(pitch, start_s, end_s), *options)
        if name == "sideways.mov":
            stored = video.rename(tmp_path / "stored.mov")
            ffmpeg("-i", stored, "-c", "copy", "-metadata:s:v", "rotate=270", video)
        with av.open(video) as container:  # Its sound may begin before its picture.
            picture = container.streams.video[0]
            late_s = float(picture.start_time * picture.time_base) - container.start_time / av.time_base
        choices.append(Choice(video, round(start_s + late_s, 3), round(end_s + late_s, 3)))
    ffmpeg(*tone_during(1600, 1, 2), tmp_path / "interview.mov")
    return [*choices, Choice(tmp_path / "interview.mov", 1, 2)]


def render(timeline):
    """The grey pictures, and the sound as mono at 8 kHz."""
    output = timeline.with_name("rendered.mkv")
    consumer = [f"avformat:{output}", "vcodec=ffv1", "acodec=pcm_s16le", "real_time=0"]
    environment = os.environ | {"QT_QPA_PLATFORM": "offscreen"}
    subprocess.run([program("melt"), "-quiet", timeline, "-consumer", *consumer], check=True, env=environment)
    with av.open(output) as container:
        pictures = [frame.to_ndarray(format="gray") for frame in container.decode(video=0)]
    ffmpeg("-i", output, "-ac", 1, "-ar", 8000, "-f", "f32le", raw := timeline.with_suffix(".raw"))
    return pictures, np.fromfile(raw, np.float32)


def test_melt_renders_the_chosen_frames_and_sound_and_no_others(choices, tmp_path):
    timeline = tmp_path / "selects.mlt"
    export_timeline(choices, find_cut, timeline, Workspace(tmp_path / "workspace"))
    pictures, sound = render(timeline)
    entries = ElementTree.parse(timeline).findall("playlist[@id='playlist0']/entry")
    lengths = [int(entry.get("out")) - int(entry.get("in")) + 1 for entry in entries]
    assert len(pictures) == sum(lengths)

    position = 0
    expected = [*MASTERS.values(), (None, None, 1600, None)]
    for choice, length, (rate, _, pitch, frames) in zip(choices, lengths, expected, strict=True):
        assert length == pytest.approx((choice.end_s - choice.start_s) * SEQUENCE_RATE, abs=2.1), choice
        shown = pictures[position : position + length]
        if frames is None:
            assert np.max(shown) < 30
        else:
            numbers = [number(picture[:, 32:128]) for picture in shown]
            step = Fraction(rate) / SEQUENCE_RATE
            assert set(numbers) <= set(frames), choice
            assert numbers == pytest.approx([frames.start + n * step for n in range(length)], abs=step + 0.5), choice
            assert step != 1 or numbers == list(frames), choice
        # One row for each frame. The first and last may hold a codec's blur of the sound around the moment.
        rows = sound[position * 320 : (position + length) * 320].reshape(length, 320)[1:-1]
        assert set(np.abs(np.fft.rfft(rows)).argmax(1) * SEQUENCE_RATE) == {pitch}, choice
        position += length
