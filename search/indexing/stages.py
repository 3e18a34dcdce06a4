"""The stages that index a library, and the keys under which they store a video's rows."""

import functools

from ...model.retrieval.matching import PICTURE
from ...storage.keys import digest
from ...storage.workspace import Workspace
from ...tasks import migrations
from ...tasks.engine.demand import Demand, Ledger
from ...tasks.engine.settings import Settings
from ...tasks.engine.shards import FAILURES
from ...tasks.engine.stage import Stage
from ...tasks.text.embed_text import EmbedText
from ...tasks.tracks.read_subtitles import ReadSubtitles, ReadTrack
from ...tasks.tracks.table import TRACKS
from ...tasks.video.embed_videos import EmbedVideos
from ..catalog.records import Video

SOUND_ONLY = "sound only"
"""In the key of the blank picture that a recording gets if it has no picture that can be decoded."""


class Stages:
    """A job takes this object to its worker, so both agree on every key."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self.settings = settings
        self.workspace = workspace
        self.tracks = dict(TRACKS)
        self.of_track: dict[str, Stage] = {name: track.stage(settings, workspace) for name, track in TRACKS.items()}
        self.sentences = EmbedText(settings, workspace)

    @property
    def picture(self) -> EmbedVideos:
        stage = self.of_track[PICTURE]
        assert isinstance(stage, EmbedVideos)
        return stage

    @property
    def table_names(self) -> list[str]:
        """Of the tables whose rows decide what is due."""
        return [self.picture.name, ReadSubtitles.name, self.sentences.name, FAILURES]

    def row_key(self, track: str, video: Video) -> str:
        part = SOUND_ONLY if track == PICTURE and not video.has_picture else None
        return self.of_track[track].content_key(video.content, part)

    def vectors_key(self, lines_key: str) -> str:
        """The key of the sentence vectors of these lines."""
        return self.sentences.ask_for_lines(Demand(self.sentences, Ledger()), lines_key, self.settings.is_trained)

    @functools.cached_property
    def subtitles_variant(self) -> str:
        """Hashes the language, and the versions of the stages that read subtitles."""
        return digest([stage(self.settings, self.workspace).variant for stage in (ReadSubtitles, ReadTrack)])

    @functools.cached_property
    def imported_variant(self) -> str:
        """It stands for the picture's and the subtitles' variants in what the catalog took over from format 2."""
        return migrations.format_2_variant(
            self.picture.variant,
            self.sentences.model_identity(self.settings.encoder.sentence_model),
            self.settings.dataset.subtitle_language,
            self.settings.is_trained,
            (ReadSubtitles.version, ReadTrack.version),
        )

    @functools.cached_property
    def variant(self) -> str:
        """Hashes all that decides which rows a video needs."""
        tracks = [
            [name, track.reads, track.takes_subtitles, self.of_track[name].variant]
            for name, track in self.tracks.items()
        ]
        return digest(tracks, self.vectors_key(""), self.subtitles_variant, self.imported_variant)
