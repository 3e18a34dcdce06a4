"""Imported features: their rows, and what the data shows of the encoder, which no feature file records."""

import contextlib
from dataclasses import dataclass

import numpy as np

from ...base.errors import RowError, UserError
from ...media.features import FeatureSource
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset, Video
from ..engine.encoders import picture_encoder
from ..engine.settings import Settings

SAMPLED_VIDEOS = 100


@dataclass(frozen=True)
class Imported(FeatureSource):
    duration_s: float | None = None
    """As annotated."""

    def load(self, clip_seconds: float) -> tuple[np.ndarray, float]:
        """Unit vectors, and the video's duration."""
        try:
            vectors = self.read()
        except UserError as error:
            raise RowError("unreadable features", str(error).removeprefix(f"{self}: ")) from error
        covered_s = len(vectors) * clip_seconds
        if self.duration_s and abs(covered_s - self.duration_s) > max(3 * clip_seconds, 0.1 * self.duration_s):
            message = f"{len(vectors)} rows of {clip_seconds:g} s do not cover the annotated {self.duration_s:g} s"
            raise RowError("wrong length", message)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12), self.duration_s or covered_s


def check_features(data: Dataset) -> None:
    video_of_width = {vectors.shape[1]: video for video, vectors in _sample(data).items()}
    if len(video_of_width) > 1:
        examples = " and ".join(f"{width} in {video.source}" for width, video in video_of_width.items())
        raise UserError(f"dataset.features: the widths differ: {examples}")


def foreign_encoder(data: Dataset, settings: Settings, workspace: Workspace) -> str | None:
    """What made the imported features, if it was not the configured CLIP."""
    if not settings.dataset.features or settings.dataset.feature_encoder == settings.encoder.model:
        return None
    if settings.dataset.feature_encoder:
        return settings.dataset.feature_encoder
    for vectors in _sample(data, 3).values():
        # Pooled ResNet and I3D activations are never negative, and about half of a CLIP vector is.
        if vectors.shape[1] != picture_encoder(settings, workspace).width or vectors.min() >= 0:
            return f"an unnamed encoder of width {vectors.shape[1]}"
    return None


def _sample(data: Dataset, count: int = SAMPLED_VIDEOS) -> dict[Video, np.ndarray]:
    sources = [(video, video.source) for video in data.videos if isinstance(video.source, FeatureSource)]
    sample = {}
    for video, source in sources[:: max(1, len(sources) // count)]:
        with contextlib.suppress(UserError):  # It becomes a failed row.
            sample[video] = source.read()
    return sample
