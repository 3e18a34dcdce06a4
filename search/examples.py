"""The right and wrong examples that a search may go by: pictures, clips, and single frames of videos."""

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..base import limits
from ..base.errors import RowError, UserError
from .filters import absolute
from .results import Hit
from .snapshot import Snapshot

if TYPE_CHECKING:
    import numpy as np

    from ..model.encoders.picture import PictureEncoder

TIMED_FILE = re.compile(r"(?P<file>.+)@(?P<time>(?:\d+:){0,2}\d+(?:\.\d*)?)", re.DOTALL)
"""As in `film.mp4@83.5` and `film.mp4@1:23.5`."""
FRAME_SIDE = 720
CLOCK_ROUNDING_S = 0.05
"""The terminal prints times to a tenth of a second."""


class Example(NamedTuple):
    path: Path
    at_s: float | None = None
    """The time of one frame. Without it, the whole picture or clip is meant."""

    def lies_in(self, start_s: float, end_s: float) -> bool:
        return self.at_s is not None and start_s <= self.at_s < end_s


Given = str | Path | Hit | Example
"""A text may end in `@` and a time. A hit stands for its best instant."""


def checked_examples(given: Given | Iterable[Given] | None) -> list[Example]:
    """It opens no file. A video that is offline may still serve by its index, so its absence is no error yet."""
    items = [given] if isinstance(given, Given) else list(given or ())
    examples = [_example(item) for item in items if item != ""]
    if len(examples) > limits.EXAMPLES:
        raise UserError(f"{len(examples):,} examples are over the limit of {limits.EXAMPLES}")
    for path, at_s in examples:
        if at_s is None and not path.is_file():
            raise UserError(f"{path}: no such picture or clip")
    return examples


def example_vectors(
    examples: Sequence[Example], snapshot: Snapshot, encoder: "PictureEncoder", frames_per_clip: int
) -> "np.ndarray":
    """(frames, width). A frame of the library has its vector already, so the encoder is loaded only for the others."""
    import numpy as np

    vectors = [np.zeros((0, encoder.width))]
    for example in examples:
        indexed = _indexed_frame(example, snapshot)
        vectors.append(_encoded(example, encoder, frames_per_clip) if indexed is None else indexed)
    return np.concatenate(vectors, dtype=np.float32)


def _example(given: Given) -> Example:
    if isinstance(given, Example):
        return given
    if isinstance(given, Hit):
        return Example(given.video, given.at_s)
    timed = TIMED_FILE.fullmatch(str(given))
    if not timed or absolute(given).is_file():
        return Example(absolute(given))
    at_s = 0.0
    for part in timed["time"].split(":"):
        at_s = 60 * at_s + float(part)
    return Example(absolute(timed["file"]), at_s)


def _indexed_frame(example: Example, snapshot: Snapshot) -> "np.ndarray | None":
    video = snapshot.number_at(example.path)
    if video is None or example.at_s is None or not snapshot.is_current(video):
        return None
    frames = snapshot.index.picture.read(video)
    if example.at_s > frames.end_s + CLOCK_ROUNDING_S:
        return None
    row = frames.at(example.at_s)
    if frames.blank[row]:
        raise UserError(f"{example.path} shows nothing at {example.at_s:g} s, so that cannot be an example")
    return frames.vectors[row][None]


def _encoded(example: Example, encoder: "PictureEncoder", frames_per_clip: int) -> "np.ndarray":
    from PIL import Image

    from ..media.clips import thumbnail
    from ..media.probe import describe_recording
    from ..tasks.priors.embed_priors import file_prior

    path, at_s = example
    if not path.is_file():
        raise UserError(f"{path}: no such video")
    try:
        if at_s is None:
            return file_prior(path, encoder, frames_per_clip)
        duration_s = describe_recording(path).duration_s
        if duration_s and at_s > duration_s + CLOCK_ROUNDING_S:
            raise UserError(f"{path} has no frame at {at_s:g} s: it ends at {duration_s:.1f} s")
        picture = Image.open(io.BytesIO(thumbnail(path, at_s, FRAME_SIDE)))
    except RowError as error:
        raise UserError(f"{path}: neither a picture nor a clip that can be read ({error})") from error
    return encoder.embed_images(encoder.prepare(picture, 1.0)[None])
