"""Samples of a video, streamed in constant memory: the frame at the middle of each clip, and one of every shot.

`decoding.py` gives the frames, `shots.py` marks the cuts, and `pictures.py` turns a frame into a picture.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from ..base.clock import clip_count
from ..base.iterators import with_next
from .containers import check_duration, open_video
from .decoding import Decoder, Frame
from .files import frame_files
from .pictures import Painter, Prepare, read_picture
from .shots import CONTEXT_S, with_cuts
from .skipping import Plan, between_cuts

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


class _Choice(NamedTuple):
    """A frame that becomes a `Sample`, whose fields of the same names these are."""

    frame: Frame
    at_s: float
    start_s: float
    cut: bool


def sample_video(
    source: Path | IO[bytes], clip_seconds: float, prepare: Prepare, from_s: float = 0.0, by_shots: bool = False
) -> Iterator[Sample]:
    """Those taken at `from_s` or later. They are the same wherever decoding starts."""

    def holds_a_middle(start_s: float, end_s: float) -> bool:
        return _middles_before(end_s, clip_seconds) > _middles_before(start_s, clip_seconds)

    with open_video(source) as container:
        decoder = Decoder(container)
        if by_shots:
            painter = Painter(LARGE_SIDE)
            plan = _plan_for_shots(decoder, clip_seconds)
            frames = with_cuts(decoder.frames(max(0.0, from_s - clip_seconds - CONTEXT_S), plan=plan))
        else:
            painter = Painter()
            frames = decoder.frames(from_s, holds_a_middle)

        painted_frame = picture = None  # A still frame serves several clips, and is prepared once.
        for choice, following in with_next(_choose(frames, decoder, clip_seconds)):
            if choice.at_s < from_s:
                continue
            if picture is None or choice.frame is not painted_frame:
                picture = prepare(*painter(choice.frame.pixels, decoder.pixel_aspect))
                painted_frame = choice.frame
            until_s = following.start_s if following else decoder.end_s
            damaged_s = tuple(time_s for time_s in decoder.damaged_until(until_s) if time_s > choice.start_s)
            shortfall = None if following else decoder.shortfall()
            yield Sample(picture, choice.at_s, choice.start_s, until_s, choice.cut, damaged_s, shortfall)


def _plan_for_shots(decoder: Decoder, clip_seconds: float) -> Plan | None:
    """The larger the frames, the more are skipped. Only large ones may have key frames stand for their clips."""
    if decoder.is_large:
        return between_cuts(clip_seconds)
    return None if decoder.is_small else between_cuts(every_s=0)


def _choose(frames: Iterator[Frame], decoder: Decoder, clip_seconds: float) -> Iterator[_Choice]:
    """The frame at each clip's middle. A shot that holds no middle gives its clearest frame."""
    next_clip = 0
    shot_start_s = 0.0
    shot_has_sample = False
    clearest = None
    for frame, following in with_next(frames):
        if frame.cut:
            shot_start_s = frame.time_s
            shot_has_sample = False
            clearest = None
        if clearest is None or frame.contrast >= clearest.contrast:
            clearest = frame

        if following:
            clips_due = _middles_before(following.time_s, clip_seconds)
        else:
            clips_due = math.floor(decoder.end_s / clip_seconds + 0.5)
        while next_clip < clips_due:
            middle_s = (next_clip + 0.5) * clip_seconds
            if shot_has_sample:
                yield _Choice(frame, middle_s, next_clip * clip_seconds, cut=False)
            else:
                yield _Choice(frame, middle_s, shot_start_s, cut=shot_start_s > 0)
            shot_has_sample = True
            next_clip += 1

        ends_shot = following is None or following.cut
        if ends_shot and not shot_has_sample:
            yield _Choice(clearest, max(0.0, clearest.time_s), shot_start_s, cut=shot_start_s > 0)


def _middles_before(time_s: float, clip_seconds: float) -> int:
    """How many clips have their middle before `time_s`. A frame that starts right at a middle is the one shown."""
    return max(0, math.ceil(time_s / clip_seconds - 0.5 - 1e-6))


def clip_middles(duration_s: float, clip_seconds: float, from_s: float) -> list[float]:
    clips = range(_middles_before(from_s, clip_seconds), clip_count(duration_s, clip_seconds))
    return [(clip + 0.5) * clip_seconds for clip in clips]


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
