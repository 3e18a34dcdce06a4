"""Finds shot boundaries to the frame, from thumbnails of a few frames on either side."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator

import numpy as np
from av.video.reformatter import VideoReformatter

from .decoding import Frame

HEIGHT, WIDTH, BLOCK = 32, 48, 8
BLANK = 12
"""A thumbnail shows nothing if its levels, out of 255, are no further apart."""
CONTEXT_S = 4.0
"""No frame that is further away affects a cut, so decoding can resume anywhere."""
FLASH_S, FLASH_FRAMES = 0.3, 8
LEAST, CERTAIN = 0.2, 0.7
"""The difference that makes a cut in a still scene, and the one that does so however fast the scene moves."""


class Glimpse:
    """What a frame's thumbnail says."""

    def __init__(self, time_s: float, thumbnail: np.ndarray, before: "Glimpse | None") -> None:
        self.time_s = time_s
        luma, chroma = thumbnail[0], thumbnail[1:].astype(np.intp)
        self.contrast = int(np.ptp(luma))
        centred = thumbnail - thumbnail.mean((1, 2), np.float32, keepdims=True)
        self.shapes = centred / (centred[0].std() + 4)
        """(3, HEIGHT, WIDTH), without brightness and contrast."""
        blue, red = ((chroma - 92) // 8).clip(0, 7)
        self.colours = (
            np.bincount((64 * (luma >> 5).astype(np.intp) + 8 * blue + red).ravel(), minlength=512) / luma.size
        )
        self._before = before and (before.shapes, before.colours)

    @functools.cached_property
    def change(self) -> float:
        """Its difference from the frame before."""
        return self.difference(*self._before) if self._before else 0.0

    def may_be_cut(self) -> bool:
        """Most frames are alike even without allowing for motion, which is what takes time."""
        return bool(self._before) and self.difference(*self._before, reach=0) > LEAST

    def difference(self, shapes: np.ndarray, colours: np.ndarray, reach: int = 2) -> float:
        """About 1 between unrelated pictures. Half is for the colours, half for what moving blocks leaves unmatched."""
        if reach:
            padded = np.pad(shapes, ((0, 0), (2 * reach, 2 * reach), (3 * reach, 3 * reach)), "edge")
            shapes = np.lib.stride_tricks.sliding_window_view(padded, (HEIGHT, WIDTH), (1, 2))
        errors = np.abs(shapes.reshape(3, -1, HEIGHT, WIDTH) - self.shapes[:, None]).sum(0)
        blocks = errors.reshape(-1, HEIGHT // BLOCK, BLOCK, WIDTH // BLOCK, BLOCK).sum(2).sum(3).min(0) / BLOCK**2
        return float(blocks.mean() + np.abs(colours - self.colours).sum() / 2) / 2


def with_cuts(frames: Iterable[Frame]) -> Iterator[Frame]:
    """The same frames, with `cut` and `contrast` set, but for any whose time goes back."""
    scaler, last = VideoReformatter(), None
    past: collections.deque[Glimpse] = collections.deque(maxlen=FLASH_FRAMES)
    coming: collections.deque[tuple[Glimpse, Frame]] = collections.deque()
    for frame in itertools.chain(frames, [None]):
        if frame and (last is None or frame.time_s > max(0, last.time_s)):
            thumbnail = scaler.reformat(frame.pixels, WIDTH, HEIGHT, "yuv444p", interpolation="AREA", threads=1)
            coming.append((last := Glimpse(frame.time_s, thumbnail.to_ndarray(), last), frame))
        while len(coming) > (FLASH_FRAMES if frame else 0):
            cut = bool(past) and _is_cut(list(past), [glimpse for glimpse, _ in coming], coming[0][1].leap)
            now, oldest = coming.popleft()
            yield oldest._replace(cut=cut, contrast=now.contrast)
            past.appendleft(now)


def _is_cut(before: list[Glimpse], after: list[Glimpse], leap: bool) -> bool:
    """Both lists lead away from the boundary between their first frames."""
    last, now = before[0], after[0]
    before = [last, *(g for g in before[1:] if now.time_s - g.time_s < CONTEXT_S)]
    after = [g for g in after if g.time_s - now.time_s < CONTEXT_S]
    earlier, later = ([g.contrast for g in side] for side in (before, after))
    if (last.contrast <= BLANK) != (now.contrast <= BLANK):
        # A moment of black is one boundary, at its end. The margin keeps a dim scene from flickering in and out.
        brief = now.contrast <= BLANK and any(g.contrast > BLANK for g in after if g.time_s < now.time_s + FLASH_S)
        clear = max(earlier if now.contrast <= BLANK else later) > 1.5 * BLANK
        return clear and not brief and not _is_flash(before, after, LEAST)
    # A quick fade may have no frame that is quite black.
    if BLANK < last.contrast == min(earlier) < min(*later, 3 * BLANK, max(earlier) / 2, max(later) / 2):
        return not _is_flash(before, after, LEAST)
    if not now.may_be_cut():
        return False
    # The largest change nearby may be another cut. The next tells the motion, also where every frame is shown twice.
    motion = sorted([0.0, 0.0, *(g.change for g in before[:3] + after[1:4])])[-2]
    threshold = CERTAIN if leap else min(CERTAIN, LEAST + 1.25 * motion)
    return now.change > threshold and not _is_flash(before, after, threshold)


def _is_flash(before: list[Glimpse], after: list[Glimpse], threshold: float) -> bool:
    """Whether the picture on one side soon comes back on the other, with only itself lit up, or a blank, in between."""
    for picture, others in ((before[0], after), (after[0], before)):
        for count, other in enumerate(others[1:], 1):
            if (
                abs(other.time_s - picture.time_s) < FLASH_S
                and picture.contrast > 4 * BLANK
                and all(g.contrast < 4 * BLANK or _likeness(g, picture) > 0.4 for g in others[:count])
                and picture.difference(other.shapes, other.colours) < threshold
            ):
                return True
    return False


def _likeness(one: Glimpse, other: Glimpse) -> float:
    return float(np.corrcoef(one.shapes[0].ravel(), other.shapes[0].ravel())[0, 1])
