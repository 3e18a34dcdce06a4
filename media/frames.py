"""Samples of a video, streamed in constant memory: the frame at the middle of each clip, and one of every shot."""

import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ..base.clock import clip_count
from .containers import check_duration, open_video
from .decoding import Decoder, Frame
from .files import FRAME_SUFFIXES
from .pictures import Painter, Prepare, read_picture
from .shots import CONTEXT_S, with_cuts
from .skipping import between_cuts

LARGE_SIDE = 512
"""Sampling by shots lets FFmpeg scale a frame's short side down to this, which is quicker than the encoder's way."""


class Sample(NamedTuple):
    picture: np.ndarray
    """What `prepare` made of the frame."""
    at_s: float
    """When it was taken."""
    start_s: float
    """It stands for the time from here to the next sample's start."""
    until_s: float
    """How far the video is covered. In the last sample, its duration."""
    cut: bool = False
    """Whether a shot other than the first begins at `start_s`."""
    damaged_s: tuple[float, ...] = ()
    """The frames in its time that could not be decoded."""
    shortfall: str | None = None
    """In the last sample of a video that was cut short."""


def sample_video(
    source: Path | IO[bytes], clip_seconds: float, prepare: Prepare, from_s: float = 0.0, by_shots: bool = False
) -> Iterator[Sample]:
    """Those taken at `from_s` or later. They are the same wherever decoding starts."""
    with open_video(source) as container:
        decoder, painter = Decoder(container), Painter(LARGE_SIDE if by_shots else None)
        if by_shots:
            plan = between_cuts(clip_seconds) if decoder.is_large else None
            frames = with_cuts(decoder.frames(max(0.0, from_s - clip_seconds - CONTEXT_S), plan=plan))
        else:
            frames = decoder.frames(from_s, lambda a, b: _middles(b, clip_seconds) > _middles(a, clip_seconds))
        painted = picture = None
        for choice, following in itertools.pairwise(itertools.chain(_chosen(frames, decoder, clip_seconds), [None])):
            assert choice is not None
            frame, at_s, start_s, cut = choice
            if at_s < from_s:
                continue
            if picture is None or frame is not painted:
                painted, picture = frame, prepare(*painter(frame.pixels, decoder.pixel_aspect))
            until_s = following[2] if following else decoder.end_s
            damaged_s = tuple(time_s for time_s in decoder.damaged_until(until_s) if time_s > start_s)
            yield Sample(picture, at_s, start_s, until_s, cut, damaged_s, None if following else decoder.shortfall())


def _chosen(
    frames: Iterator[Frame], decoder: Decoder, clip_seconds: float
) -> Iterator[tuple[Frame, float, float, bool]]:
    """Each sample's frame, `at_s`, `start_s` and `cut`. A shot that holds no clip's middle gives its clearest frame."""
    done, shot_s, clearest, sampled = 0, 0.0, None, False
    for frame, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame is not None
        if frame.cut:
            shot_s, clearest, sampled = frame.time_s, None, False
        if clearest is None or frame.contrast >= clearest.contrast:
            clearest = frame
        due = _middles(following.time_s, clip_seconds) if following else math.floor(decoder.end_s / clip_seconds + 0.5)
        for clip in range(done, due):
            start_s = clip * clip_seconds if sampled else shot_s
            yield frame, (clip + 0.5) * clip_seconds, start_s, not sampled and shot_s > 0
            done, sampled = clip + 1, True
        if not sampled and (following is None or following.cut):
            yield clearest, max(0.0, clearest.time_s), shot_s, shot_s > 0


def _middles(time_s: float, clip_seconds: float) -> int:
    """How many clips have their middle before `time_s`. A frame that starts right at a middle is the one shown."""
    return max(0, math.ceil(time_s / clip_seconds - 0.5 - 1e-6))


def clip_middles(duration_s: float, clip_seconds: float, from_s: float) -> list[float]:
    return [
        (n + 0.5) * clip_seconds for n in range(_middles(from_s, clip_seconds), clip_count(duration_s, clip_seconds))
    ]


def sample_frames(
    folder: Path, frame_rate: float, clip_seconds: float, prepare: Prepare, from_s: float = 0.0
) -> Iterator[Sample]:
    """The middles of the clips in a folder of numbered JPEG frames."""
    files = frame_files(folder)
    duration_s = len(files) / frame_rate
    check_duration(duration_s)
    for at_s in clip_middles(duration_s, clip_seconds, from_s):
        file = files[min(len(files) - 1, int(at_s * frame_rate + 1e-6))]
        yield Sample(read_picture(file, prepare), at_s, at_s - clip_seconds / 2, duration_s)


def frame_files(folder: Path) -> list[Path]:
    files = [f for f in folder.iterdir() if f.suffix.lower() in FRAME_SUFFIXES and not f.name.startswith(".")]
    return sorted(files, key=lambda file: ([int(number) for number in re.findall(r"\d+", file.stem)], file.name))
