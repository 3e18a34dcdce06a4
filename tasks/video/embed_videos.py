"""The `embed-videos` stage: a vector for each clip, from CLIP or from the user's own features."""

import importlib.util
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import pyarrow as pa

from ...base.errors import UserError
from ...storage.arrow import MATRIX
from ..datasets.notes import note_moments_outside
from ..engine.build import Build
from ..engine.encoders import clip_encoder, clip_folder
from ..engine.stage import PENDING, Demand, Result, Row, Stage, each
from .imported import Imported, check_features


class EmbedVideos(Stage):
    name = "embed-videos"
    columns: ClassVar = {
        "vectors": MATRIX,
        "clips": pa.int32(),
        "clip_seconds": pa.float64(),
        "duration_s": pa.float64(),
    }
    most_rows = 500

    def identity(self) -> Any:
        settings = self.settings
        if settings.dataset.features:
            return settings.dataset.clip_seconds
        return [settings.dataset.clip_seconds, self.clip_identity(), settings.video.decoder]

    def typical_seconds(self) -> float:
        return 0.002 if self.settings.dataset.features else 3.0

    def check(self, build: Build) -> None:
        if self.settings.dataset.features:
            check_features(build)
        else:
            self.check_decoder()

    def check_decoder(self) -> None:
        clip_folder(self.settings)
        if self.settings.video.decoder == "decord" and not importlib.util.find_spec("decord"):
            raise UserError("video.decoder is `decord`, which is not installed; install the `decord` extra")

    def bind(self, build: Build, demand: Demand) -> None:
        durations = {item.video: item.query.duration_s for item in build.items}
        for video in build.videos:
            if (source := video.source) is None:
                continue
            path = source if isinstance(source, Path) else source.path
            if not build.reads_videos and not self.workspace.hashes.remembered(path):
                video.features_key = demand.unready(video, PENDING)
            elif isinstance(source, Path):
                rate = self.settings.dataset.frame_rate if path.is_dir() else None
                video.features_key = self.ask_for_file(demand, path, rate)
            else:
                imported = Imported(source.path, source.member, durations.get(video))
                part = [source.member, imported.duration_s]
                video.features_key = self.ask_for_file(demand, path, part, imported, subject=source)

    def absorb(self, build: Build) -> None:
        note_moments_outside(build)

    def compute(self, rows: list[Row]) -> Iterable[Result]:
        return each(self._embed, rows)

    def _embed(self, source: Path | Imported) -> Result:
        clip_seconds = self.settings.dataset.clip_seconds
        if isinstance(source, Path):
            from .embed import embed_video

            vectors, duration_s = embed_video(source, clip_encoder(self.settings), self.settings, self.on_share)
        else:
            vectors, duration_s = source.load(clip_seconds)
        return {"vectors": vectors, "clips": len(vectors), "clip_seconds": clip_seconds, "duration_s": duration_s}
