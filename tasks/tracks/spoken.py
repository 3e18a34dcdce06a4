"""Subtitles for a video that has no file of them: from its own text tracks, or from Whisper."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ...base.errors import RowError, UserError
from ...media.subtitle_files import language_code, language_rank
from ...media.subtitles import ass_text, tidy
from ...model.encoders.hub import unavailable
from ..engine import residents
from ..engine.stage import Result
from .read_subtitles import Lines, ReadSubtitles, to_row

if TYPE_CHECKING:
    from av.container import InputContainer

SAMPLE_RATE = 16000
CHUNK_SECONDS = 600


class ReadTrack(ReadSubtitles):
    """Its input is a video, and the `language_rank` that a track must beat."""

    def identity(self) -> Any:
        return ["track", language_code(self.settings.dataset.subtitle_language)]

    def read(self, source: tuple[Path, int]) -> Result[Lines]:
        from av.stream import Disposition

        from ...media.containers import open_video, packet_end, start_seconds

        wanted, cues = self.settings.dataset.subtitle_language, []
        with open_video(source[0]) as container:
            ranked = [
                (language_rank(track.language, wanted, bool(track.disposition & Disposition.forced)), track.index)
                for track in container.streams.subtitles
                if track.codec_context and track.codec_context.codec.text_sub
            ]
            if ranked and min(ranked)[0] < source[1]:
                origin, track = start_seconds(container), container.streams[min(ranked)[1]]
                for packet in container.demux(track):
                    for part in packet.decode() if packet.pts is not None and packet.size else ():
                        # FFmpeg decodes every text format to an ASS event, whose ninth field is the text.
                        text = ass_text(part.ass.decode(errors="replace").split(",", 8)[-1])  # pyright: ignore
                        cues.append((text, float(packet.pts * packet.time_base) - origin, packet_end(packet) - origin))  # pyright: ignore
        return _row(cues)


class Transcribe(ReadSubtitles):
    most_rows = 1

    def identity(self) -> Any:
        return [self.model_identity(self.settings.encoder.speech_model), self._language]

    @property
    def _language(self) -> str | None:
        """Whisper finds the language itself unless one was asked for."""
        dataset = self.settings.dataset
        return language_code(dataset.subtitle_language) if "subtitle_language" in dataset.model_fields_set else None

    def read(self, source: Path) -> Result[Lines]:
        from ...media.containers import open_video

        cues = []
        with open_video(source) as container:
            for start_s, sound in _sound(container):
                if np.abs(sound).max() > 1e-3:  # Whisper invents words for silence.
                    cues += [(text, start_s + start, start_s + end) for text, start, end in self._hear(sound)]
        return _row(cues)

    def _hear(self, sound: np.ndarray) -> Iterator[tuple[str, float, float]]:
        processor, model = residents.resident(residents.LIGHT, self.settings.encoder.speech_model, self._load)
        duration_s = len(sound) / SAMPLE_RATE
        # Past 30 s, Whisper takes its long-form path, which passes over windows without speech.
        padded = np.pad(sound, (0, max(0, 31 * SAMPLE_RATE - len(sound))))
        inputs = processor(
            padded, sampling_rate=SAMPLE_RATE, truncation=False, return_attention_mask=True, return_tensors="pt"
        )
        options = {
            "temperature": (0.0,),
            "no_speech_threshold": 0.6,
            "logprob_threshold": -1.0,
            "language": self._language,
        }
        inputs = inputs.to(model.device, model.dtype)
        heard = model.generate(**inputs, return_timestamps=True, return_segments=True, **options)
        for segment in heard["segments"][0]:
            if (start_s := float(segment["start"])) < duration_s:
                yield (
                    processor.decode(segment["tokens"], skip_special_tokens=True),
                    start_s,
                    min(float(segment["end"]), duration_s),
                )

    def _load(self) -> tuple[Any, Any]:
        import transformers

        name = self.settings.encoder.speech_model
        transformers.utils.logging.disable_progress_bar()
        transformers.utils.logging.set_verbosity_error()
        try:
            model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(name, use_safetensors=True)
            return transformers.WhisperProcessor.from_pretrained(name), model.to(residents.device(self.settings))
        except OSError as error:
            raise unavailable(name, error) from error


def _row(cues: list[tuple[str, float, float]]) -> Result[Lines]:
    try:
        return to_row(tidy(cues, "the track"))
    except UserError as error:
        return RowError("malformed subtitles", str(error))


def _sound(container: "InputContainer") -> Iterator[tuple[float, np.ndarray]]:
    """The first audio track as mono, in chunks, each with its start."""
    import av

    from ...media.containers import start_seconds

    resampler, parts, samples, start_s = av.AudioResampler("flt", "mono", SAMPLE_RATE), [], 0, 0.0
    for frame in container.decode(container.streams.audio[0]) if container.streams.audio else ():
        for resampled in resampler.resample(frame):
            if not parts:
                start_s = max(0.0, (resampled.time or 0) - start_seconds(container))
            parts.append(resampled.to_ndarray()[0])
            samples += resampled.samples
        if samples >= CHUNK_SECONDS * SAMPLE_RATE:
            yield start_s, np.concatenate(parts)
            parts, samples = [], 0
    if parts:
        yield start_s, np.concatenate(parts)
