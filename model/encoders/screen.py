"""Reads the text in a video's pictures with RapidOCR, looking only at what has changed."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np

GLANCE_SIDE, READ_SIDE, FINE_SIDE = 448, 640, 1600
"""The long side at which changes are sought, text is found, and small print is found."""
PATCH, PATCHES = (32, 128), 3
"""The height and width of what a glance looks at closely, and how many."""
CHANGE = 10
"""The mean difference in 8 x 8 pixels that compression does not make."""
STROKE = 30
"""The least contrast between a letter's stroke and what lies on both sides of it."""
GLANCE_SCORE, SURE = 0.6, 0.7
"""The least confidence that a glance has found text, and that a row was read."""
MOST_ROWS = 200


class TextRow(NamedTuple):
    text: str
    confidence: float
    box: tuple[float, ...]
    """Left, top, right and bottom, in shares of the picture's long side."""


class TextModels:
    """Pictures are BGR, as in OpenCV."""

    def __init__(self, threads: int) -> None:
        from rapidocr import RapidOCR

        engine = {"intra_op_num_threads": threads, "enable_cpu_mem_arena": True}
        options = {"Global.log_level": "critical", "Det.limit_type": "max", "Det.limit_side_len": FINE_SIDE}
        ocr: Any = RapidOCR(params=options | {f"EngineConfig.onnxruntime.{name}": on for name, on in engine.items()})
        # Calling `ocr` would pad small pictures, and read again what has not changed.
        self._detector, self._recognizer = ocr._load_det_model(), ocr._load_rec_model()

    def find(self, picture: np.ndarray, least_score: float = 0.0) -> np.ndarray:
        """The corners of each row of text, (rows, 4, 2), in reading order."""
        found = self._detector(picture)
        if found.boxes is None or max(found.scores) < least_score:
            return np.zeros((0, 4, 2), np.float32)
        return found.boxes.astype(np.float32)

    def read(self, picture: np.ndarray, corners: np.ndarray) -> tuple[str, float]:
        from rapidocr.ch_ppocr_rec import TextRecInput
        from rapidocr.utils.process_img import get_rotate_crop_image

        found = self._recognizer(TextRecInput([get_rotate_crop_image(picture, corners)]))
        return " ".join(found.txts[0].split()), float(found.scores[0])


class Known(NamedTuple):
    row: TextRow
    place: tuple[slice, slice]
    pixels: np.ndarray


