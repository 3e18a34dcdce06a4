"""Reads the text in a video's pictures with RapidOCR, looking only at what has changed.

Finding text in a whole picture takes as long as encoding it. So a cheap check, the glance, first runs the detector on
a few patches of a small copy. Only if that finds text is the whole picture read.
"""

import importlib.metadata
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

from .engines import Engine

GLANCE_SIDE = 448
"""The long side of the small copy, in which changes are sought."""
READ_SIDE = 640
"""The long side at which text is found."""
FINE_SIDE = 1600
"""The long side at which small print is found."""

PATCH_HEIGHT = 32
PATCH_WIDTH = 128
PATCHES = 3
"""How many patches a glance looks at."""

CHANGE = 10
"""The mean difference in 8 x 8 pixels that compression does not make."""
STROKE = 30
"""The least contrast between a letter's stroke and what lies on both sides of it."""
GLANCE_CONFIDENCE = 0.6
"""The least confidence that a glance has found text."""
READ_CONFIDENCE = 0.7
"""The least confidence that a row was read."""
MOST_ROWS = 200


class TextRow(NamedTuple):
    text: str
    confidence: float
    box: tuple[float, ...]
    """Left, top, right and bottom, in shares of the picture's long side."""


def load_rapidocr(threads: int) -> tuple[Any, Any]:
    """Its detector and its recogniser. RapidOCR as a whole would pad small pictures, and read what has not changed."""
    from rapidocr import RapidOCR

    parameters = {
        "Global.log_level": "critical",
        "Det.limit_type": "max",
        "Det.limit_side_len": FINE_SIDE,
        "EngineConfig.onnxruntime.intra_op_num_threads": threads,
        "EngineConfig.onnxruntime.enable_cpu_mem_arena": True,
    }
    ocr: Any = RapidOCR(params=parameters)
    return ocr._load_det_model(), ocr._load_rec_model()


class TextModels:
    """Pictures are BGR, as in OpenCV."""

    def __init__(self, threads: int, is_plain: bool = False) -> None:
        """Unless `is_plain`, a faster engine may run the detector, which takes most of the time."""
        cv2.setNumThreads(threads)
        self._detector, self._recognizer = load_rapidocr(threads)
        if not is_plain:
            version = importlib.metadata.version("rapidocr")
            self._detector.session = Engine(self._detector.session, "text-detector", ["text_detector"], version)

    def find(self, picture: np.ndarray, least_confidence: float = 0.0) -> np.ndarray:
        """The corners of each row of text, (rows, 4, 2), in reading order."""
        result = self._detector(picture)
        if result.boxes is None or max(result.scores) < least_confidence:
            return np.zeros((0, 4, 2), np.float32)
        return result.boxes.astype(np.float32)

    def read(self, picture: np.ndarray, corners: np.ndarray) -> tuple[str, float]:
        """One row's text, and the confidence in it."""
        from rapidocr.ch_ppocr_rec import TextRecInput
        from rapidocr.utils.process_img import get_rotate_crop_image

        result = self._recognizer(TextRecInput([get_rotate_crop_image(picture, corners)]))
        return " ".join(result.txts[0].split()), float(result.scores[0])


class _KnownRow(NamedTuple):
    """A row that has been read. It stands until its pixels change."""

    row: TextRow
    region: tuple[slice, slice]
    pixels: np.ndarray


