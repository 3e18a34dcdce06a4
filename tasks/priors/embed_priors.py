"""The `embed-priors` stage. Whatever its source, a prior is an ordered sequence of the encoder's vectors."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...base.errors import RowError
from ...model.encoders.picture import PictureEncoder
from ...storage.arrow import Matrix
from ..engine.dataset import Dataset
from ..engine.demand import Bindings, Demand, Row, Upstream
from ..engine.encoders import picture_encoder
from ..engine.stage import Result, Stage, each
from ..language.events import Event
from .render import clip_file


class Prior(NamedTuple):
    source: str
    file: str | None
    vectors: Matrix


class EmbedPriors(Stage[Any, Prior]):
    """Its input is the key of a render, or a storyboard's events."""

    name = "embed-priors"
    needs = ("render",)
    output = Prior

    def identity(self) -> Any:
        prior = self.settings.prior
        return [prior.source, prior.is_rendered and prior.vectors, self.clip_identity()]

    def typical_seconds(self) -> float:
        return 0.2 if self.settings.prior.is_rendered else 0.01

    def check(self, data: Dataset) -> None:
        picture_encoder(self.settings, self.workspace)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        decomposed = upstream["decompose"]
        events = decomposed.column("events")
        if self.settings.prior.source == "none" or self.settings.prior.uses_moments:
            return
        for scope in demand.unbound(data.scopes):
            item, video = scope
            if clip := upstream["render"].keys.get(scope):
                # A stored row outlives a deleted MP4, but counts only once the clip is back.
                key = demand.unready((item.query.text, video), clip) or demand.add(item.subject, clip)
            elif not (key := demand.unready(item.query.text, decomposed.keys[item])):
                own = events[decomposed.keys[item]]
                key = demand.add(item.subject, [(event.text, event.clause) for event in own], own)
            yield scope, key

    def compute(self, rows: list[Row]) -> Iterable[Result[Prior]]:
        return each(self._embed_render, rows) if self.settings.prior.is_rendered else self._storyboards(rows)

    def _storyboards(self, rows: list[Row]) -> Iterator[Prior]:
        encoder = picture_encoder(self.settings, self.workspace)
        for start in range(0, len(rows), 256):
            for vectors in storyboards([row.input for row in rows[start : start + 256]], encoder):
                yield Prior("storyboard", None, vectors)

    def _embed_render(self, key: str) -> Result[Prior]:
        prior, file, encoder = self.settings.prior, clip_file(key), picture_encoder(self.settings, self.workspace)
        try:
            vectors = clip_prior(io.BytesIO(self.workspace.read(file)), encoder, prior.vectors)
        except (RowError, FileNotFoundError) as error:
            return RowError("damaged render", f"{file}: {error}; delete it to render it again", permanent=False)
        return Prior(prior.source, file, vectors)


def storyboards(
    queries: Sequence[Sequence[Event]], clip: PictureEncoder, known: Mapping[str, np.ndarray] | None = None
) -> list[np.ndarray]:
    """The text vector of each event. A fragment such as "she smiles" is blended with the clause that it came from."""
    texts = [text for events in queries for event in events for text in (event.text, event.clause or event.text)]
    new = [text for text in dict.fromkeys(texts) if text not in (known or {})]
    vectors = {**(known or {}), **dict(zip(new, clip.embed_texts(new), strict=True))}
    steps = np.stack([vectors[text] for text in texts]).reshape(-1, 2, clip.width).sum(1)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return np.split(steps, np.cumsum([len(events) for events in queries])[:-1])


def clip_prior(video: Path | IO[bytes], clip: PictureEncoder, count: int) -> np.ndarray:
    """The vectors of `count` evenly spaced frames, or fewer if the clip has fewer."""
    from ...media.containers import open_video, promised_seconds
    from ...media.frames import sample_video

    with open_video(video) as container:
        duration_s = promised_seconds(container) or count
    if not isinstance(video, Path):
        video.seek(0)
    samples = sample_video(video, duration_s / count, clip.prepare)
    return clip.embed_images(np.stack([sample.picture for sample in samples][:count]))