class ScreenReader:
    """Follows one video. Finding text in a whole picture takes as long as encoding it, so a glance comes first."""

    def __init__(self, models: TextModels) -> None:
        self._models = models
        self._known: list[Known] = []
        self._seen, self._unchecked = np.zeros(0, np.uint8), np.zeros(0, bool)

    def rows(self, picture: np.ndarray, pixel_aspect: float = 1.0) -> list[TextRow]:
        """`picture` is RGB or RGBX."""
        picture = cv2.cvtColor(picture, cv2.COLOR_RGB2BGR)
        small, grey = _resized(picture, GLANCE_SIDE, pixel_aspect), cv2.cvtColor(picture, cv2.COLOR_BGR2GRAY)
        changed, shown = self._note_changes(small), len(self._rows)
        self._known = [known for known in self._known if _is_same(known.pixels, grey[known.place])]
        if len(self._rows) < shown or self._glance(picture, small, changed):
            self._read(picture, grey, pixel_aspect)
        return self._rows

    @property
    def _rows(self) -> list[TextRow]:
        return [known.row for known in self._known if known.row.text]

    def _note_changes(self, small: np.ndarray) -> float:
        """Marks the changed parts as unchecked, and returns their share. A slow fade counts once it adds up."""
        if self._seen.shape != small.shape:
            self._seen, self._unchecked = small.copy(), np.ones(small.shape[:2], bool)
            return 1.0
        difference = cv2.blur(cv2.cvtColor(cv2.absdiff(small, self._seen), cv2.COLOR_BGR2GRAY), (8, 8))
        changed = cv2.dilate((difference > CHANGE).astype(np.uint8), np.ones((7, 15)))
        cv2.copyTo(small, changed, self._seen)
        self._unchecked |= changed > 0
        return float(changed.mean())

    def _glance(self, picture: np.ndarray, small: np.ndarray, changed: float) -> bool:
        """Whether there is new text in the unchecked patches with the most strokes, or large text in a thumbnail."""
        if not self._unchecked.any():
            return False
        for known in self._known:
            left, top, right, bottom = (round(GLANCE_SIDE * edge) for edge in known.row.box)
            if (row := small[top:bottom, left:right]).size:
                row[:] = row.mean((0, 1))
        centres, size = list(itertools.islice(self._stroked(small), PATCHES)), PATCH[::-1]
        tiles = [cv2.getRectSubPix(small, size, centre) for centre in centres]
        if centres and _is_large(picture):  # Small print is only a texture in `small`.
            x, y = np.multiply(centres[0], picture.shape[1::-1]) / small.shape[1::-1]
            tiles.append(cv2.getRectSubPix(picture, size, (x, y)))
        if changed > 0.04:
            height = 64 if small.shape[0] < small.shape[1] else 128
            tiles.append(cv2.resize(small, (PATCH[1], height), interpolation=cv2.INTER_AREA))
        return bool(tiles) and len(_wide(self._models.find(np.vstack(tiles), GLANCE_SCORE))) > 0

    def _stroked(self, small: np.ndarray) -> Iterator[tuple[float, float]]:
        """The centres of the unchecked patches that look most like text. Each then counts as checked."""
        grey, across = cv2.cvtColor(small, cv2.COLOR_BGR2GRAY), np.ones((1, 7))
        light, dark = (cv2.morphologyEx(grey, kind, across) for kind in (cv2.MORPH_TOPHAT, cv2.MORPH_BLACKHAT))
        strokes = np.maximum(light, dark)
        density = cv2.blur(strokes * ((strokes > STROKE) & self._unchecked), (40, 10))
        # Text has bare rows above and below it, which leaves, blinds and crowds have not.
        density = cv2.subtract(density, cv2.blur(density, (1, 41)) // 2)
        height, width = PATCH
        while density.max() > 2:
            y, x = divmod(int(density.argmax()), density.shape[1])
            place = np.s_[max(0, y - height // 3) : y + height // 3, max(0, x - width // 2) : x + width // 2]
            density[place] = self._unchecked[place] = 0
            yield x, y
        self._unchecked[:] = False

    def _read(self, picture: np.ndarray, grey: np.ndarray, pixel_aspect: float) -> None:
        """Finds all rows, and reads the new ones. One that is illegible is remembered too, without a text."""
        found = self._models.find(scaled := _resized(picture, READ_SIDE, pixel_aspect))
        is_screen = (grey[::8, 1:] == grey[::8, :-1]).mean() > 0.8
        if _is_large(picture) and (is_screen or np.ptp(found[..., 1], 1).min(initial=99) < 16):
            found = self._models.find(scaled := _resized(picture, min(FINE_SIDE, max(grey.shape)), pixel_aspect))
        self._unchecked[:], kept = False, self._known
        for corners in _wide(found)[:MOST_ROWS]:
            box = tuple((np.r_[corners.min(0), corners.max(0)] / max(scaled.shape)).tolist())
            if not any(_covers(known.row.box, box) for known in kept):
                corners = (corners * grey.shape[::-1] / scaled.shape[1::-1]).astype(np.float32)
                text, confidence = self._models.read(picture, corners)
                legible = confidence >= SURE and sum(map(str.isalnum, text)) >= 2
                x, y, width, height = cv2.boundingRect(corners)
                place = np.s_[y : y + height, x : x + width]
                self._known = [known for known in self._known if not _covers(box, known.row.box)]
                self._known.append(Known(TextRow(text if legible else "", confidence, box), place, grey[place].copy()))


def _is_large(picture: np.ndarray) -> bool:
    return max(picture.shape) > 1.4 * READ_SIDE


def _resized(picture: np.ndarray, side: int, pixel_aspect: float) -> np.ndarray:
    shown = np.array([picture.shape[1] * pixel_aspect, picture.shape[0]])
    size = np.maximum(1, shown * side / shown.max()).round().astype(int).tolist()
    while picture.shape[1] >= 2 * size[0] and picture.shape[0] >= 2 * size[1]:  # Many times faster than in one step.
        picture = cv2.resize(picture, (picture.shape[1] // 2, picture.shape[0] // 2))
    return cv2.resize(picture, size)


def _wide(found: np.ndarray) -> np.ndarray:
    """What is no wider than high is one letter at most, and usually a shape."""
    width, height = np.ptp(found, 1).T
    return found[width > 1.3 * height]


def _covers(box: tuple[float, ...], other: tuple[float, ...]) -> bool:
    slack = (other[3] - other[1]) / 2
    return all(box[n] < other[n] + slack and box[n + 2] > other[n + 2] - slack for n in (0, 1))


def _is_same(before: np.ndarray, now: np.ndarray) -> bool:
    """Whether no part of a row the size of a letter has changed."""
    if before.shape != now.shape:
        return False
    letter = max(2, len(now) // 3)
    return bool(cv2.blur(cv2.absdiff(before, now), (letter, letter)).max() < max(6, 0.35 * before.std()))
