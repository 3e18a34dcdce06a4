"""The `embed-videos` stage: a vector for each clip, from CLIP or from the user's own features."""

import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...base.errors import UserError
from ...storage.arrow import Matrix
from ...storage.workspace import Workspace
from ..datasets.notes import late_moments
from ..engine.dataset import Dataset
from ..engine.demand import PENDING, Bindings, Demand, Row, Upstream
from ..engine.encoders import clip_encoder, clip_folder
from ..engine.settings import Settings
from ..engine.stage import Result, Stage, each
from .imported import Imported, check_features


class VideoVectors(NamedTuple):
    vectors: Matrix
    clips: int
    clip_seconds: float
    duration_s: float


class EmbedVideos(Stage[Path | Imported, VideoVectors]):
    name = "embed-videos"
    output = VideoVectors
    most_rows = 500

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        super().__init__(settings, workspace)
        if not settings.dataset.features:
            self.commit_every_s = 0

    def identity(self) -> Any:
        settings = self.settings
        if settings.dataset.features:
            return settings.dataset.clip_seconds
        return [settings.dataset.clip_seconds, self.clip_identity(), settings.video.decoder]

    def typical_seconds(self) -> float:
        return 0.002 if self.settings.dataset.features else 3.0

    def check(self, data: Dataset) -> None:
        if self.settings.dataset.features:
            check_features(data)
        else:
            self.check_decoder()

    def check_decoder(self) -> None:
        clip_folder(self.settings)
        if self.settings.video.decoder == "decord" and not importlib.util.find_spec("decord"):
            raise UserError("video.decoder is `decord`, which is not installed; install the `decord` extra")

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        durations = {item.video: item.query.duration_s for item in data.items}
        for video in demand.unbound(data.videos):
            if (source := video.source) is None:
                continue
            path = source if isinstance(source, Path) else source.path
            if not data.reads_videos and not self.workspace.hashes.remembered(path):
                yield video, demand.unready(video, PENDING) or PENDING
            elif isinstance(source, Path):
                rate = self.settings.dataset.frame_rate if path.is_dir() else None
                yield video, self.ask_for_file(demand, path, rate)
            else:
                imported = Imported(source.path, source.member, durations.get(video))
                part = [source.member, imported.duration_s]
                yield video, self.ask_for_file(demand, path, part, imported, subject=source)

    def notes(self, data: Dataset, demand: Demand) -> Iterator[str]:
        """They wait for every video's duration, so that a build gets one such note."""
        if all(demand.ledger.state(key) != PENDING for key in demand.keys.values()):
            durations = demand.column("duration_s")
            yield from late_moments(data.items, {video: durations.get(key) for video, key in demand.keys.items()})

    def compute(self, rows: list[Row[Path | Imported]]) -> Iterable[Result[VideoVectors]]:
        return each(self._embed, rows)

    def _embed(self, source: Path | Imported) -> VideoVectors:
        clip_seconds = self.settings.dataset.clip_seconds
        if isinstance(source, Path):
            from .embed import embed_video

            vectors, duration_s = embed_video(source, clip_encoder(self.settings), self.settings, self.on_share)
        else:
            vectors, duration_s = source.load(clip_seconds)
        return VideoVectors(vectors, len(vectors), clip_seconds, duration_s)
