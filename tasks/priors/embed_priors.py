"""The `embed-priors` stage: a storyboard, or one sample's clip, as an ordered sequence of the encoder's vectors."""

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
from .folder import ClipFolder, clip_name
from .render import clip_file
from .samples import bind_samples, sample_keys

STORYBOARDS_PER_BATCH = 256


class Prior(NamedTuple):
    source: str
    file: str | None
    """A render's clip in the workspace."""
    vectors: Matrix


class EmbedPriors(Stage[Any, Prior]):
    """Its input is a storyboard's events, the key of a render, or a folder's file (its name, if it is missing)."""

    name = "embed-priors"
    needs = ("render",)
    output = Prior

    def identity(self) -> Any:
        prior = self.settings.prior
        return [prior.source, prior.vectors if prior.uses_clips else False, self.clip_identity()]

    def typical_seconds(self) -> float:
        return 0.2 if self.settings.prior.uses_clips else 0.01

    def check(self, data: Dataset) -> None:
        if self.settings.prior.source == "folder":
            ClipFolder(self.settings.prior.folder, data).check()
        picture_encoder(self.settings, self.workspace)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        prior = self.settings.prior
        if prior.is_rendered:
            yield from self._bind_renders(data, upstream["render"], demand)
        elif prior.source == "folder":
            yield from self._bind_folder(data, demand)
        elif prior.source == "storyboard":
            yield from self._bind_storyboards(data, upstream["decompose"], demand)

    def _bind_renders(self, data: Dataset, renders: Demand, demand: Demand) -> Bindings:
        for scope in demand.unbound(data.scopes):
            keys = []
            for sample, render in enumerate(sample_keys(renders, scope, self.settings.prior.sample_count)):
                # A stored row outlives a deleted MP4, but counts only once the clip is back.
                state = demand.unready((scope.item.query.text, scope.video, sample), render)
                keys.append(state or demand.add(scope.item.subject, render))
            yield scope, bind_samples(demand, scope, keys)

    def _bind_folder(self, data: Dataset, demand: Demand) -> Bindings:
        folder = ClipFolder(self.settings.prior.folder, data)
        for scope in demand.unbound(data.scopes):
            keys = []
            for sample in range(self.settings.prior.sample_count):
                if file := folder.find(scope, sample):
                    keys.append(self.ask_for_file(demand, file))
                else:
                    keys.append(demand.add(scope.item.subject, clip_name(scope, sample)))
            yield scope, bind_samples(demand, scope, keys)

    def _bind_storyboards(self, data: Dataset, decomposed: Demand, demand: Demand) -> Bindings:
        events = decomposed.column("events")
        for scope in demand.unbound(data.scopes):
            item = scope.item
            key = demand.unready(item.query.text, decomposed.keys[item])
            if not key:
                query_events = events[decomposed.keys[item]]
                key = demand.add(item.subject, storyboard_content(query_events), query_events)
            yield scope, key

    def compute(self, rows: list[Row]) -> Iterable[Result[Prior]]:
        if self.settings.prior.is_rendered:
            return each(self._embed_render, rows)
        if self.settings.prior.source == "folder":
            return each(self._embed_file, rows)
        return self._embed_storyboards(rows)

    def _embed_storyboards(self, rows: list[Row]) -> Iterator[Prior]:
        encoder = picture_encoder(self.settings, self.workspace)
        for start in range(0, len(rows), STORYBOARDS_PER_BATCH):
            for vectors in storyboards([row.input for row in rows[start : start + STORYBOARDS_PER_BATCH]], encoder):
                yield Prior("storyboard", None, vectors)

    def _embed_render(self, key: str) -> Result[Prior]:
        prior, file = self.settings.prior, clip_file(key)
        encoder = picture_encoder(self.settings, self.workspace)
        try:
            vectors = clip_prior(io.BytesIO(self.workspace.read(file)), encoder, prior.vectors)
        except (RowError, FileNotFoundError) as error:
            return RowError("damaged render", f"{file}: {error}; delete it to render it again", permanent=False)
        return Prior(prior.source, file, vectors)

    def _embed_file(self, file: Path | str) -> Result[Prior]:
        if isinstance(file, str):
            return RowError("missing clip", f"prior.folder has no {file}.mp4")
        encoder = picture_encoder(self.settings, self.workspace)
        return Prior("folder", None, file_prior(file, encoder, self.settings.prior.vectors))


def storyboard_content(events: Sequence[Event]) -> list[tuple[str, str | None]]:
    """What decides a storyboard, for a key."""
    return [(event.text, event.clause) for event in events]


def storyboards(
    queries: Sequence[Sequence[Event]], clip: PictureEncoder, known: Mapping[str, np.ndarray] | None = None
) -> list[np.ndarray]:
    """The text vector of each event. A fragment such as "she smiles" is blended with the clause that it came from."""
    texts = [text for events in queries for event in events for text in (event.text, event.clause or event.text)]
    steps = clip.embed_texts(texts, known).reshape(-1, 2, clip.width).sum(1)
    steps /= np.linalg.norm(steps, axis=1, keepdims=True)
    return np.split(steps, np.cumsum([len(events) for events in queries])[:-1])


def file_prior(file: Path, clip: PictureEncoder, count: int) -> np.ndarray:
    """The vector of a picture, or those of `count` frames of a clip. Raises `RowError` if it is neither."""
    from ...media.pictures import read_picture

    try:
        picture = read_picture(file, clip.prepare)
    except RowError:
        return clip_prior(file, clip, count)
    return clip.embed_images(np.stack([picture]))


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
