"""The subtitles that a video holds itself."""

from pathlib import Path
from typing import Any

from av.stream import Disposition

from .captions import CAPTION_DECODER, caption_cues, caption_stream
from .containers import open_video, packet_end, packet_start, start_seconds
from .subtitle_files import UNNAMED_LANGUAGE, language_rank
from .subtitles import Line, event_text, tidy


def read_text_track(path: Path, language: str, rank_to_beat: int) -> list[Line]:
    """The lines of the track with the best `language_rank` that has any. Of two alike, closed captions come last."""
    with open_video(path) as container:
        ranked = [
            (language_rank(track.language, language, bool(track.disposition & Disposition.forced)), track.index)
            for track in container.streams.subtitles
            if track.codec_context
            and track.codec_context.codec.text_sub
            and track.codec_context.name != CAPTION_DECODER
        ]
        captions = caption_stream(container)
        captions_index = captions.index if captions else None
    if captions_index is not None:
        ranked.append((UNNAMED_LANGUAGE, captions_index))
    for rank, track in sorted(ranked, key=lambda choice: (choice[0], choice[1] == captions_index)):
        if rank >= rank_to_beat:
            break
        cues = caption_cues(path, track) if track == captions_index else _cues(path, track)
        lines = tidy(cues, "the track")
        if lines:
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
                cues.append((event_text(subtitle), packet_start(packet) - origin_s, packet_end(packet) - origin_s))
    return cues
