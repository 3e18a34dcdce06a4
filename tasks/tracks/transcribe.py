"""A video's transcript."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...media.subtitle_files import language_code
from ...model.encoders.hub import fetching
from ...storage.tables import open_table
from .. import migrations
from ..engine import devices, residents
from ..engine.models import pinned
from ..engine.pieces import Piece, in_pieces
from ..engine.shards import FAILURES
from .lines import Lines, LinesStage

if TYPE_CHECKING:
    from ...model.encoders.transcript import Transcriber


class Transcribe(LinesStage):
    origin = "speech"
    most_rows = 20
    commit_every_s = 0

    def identity(self) -> Any:
        return [self.model_identity(self.settings.encoder.speech_model), self._language]

    def uses_gpu(self) -> bool:
        return self.settings.run.device != "cpu"

    def typical_seconds(self) -> float:
        return 20

    def was_misread(self, key: str, source: Any) -> bool:
        return migrations.may_have_failed_wrongly(open_table(self.workspace, FAILURES), key)

    def read(self, source: Path) -> Lines:
        from ...media.containers import open_video, promised_seconds
        from ...media.sound import Sound
        from ...model.encoders.voice import RATE, STRETCH_S

        sound = Sound(source)
        if not sound.tracks:
            return self.to_row([], sound.damage)
        with open_video(source) as container:
            duration_s = promised_seconds(container)

        def produce(from_s: float) -> Iterator[tuple[float, Piece]]:
            for until_s, lines in self._transcriber().lines(sound.distinct(RATE, from_s, STRETCH_S), from_s):
                yield until_s, {"lines": lines, "damage": sound.damage}

        pieces = in_pieces(self, source, produce, duration_s)
        damage = next((piece["damage"] for piece in pieces if piece["damage"]), sound.damage)
        return self.to_row([line for piece in pieces for line in piece["lines"]], damage)

    def model_folder(self) -> Path:
        model = pinned(self.workspace, self.settings.encoder.speech_model)
        return model.folder("config.json", "*.json", "*.txt", weights=["model*.safetensors"])

    @property
    def _language(self) -> str | None:
        """Whisper finds the language itself unless one was asked for."""
        dataset = self.settings.dataset
        return language_code(dataset.subtitle_language) if "subtitle_language" in dataset.model_fields_set else None

    def _transcriber(self) -> "Transcriber":
        from ...model.encoders.speech import Whisper
        from ...model.encoders.transcript import Transcriber
        from ...model.encoders.voice import VoiceDetector

        name, device = self.settings.encoder.speech_model, devices.device(self.settings)
        is_plain = self.settings.run.engine == "plain"

        def load() -> Whisper:
            with fetching(name):
                return Whisper(self.model_folder(), device, is_plain)

        detector = residents.resident(residents.LIGHT, "voice", VoiceDetector)
        whisper = functools.partial(residents.resident, residents.LIGHT, (name, device, is_plain), load)
        return Transcriber(detector, whisper, self._language)
