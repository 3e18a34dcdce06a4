"""The `embed-priors` stage. Whatever its source, a prior is an ordered sequence of CLIP vectors."""

import io
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from ...base.errors import RowError
from ...storage.arrow import MATRIX
from ..engine.build import Build
from ..engine.encoders import clip_encoder, clip_folder
from ..engine.stage import Demand, Result, Row, Stage, each
from ..language.events import Event
from .render import clip_file

if TYPE_CHECKING:
    from ...model.encoders.picture import PictureEncoder


class EmbedPriors(Stage):
    name = "embed-priors"
    needs = ("render",)
    columns: ClassVar = {"source": pa.string(), "file": pa.string(), "vectors": MATRIX}

    def identity(self) -> Any:
        prior = self.settings.prior
        return [prior.source, prior.is_rendered and prior.vectors, self.clip_identity()]

    def typical_seconds(self) -> float:
        return 0.2 if self.settings.prior.is_rendered else 0.01

    def check(self, build: Build) -> None:
        clip_folder(self.settings)

    def bind(self, build: Build, demand: Demand) -> None:
        for item in build.items if self.settings.prior.source != "none" else ():
            for scope in item.scopes:
                if key := scope.render_key:
                    row = (item.query.text, item.video if scope.name == "video" else None)
                    # A stored row outlives a deleted MP4, but counts only once the clip is back.
                    scope.prior_key = demand.unready(row, key) or demand.add(item.subject, key)
                else:
                    scope.prior_key = demand.unready(item.query.text, item.decompose_key) or demand.add(
                        item.subject, [(event.text, event.clause) for event in item.events], item.events
                    )

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return each(self._embed_render, rows) if self.settings.prior.is_rendered else self._storyboards(rows)

    def _storyboards(self, rows: list[Row]) -> Iterator[Result]:
        for start in range(0, len(rows), 256):
            for vectors in storyboards([row.input for row in rows[start : start + 256]], clip_encoder(self.settings)):
                yield {"source": "storyboard", "vectors": vectors}

    def _embed_render(self, key: str) -> Result:
        prior, file = self.settings.prior, clip_file(key)
        try:
            vectors = clip_prior(io.BytesIO(self.workspace.read(file)), clip_encoder(self.settings), prior.vectors)
        except (RowError, FileNotFoundError) as error:
            return RowError("damaged render", f"{file}: {error}; delete it to render it again", permanent=False)
        return {"source": prior.source, "file": file, "vectors": vectors}


def storyboards(queries: Sequence[Sequence[Event]], clip: "PictureEncoder") -> list[np.ndarray]:
    """The text vector of each event. A fragment such as "she smiles" is blended with the clause that it came from."""
    texts = [text for events in queries for event in events for text in (event.text, event.clause or event.text)]
    steps = clip.embed_texts(texts).reshape(-1, 2, clip.width).sum(1)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return np.split(steps, np.cumsum([len(events) for events in queries])[:-1])


def clip_prior(video: Path | IO[bytes], clip: "PictureEncoder", count: int) -> np.ndarray:
    """The vectors of `count` evenly spaced frames, or fewer if the clip has fewer."""
    from ...media.containers import open_video, promised_seconds
    from ...media.frames import sample_video

    with open_video(video) as container:
        duration_s = promised_seconds(container) or count
    if not isinstance(video, Path):
        video.seek(0)
    samples = sample_video(video, duration_s / count, clip.image_size)
    return clip.embed_images(np.stack([sample.picture for sample in samples if sample.clips][:count]))