class ScreenReader:
    """Follows the pictures of one video, in order."""

    def __init__(self, models: TextModels) -> None:
        self._models = models
        self._known: list[_KnownRow] = []
        self._reference = np.zeros(0, np.uint8)
        """The small copy, with each part as it was when it last changed."""
        self._unchecked = np.zeros(0, bool)
        """The pixels of the small copy that have changed since they were last searched for text."""

    def rows(self, picture: np.ndarray, pixel_aspect: float = 1.0) -> list[TextRow]:
        """`picture` is RGB or RGBX."""
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        grey = cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        small = _resized(picture, GLANCE_SIDE, pixel_aspect)
        changed_share = self._note_changes(small)

        rows_before = len(self._legible_rows())
        self._known = [known for known in self._known if _is_unchanged(known.pixels, grey[known.region])]
        has_lost_a_row = len(self._legible_rows()) < rows_before
        if has_lost_a_row or self._glance(picture, small, changed_share):
            self._read(picture, grey, pixel_aspect)
        return self._legible_rows()

    def _legible_rows(self) -> list[TextRow]:
        return [known.row for known in self._known if known.row.text]

    def _note_changes(self, small: np.ndarray) -> float:
        """Marks the changed parts as unchecked, and returns their share. A slow fade counts once it adds up."""
        if self._reference.shape != small.shape:
            self._reference = small.copy()
            self._unchecked = np.ones(small.shape[:2], bool)
            return 1.0
        difference = cv2.cvtColor(cv2.absdiff(small, self._reference), cv2.COLOR_BGR2GRAY)
        changed = (cv2.blur(difference, (8, 8)) > CHANGE).astype(np.uint8)
        changed = cv2.dilate(changed, np.ones((7, 15)))
        cv2.copyTo(small, changed, self._reference)
        self._unchecked |= changed > 0
        return float(changed.mean())

    def _glance(self, picture: np.ndarray, small: np.ndarray, changed_share: float) -> bool:
        """Whether there is new text in the unchecked patches with the most strokes, or large text in a thumbnail."""
        if not self._unchecked.any():
            return False
        self._paint_over_known_rows(small)
        patch_size = (PATCH_WIDTH, PATCH_HEIGHT)
        centres = list(itertools.islice(self._likely_patches(small), PATCHES))
        tiles = [cv2.getRectSubPix(small, patch_size, centre) for centre in centres]
        if centres and _is_large(picture):  # Small print is only a texture in `small`.
            x, y = np.multiply(centres[0], _size(picture)) / _size(small)
            tiles.append(cv2.getRectSubPix(picture, patch_size, (x, y)))
        if changed_share > 0.04:
            width, height = _size(small)
            thumbnail_size = (PATCH_WIDTH, 64 if height < width else 128)
            tiles.append(cv2.resize(small, thumbnail_size, interpolation=cv2.INTER_AREA))
        if not tiles:
            return False
        return len(_only_wide(self._models.find(np.vstack(tiles), GLANCE_CONFIDENCE))) > 0

    def _paint_over_known_rows(self, small: np.ndarray) -> None:
        for known in self._known:
            left, top, right, bottom = (round(GLANCE_SIDE * edge) for edge in known.row.box)
            region = small[top:bottom, left:right]
            if region.size:
                region[:] = region.mean((0, 1))

    def _likely_patches(self, small: np.ndarray) -> Iterator[tuple[float, float]]:
        """The centres of the unchecked patches that look most like text. Each then counts as checked."""
        grey = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY)
        across = np.ones((1, 7))
        light_strokes = cv2.morphologyEx(grey, cv2.MORPH_TOPHAT, across)
        dark_strokes = cv2.morphologyEx(grey, cv2.MORPH_BLACKHAT, across)
        strokes = np.maximum(light_strokes, dark_strokes)
        density = cv2.blur(strokes * ((strokes > STROKE) & self._unchecked), (40, 10))
        # Text has bare rows above and below it, which leaves, blinds and crowds have not.
        density = cv2.subtract(density, cv2.blur(density, (1, 41)) // 2)
        while density.max() > 2:
            y, x = divmod(int(density.argmax()), density.shape[1])
            rows = slice(max(0, y - PATCH_HEIGHT // 3), y + PATCH_HEIGHT // 3)
            columns = slice(max(0, x - PATCH_WIDTH // 2), x + PATCH_WIDTH // 2)
            density[rows, columns] = 0
            self._unchecked[rows, columns] = False
            yield x, y
        self._unchecked[:] = False

    def _read(self, picture: np.ndarray, grey: np.ndarray, pixel_aspect: float) -> None:
        """Finds all rows, and reads the new ones. One that is illegible is remembered too, without a text."""
        all_corners, scaled = self._find_rows(picture, grey, pixel_aspect)
        self._unchecked[:] = False
        known_boxes = [known.row.box for known in self._known]
        for scaled_corners in _only_wide(all_corners)[:MOST_ROWS]:
            edges = np.concatenate([scaled_corners.min(0), scaled_corners.max(0)])
            box = tuple((edges / max(scaled.shape)).tolist())
            if any(_covers(known_box, box) for known_box in known_boxes):
                continue
            corners = (scaled_corners * _size(grey) / _size(scaled)).astype(np.float32)
            text, confidence = self._models.read(picture, corners)
            is_legible = confidence >= READ_CONFIDENCE and sum(character.isalnum() for character in text) >= 2
            row = TextRow(text if is_legible else "", confidence, box)
            x, y, width, height = cv2.boundingRect(corners)
            region = (slice(y, y + height), slice(x, x + width))
            self._known = [known for known in self._known if not _covers(box, known.row.box)]
            self._known.append(_KnownRow(row, region, grey[region].copy()))

    def _find_rows(self, picture: np.ndarray, grey: np.ndarray, pixel_aspect: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows' corners, and the scaled picture that they lie in. Small print needs a second, finer search."""
        scaled = _resized(picture, READ_SIDE, pixel_aspect)
        corners = self._models.find(scaled)
        is_screen_recording = (grey[::8, 1:] == grey[::8, :-1]).mean() > 0.8  # Most neighbouring pixels are equal.
        has_small_print = (np.ptp(corners[..., 1], 1) < 16).any()
        if _is_large(picture) and (is_screen_recording or has_small_print):
            scaled = _resized(picture, min(FINE_SIDE, max(grey.shape)), pixel_aspect)
            corners = self._models.find(scaled)
        return corners, scaled


def _size(picture: np.ndarray) -> tuple[int, int]:
    """Width and height, in OpenCV's order."""
    return picture.shape[1], picture.shape[0]


def _is_large(picture: np.ndarray) -> bool:
    return max(picture.shape) > 1.4 * READ_SIDE


def _resized(picture: np.ndarray, long_side: int, pixel_aspect: float) -> np.ndarray:
    shown = np.array([picture.shape[1] * pixel_aspect, picture.shape[0]])
    width, height = np.maximum(1, shown * long_side / shown.max()).round().astype(int).tolist()
    while picture.shape[1] >= 2 * width and picture.shape[0] >= 2 * height:  # Many times faster than in one step.
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return cv2.resize(picture, (width, height))


def _only_wide(corners: np.ndarray) -> np.ndarray:
    """What is no wider than high is one letter at most, and usually a shape."""
    widths, heights = np.ptp(corners, 1).T
    return corners[widths > 1.3 * heights]


def _covers(box: tuple[float, ...], other: tuple[float, ...]) -> bool:
    """Whether `other` lies within `box`, give or take half of its height."""
    left, top, right, bottom = box
    other_left, other_top, other_right, other_bottom = other
    slack = (other_bottom - other_top) / 2
    across = left < other_left + slack and right > other_right - slack
    down = top < other_top + slack and bottom > other_bottom - slack
    return across and down


def _is_unchanged(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether no part of a row the size of a letter has changed."""
    if before.shape != now.shape:
        return False
    letter = max(2, len(now) // 3)
    largest_change = cv2.blur(cv2.absdiff(before, now), (letter, letter)).max()
    return bool(largest_change < max(6, 0.35 * before.std()))
