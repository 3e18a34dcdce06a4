"""The subtitles that a video holds itself."""

from pathlib import Path
from typing import Any

from av.stream import Disposition

from .containers import open_video, packet_end, packet_start, start_seconds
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
    for rank, track in sorted(ranked):
        if rank >= rank_to_beat:
            break
        if lines := tidy(_cues(path, track), "the track"):
            return lines
    return []


def _cues(path: Path, track: int) -> list[tuple[str, float, float]]:
    cues = []
    with open_video(path) as container:
        origin_s = start_seconds(container)
        for packet in container.demux(container.streams[track]):
            if packet.pts is None or not packet.size:
                continue
            subtitles: list[Any] = packet.decode()
            for subtitle in subtitles:
                # FFmpeg decodes every text format to an ASS event, whose ninth field is the text.
                text = subtitle.ass.decode(errors="replace").split(",", 8)[-1]
                cues.append((ass_text(text), packet_start(packet) - origin_s, packet_end(packet) - origin_s))
    return cues
