"""CEA-608 closed captions, from within the frames of H.264, HEVC or MPEG-2, or from a track of a MOV.

No picture is decoded. The captions' bytes are picked out of the packets, and FFmpeg's decoder turns them into text.
"""

import contextlib
import io
import itertools
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import av
from av.container import InputContainer
from av.stream import Stream

from ..base.errors import RowError
from .containers import FrameTimes, main_stream, open_video, packet_end, packet_start, promised_seconds
from .subtitles import event_text

CAPTION_DECODER = "cc_dec"
CODECS_WITH_CAPTIONS = ("h264", "hevc", "mpeg2video")
PROBED_FRAMES = 30
"""A captioned video has caption data in nearly every frame, if only as padding."""

IN_FRAME = re.compile(rb"GA94\x03(.).", re.DOTALL)
"""How ATSC A/53 begins a frame's caption data. The group's low five bits count the triples that follow."""
TRIPLE_BYTES = 3
"""A triple is a byte that says what it holds, and two characters or a command."""
KIND_BITS = 0b111
FIRST_FIELD = 0b100
"""The kind of triple that holds the main captions. The others hold a second language, CEA-708 or padding."""
ERASE_SCREEN = b"\xfc\x94\x2c"

RCWT_HEADER = b"\xcc\xcc\xed\xcc\x00\x50\x00\x01\x00\x00\x00"
"""Of "Raw Captions With Time", the simplest format in which FFmpeg takes captions and their times."""
RCWT_BLOCK = struct.Struct("<qH")
"""A time in milliseconds, and how many triples follow."""


def has_captions(path: Path) -> bool:
    """False also if the file cannot be read."""
    with contextlib.suppress(RowError), open_video(path) as container:
        return caption_stream(container) is not None
    return False


def caption_stream(container: InputContainer) -> Stream | None:
    """The caption track, or else the video stream if it carries captions. It reads the first packets."""
    for track in container.streams.subtitles:
        if track.codec_context and track.codec_context.name == CAPTION_DECODER:
            return track
    with contextlib.suppress(RowError):  # It has no picture.
        video = main_stream(container)
        if video.codec_context.name in CODECS_WITH_CAPTIONS:
            packets = itertools.islice(container.demux(video), PROBED_FRAMES)
            if any(IN_FRAME.search(bytes(packet)) for packet in packets):
                return video
    return None


def caption_cues(path: Path, stream_index: int) -> list[tuple[str, float, float]]:
    """Each screen of text, with the times at which it appears and goes."""
    recording = io.BytesIO()
    recording.write(RCWT_HEADER)
    # Frames are not stored in the order in which they are shown.
    for time_s, triple in sorted(_timed_triples(path, stream_index), key=lambda timed: timed[0]):
        recording.write(RCWT_BLOCK.pack(max(0, round(1000 * time_s)), 1) + triple)
    recording.seek(0)

    cues = []
    with av.open(recording, "r", format="rcwt") as container:
        decoder = container.streams.subtitles[0].codec_context
        for packet in container.demux():
            screen = decoder.decode2(packet) if packet.size else None
            if screen:
                start_s = screen.pts / av.time_base
                end_s = start_s + screen.end_display_time / 1000
                cues += [(event_text(event), start_s, end_s) for event in screen]
    return cues


def _timed_triples(path: Path, stream_index: int) -> Iterator[tuple[float, bytes]]:
    """The last one erases the screen, since the decoder gives a caption only once it has gone."""
    with open_video(path) as container:
        times = FrameTimes(container)
        end_s = 0.0
        for packet in container.demux(container.streams[stream_index]):
            if not packet.size:
                continue
            times.note(packet)
            end_s = max(end_s, packet_end(packet) - times.origin)
            data = _data_in_frame(bytes(packet)) if packet.stream.type == "video" else bytes(packet)
            for first in range(0, len(data) - TRIPLE_BYTES + 1, TRIPLE_BYTES):
                if data[first] & KIND_BITS == FIRST_FIELD:
                    yield packet_start(packet) - times.origin, data[first : first + TRIPLE_BYTES]
        yield max(end_s, promised_seconds(container)), ERASE_SCREEN


def _data_in_frame(frame: bytes) -> bytes:
    data = b""
    for match in IN_FRAME.finditer(frame):
        triples = match[1][0] & 0b11111
        data += frame[match.end() : match.end() + TRIPLE_BYTES * triples]
    return data
