"""Finds shot boundaries to the frame, from thumbnails of a few frames on either side."""

import collections
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from av.video.reformatter import VideoReformatter

from .decoding import Frame

HEIGHT = 32
WIDTH = 48
PIXELS = HEIGHT * WIDTH
BLOCK = 8
"""The side of the squares of a thumbnail that are matched on their own, to allow for motion."""
REACH_DOWN = 4
REACH_ACROSS = 6
"""How far a block is moved either way."""

RED_BINS = ((np.arange(256) - 92) // 8).clip(0, 7)
BLUE_BINS = 8 * RED_BINS
LUMA_BINS = 64 * (np.arange(256) // 32)
"""For each level. Their sum is a pixel's place in the histogram of colours."""

BLANK = 12
"""A thumbnail shows nothing if its levels, out of 255, are no further apart."""

CONTEXT_S = 4.0
"""No frame that is further away affects a cut, so decoding can resume anywhere."""

FLASH_S = 0.3
"""The longest flash or moment of black that does not end a shot."""

FLASH_FRAMES = 8
"""How many frames are looked at on either side of a boundary."""

STILL_THRESHOLD = 0.2
"""The difference between two frames that makes a cut in a still scene."""

FAST_THRESHOLD = 0.7
"""The difference that makes a cut however fast the scene moves."""


class Appearance(NamedTuple):
    shapes: np.ndarray
    """The thumbnail without its brightness and contrast: (3, HEIGHT, WIDTH)."""
    colours: np.ndarray
    """A histogram of pixel counts, with 8 levels for each of Y, U and V."""


class Thumbnail:
    def __init__(self, time_s: float, yuv: np.ndarray, previous: "Thumbnail | None") -> None:
        self.time_s = time_s
        self.contrast = int(yuv[0].max() - yuv[0].min())
        self.is_blank = self.contrast <= BLANK
        self.appearance = _appearance(yuv)
        self._previous = previous.appearance if previous else None  # Not `previous`, which would keep all frames.

    @functools.cached_property
    def change(self) -> float:
        """Its difference from the frame before."""
        return _difference(self.appearance, self._previous) if self._previous else 0.0

    def may_be_cut(self) -> bool:
        """Most frames are alike even without allowing for motion, which is what takes time."""
        return self._previous is not None and _unmoved_difference(self.appearance, self._previous) > STILL_THRESHOLD


def _appearance(yuv: np.ndarray) -> Appearance:
    """It runs for every frame, and NumPy's `mean` and `std` would take most of the time."""
    levels = yuv.reshape(3, PIXELS)
    shapes = levels.astype(np.float32)
    shapes -= shapes.sum(1, keepdims=True) / PIXELS
    deviation = math.sqrt(shapes[0] @ shapes[0] / PIXELS)
    shapes /= deviation + 4
    bins = LUMA_BINS.take(levels[0]) + BLUE_BINS.take(levels[1]) + RED_BINS.take(levels[2])
    return Appearance(shapes.reshape(yuv.shape), np.bincount(bins, minlength=512))


def _difference(one: Appearance, other: Appearance) -> float:
    """About 1 between unrelated pictures. Half is for the colours, half for what moving blocks leaves unmatched."""
    padded = np.pad(other.shapes, ((0, 0), (REACH_DOWN, REACH_DOWN), (REACH_ACROSS, REACH_ACROSS)), "edge")
    shifted = np.lib.stride_tricks.sliding_window_view(padded, (HEIGHT, WIDTH), (1, 2))
    errors = shifted.copy().reshape(3, -1, PIXELS)  # (3, shifts, PIXELS)
    errors -= one.shapes.reshape(3, 1, PIXELS)
    np.abs(errors, out=errors)
    column_errors = errors.sum(0).reshape(-1, BLOCK, WIDTH).sum(1)
    block_errors = column_errors.reshape(-1, BLOCK) @ np.ones(BLOCK, np.float32)
    least_errors = block_errors.reshape(-1, PIXELS // BLOCK**2).min(0)
    return (float(least_errors.sum()) / PIXELS + _colour_difference(one, other)) / 2


def _unmoved_difference(one: Appearance, other: Appearance) -> float:
    """What `_difference` is at most."""
    return (float(np.abs(one.shapes - other.shapes).sum()) / PIXELS + _colour_difference(one, other)) / 2


def _colour_difference(one: Appearance, other: Appearance) -> float:
    return int(np.abs(one.colours - other.colours).sum()) / PIXELS / 2


def with_cuts(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The same frames, with `cut` and `contrast` set, but for any whose time goes back."""
    past: collections.deque[Thumbnail] = collections.deque(maxlen=FLASH_FRAMES)  # The latest first.
    waiting: collections.deque[tuple[Thumbnail, Frame]] = collections.deque()

    def decide_oldest() -> Frame:
        after = [thumbnail for thumbnail, _ in waiting]
        thumbnail, frame = waiting.popleft()
        cut = bool(past) and _is_cut(list(past), after, frame.leap)
        past.appendleft(thumbnail)
        return frame._replace(cut=cut, contrast=thumbnail.contrast)

    scaler = VideoReformatter()
    newest = None
    for frame in frames:
        if newest is not None and frame.time_s <= max(0, newest.time_s):
            continue
        scaled = scaler.reformat(frame.pixels, WIDTH, HEIGHT, "yuv444p", interpolation="AREA", threads=1)
        newest = Thumbnail(frame.time_s, scaled.to_ndarray(), newest)
        waiting.append((newest, frame))
        if len(waiting) > FLASH_FRAMES:
            yield decide_oldest()
    while waiting:
        yield decide_oldest()


def _is_cut(before: list[Thumbnail], after: list[Thumbnail], is_leap: bool) -> bool:
    """Both lists lead away from the boundary between their first frames. In a leap, frames were skipped there."""
    last, first = before[0], after[0]
    before = [last, *(thumbnail for thumbnail in before[1:] if first.time_s - thumbnail.time_s < CONTEXT_S)]
    after = [thumbnail for thumbnail in after if thumbnail.time_s - first.time_s < CONTEXT_S]
    if last.is_blank != first.is_blank:
        return _is_edge_of_blank(before, after) and not _is_flash(before, after, STILL_THRESHOLD)
    if _is_bottom_of_fade(before, after):
        return not _is_flash(before, after, STILL_THRESHOLD)
    if not first.may_be_cut():
        return False
    # The largest change nearby may be another cut. The next tells the motion, also where every frame is shown twice.
    nearby_changes = [thumbnail.change for thumbnail in before[:3] + after[1:4]]
    motion = sorted([0.0, 0.0, *nearby_changes])[-2]
    threshold = FAST_THRESHOLD if is_leap else min(FAST_THRESHOLD, STILL_THRESHOLD + 1.25 * motion)
    return first.change > threshold and not _is_flash(before, after, threshold)


def _is_edge_of_blank(before: list[Thumbnail], after: list[Thumbnail]) -> bool:
    """For a boundary with a blank frame on one side. A moment of black is one boundary, at its end."""
    first = after[0]
    if first.is_blank and any(not later.is_blank for later in after if later.time_s < first.time_s + FLASH_S):
        return False
    picture_side = before if first.is_blank else after
    # The margin keeps a dim scene from flickering in and out.
    return max(thumbnail.contrast for thumbnail in picture_side) > 1.5 * BLANK


def _is_bottom_of_fade(before: list[Thumbnail], after: list[Thumbnail]) -> bool:
    """A quick fade out and in may have no frame that is quite black. Its cut follows the faintest one."""
    earlier = [thumbnail.contrast for thumbnail in before]
    later = [thumbnail.contrast for thumbnail in after]
    contrast = earlier[0]
    is_faintest = contrast == min(earlier) and contrast < min(later)
    is_dip = contrast < max(earlier) / 2 and contrast < max(later) / 2
    return BLANK < contrast < 3 * BLANK and is_faintest and is_dip


def _is_flash(before: list[Thumbnail], after: list[Thumbnail], threshold: float) -> bool:
    return _comes_back(before[0], after, threshold) or _comes_back(after[0], before, threshold)


def _comes_back(picture: Thumbnail, others: list[Thumbnail], threshold: float) -> bool:
    """Whether `picture` is soon seen again in `others`, with only itself lit up, or a blank, in between."""
    if picture.contrast <= 4 * BLANK:
        return False
    for index in range(1, len(others)):
        if abs(others[index].time_s - picture.time_s) >= FLASH_S:
            continue
        between = others[:index]
        is_flashed = all(other.contrast < 4 * BLANK or _correlation(other, picture) > 0.4 for other in between)
        if is_flashed and _difference(picture.appearance, others[index].appearance) < threshold:
            return True
    return False


def _correlation(one: Thumbnail, other: Thumbnail) -> float:
    return float(np.corrcoef(one.appearance.shapes[0].ravel(), other.appearance.shapes[0].ravel())[0, 1])
