"""The subtitles that a video holds itself."""

from pathlib import Path
from typing import Any

from av.stream import Disposition

from .containers import open_video, packet_end, start_seconds
from .subtitle_files import language_rank
from .subtitles import Line, ass_text, tidy


def read_text_track(path: Path, language: str, rank_to_beat: int) -> list[Line]:
    """The lines of the track with the best `language_rank` that has any."""
    with open_video(path) as container:
        ranked = [
            (language_rank(track.language, language, bool(track.disposition & Disposition.forced)), track.index)
            for track in container.streams.subtitles
            if track.codec_context and track.codec_context.codec.text_sub
        ]
    tracks = (tidy(_cues(path, track), "the track") for rank, track in sorted(ranked) if rank < rank_to_beat)
    return next(filter(None, tracks), [])


def _cues(path: Path, track: int) -> list[tuple[str, float, float]]:
    cues = []
    with open_video(path) as container:
        origin = start_seconds(container)
        for packet in container.demux(container.streams[track]):
            if packet.pts is not None and packet.size:
                times = float(packet.pts * packet.time_base) - origin, packet_end(packet) - origin
                parts: list[Any] = packet.decode()
                # FFmpeg decodes every text format to an ASS event, whose ninth field is the text.
                cues += [(ass_text(part.ass.decode(errors="replace").split(",", 8)[-1]), *times) for part in parts]
    return cues
