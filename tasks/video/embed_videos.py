"""The `embed-videos` stage: a video's picture vectors, from the encoder or from the user's own features."""

import functools
import importlib.util
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from ...base.errors import RowError, UserError
from ...storage.arrow import Matrix
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ..datasets.notes import late_moments
from ..engine.dataset import Dataset
from ..engine.demand import PENDING, Bindings, Demand, Row, Upstream
from ..engine.encoders import picture_encoder
from ..engine.pieces import Piece, in_pieces
from ..engine.settings import Settings
from ..engine.stage import Result, Stage, each
from .imported import Imported, check_features

Source = Path | IO[bytes] | Imported
TOLERATED_DAMAGED_SECONDS = 2


class VideoVectors(NamedTuple):
    vectors: Matrix
    clips: int
    """The number of vectors."""
    clip_seconds: float
    duration_s: float
    starts_s: list[float] | None = None
    """A vector stands for the time from its start to the next one's. Null means one for each clip."""
    cuts_s: list[float] | None = None
    """Where each shot but the first begins. Each is also one of `starts_s`."""
    blank: list[bool] | None = None
    """Whether each vector's frame is of one colour."""
    damage: str | None = None
    """Why only part of the picture could be read."""


class EmbedVideos(Stage[Source, VideoVectors]):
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
        by_clips = [settings.dataset.clip_seconds, self.clip_identity(), settings.video.decoder]
        return [*by_clips, "shots"] if settings.video.sampling == "shots" else by_clips

    def failure_key(self, key: str) -> str:
        return digest(key, "partial") if self.settings.video.partial else key

    def unsound(self, keys: set[str]) -> Iterable[str]:
        """Rows that were stored with `video.partial` on."""
        if self.settings.video.partial or self.settings.dataset.features:
            return ()
        return [key for key, damage in self.cells(keys, "damage").items() if damage]

    def typical_seconds(self) -> float:
        return 0.002 if self.settings.dataset.features else 3.0

    def check(self, data: Dataset) -> None:
        if self.settings.dataset.features:
            check_features(data)
        else:
            self.check_decoder()

    def check_decoder(self) -> None:
        picture_encoder(self.settings, self.workspace)
        if self.settings.video.decoder == "decord" and not importlib.util.find_spec("decord"):
            raise UserError("video.decoder is `decord`, which is not installed; install the `decord` extra")

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        durations = {item.video: item.query.duration_s for item in data.items}
        for video in demand.unbound(data.videos):
            source = video.source
            if source is None:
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

    def compute(self, rows: list[Row[Source]]) -> Iterable[Result[VideoVectors]]:
        return each(self._embed, rows)

    def assemble(self, pieces: list[Piece]) -> VideoVectors:
        """The row of a video's first pieces, as if it ended with them."""

        def joined(name: str) -> list[Any]:
            return [value for piece in pieces for value in piece[name]]

        damage = pieces[-1]["shortfall"]
        damaged_s = joined("damaged_s")
        if not damage and len({int(time_s) for time_s in damaged_s}) > TOLERATED_DAMAGED_SECONDS:
            damage = f"frames are damaged between {min(damaged_s):.1f} s and {max(damaged_s):.1f} s"
        vectors = np.concatenate([piece["vectors"] for piece in pieces])
        by_shots = self.settings.video.sampling == "shots"
        return VideoVectors(
            vectors=vectors,
            clips=len(vectors),
            clip_seconds=self.settings.dataset.clip_seconds,
            duration_s=pieces[-1]["until_s"],
            starts_s=joined("starts_s") if by_shots else None,
            cuts_s=joined("cuts_s") if by_shots else None,
            blank=joined("blank"),
            damage=damage,
        )

    def _embed(self, source: Source) -> VideoVectors:
        if isinstance(source, Imported):
            clip_seconds = self.settings.dataset.clip_seconds
            vectors, duration_s = source.load(clip_seconds)
            return VideoVectors(vectors, len(vectors), clip_seconds, duration_s)
        from ...media.containers import open_video, promised_seconds
        from .embed import embed_video

        encoder = picture_encoder(self.settings, self.workspace)
        is_folder_of_frames = isinstance(source, Path) and source.is_dir()
        promised_s = 0.0
        if self.on_share and not is_folder_of_frames:
            with open_video(source) as container:
                promised_s = promised_seconds(container)
        pieces = in_pieces(self, source, functools.partial(embed_video, source, encoder, self.settings), promised_s)
        row = self.assemble(pieces)
        if row.damage and not self.settings.video.partial:
            raise RowError("truncated" if pieces[-1]["shortfall"] else "undecodable", row.damage)
        return row
