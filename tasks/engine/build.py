"""A build in memory: a config's queries and videos, and the keys that the stages bind to them."""

from dataclasses import dataclass, field
from pathlib import Path

from ...storage.workspace import Workspace
from ..datasets.features import FeatureSource
from ..datasets.records import Query
from ..language.events import Event
from .settings import Settings
from .stage import PENDING, Ledger


@dataclass(slots=True, eq=False)
class Video:
    id: str
    source: Path | FeatureSource | None = None
    """None if it is missing, or if the build has no videos."""
    subtitles: Path | list[tuple[str, float, float]] | None = None
    features_key: str | None = None
    subtitles_key: str | None = None
    text_key: str | None = None
    lines: list[str] = field(default_factory=list)
    """The texts of its subtitles, once they are read."""
    lines_hash: str = ""


@dataclass(slots=True, eq=False)
class Scope:
    """A query's prompt and prior: with its own video's subtitles (`video`), or with none (`query`)."""

    name: str
    kept: list[int] = field(default_factory=list)
    fuse_key: str = PENDING
    render_key: str | None = None
    prior_key: str | None = None


@dataclass(slots=True, eq=False)
class Item:
    query: Query
    split: str
    video: Video | None
    status: str = "ok"
    """Or `missing video`, or `invalid span`."""
    events: list[Event] = field(default_factory=list)
    scopes: list[Scope] = field(default_factory=list)
    """The first serves its own video. Corpus search takes the last, which never knows the video."""
    decompose_key: str = PENDING
    scores_key: str | None = None
    text_key: str | None = None
    svmr_key: str | None = None
    corpus_key: str | None = None

    @property
    def subject(self) -> str:
        return f"{self.split} query {self.query.id}"

    @property
    def has_subtitles(self) -> bool:
        return self.video is not None and self.video.subtitles is not None


@dataclass
class Build:
    settings: Settings
    workspace: Workspace
    annotated: list[Item]
    """Every query, in annotation order."""
    items: list[Item]
    """Those that the stages work on."""
    videos: list[Video]
    corpus: dict[str, list[Video]]
    """The videos that each evaluated split's queries are sought in."""
    notes: list[str] = field(default_factory=list)
    ledger: Ledger = field(default_factory=Ledger)
    model_key: str | None = None
    foreign_encoder: str | None = None
    """What made the imported features, if they are outside CLIP's space."""
    trains: bool = True
    """Whether the chosen stages reach the model."""
    reads_videos: bool = True
    """False when no chosen stage needs the videos. They are then bound only if their hashes are remembered."""

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)
