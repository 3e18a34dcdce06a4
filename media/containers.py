"""Opens video files safely, and reads what their headers and timestamps say."""

import collections
import contextlib
import errno
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import av
import av.error
from av.container import InputContainer
from av.stream import Disposition

from ..base import limits
from ..base.errors import OVER_A_LIMIT, RowError

CONTAINERS = (
    "mov,matroska,avi,mpegts,mpeg,mxf,asf,wtv,flv,live_flv,ogg,gif,dv,rm,nut,nsv,nuv,gxf,lxf,dhav,cine,r3d,ivf,"
    "yuv4mpegpipe,bink,smk,flic,swf"
)
BARE_STREAMS = "h263,h264,hevc,vvc,mpegvideo,m4v,vc1,obu,av1,dnxhd,mjpeg,mpjpeg"
SOUND_CONTAINERS = "wav,w64,aiff,mp3,flac,aac,caf"
OPTIONS = {
    # Only formats that hold their own data: a playlist or a script named `film.mp4` must not open anything else.
    "format_whitelist": f"{CONTAINERS},{SOUND_CONTAINERS},{BARE_STREAMS}",
    "protocol_whitelist": "file",
    "max_pixels": str(2 * limits.FRAME_PIXELS),
}
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
"""Without this option, PyAV 18 refuses a file whose tags are not UTF-8. Later versions need none."""

MISSING_FROM_FFMPEG = (
    av.error.BSFNotFoundError,
    av.error.EncoderNotFoundError,
    av.error.FilterNotFoundError,
    av.error.MuxerNotFoundError,
    av.error.OptionNotFoundError,
    av.error.ProtocolNotFoundError,
)
"""We asked for something that this FFmpeg lacks."""

WRITE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
"""No read fails with one of these."""

STILL_CODECS = ("png", "mjpeg", "bmp")

LONGEST_GAP_S = 10
LONGEST_OVERLAP_S = 0.1
"""Beyond these two, a step in the timestamps is a jump. The `ffmpeg` command has the same bounds."""


@contextlib.contextmanager
def open_video(source: Path | IO[bytes]) -> Iterator[InputContainer]:
    """A failure to read or decode it, also later on, is a `RowError`. Errors that are not the file's pass through."""
    try:
        if isinstance(source, Path):
            name = f"file:{source.absolute()}"
        else:
            name = source
            source.seek(0)
        with av.open(name, "r", options=OPTIONS, **LENIENT_TAGS) as container:
            yield container
    except MISSING_FROM_FFMPEG:
        raise
    except MemoryError as error:
        raise RowError("unreadable", "there is not enough memory to decode it", permanent=False) from error
    except OSError as error:
        if error.errno in WRITE_ERRORS:
            raise
        raise RowError("unreadable", error.strerror or repr(error), permanent=False) from error
    except av.FFmpegError as error:
        cause = "the recording was not finished, and lacks its index" if _is_unfinished(source) else error.strerror
        raise RowError("undecodable", f"not a video that can be decoded ({cause})") from error


def _is_unfinished(source: Path | IO[bytes]) -> bool:
    """Whether it is an MP4 without the `moov` box, which a camera writes last and without which nothing plays."""
    boxes = []
    with (
        contextlib.suppress(OSError, OverflowError, ValueError),
        source.open("rb") if isinstance(source, Path) else contextlib.nullcontext(source) as file,
    ):
        offset = 0
        for _ in range(16):
            file.seek(offset)
            header = file.read(16)
            if len(header) < 16:
                break
            boxes.append(header[4:8])
            size = int.from_bytes(header[:4])
            offset += int.from_bytes(header[8:]) if size == 1 else size  # 1 means that a 64-bit size follows.
    return boxes[:1] == [b"ftyp"] and b"mdat" in boxes and b"moov" not in boxes and b"meta" not in boxes


def main_stream(container: InputContainer) -> av.VideoStream:
    """The first video stream that is not cover art, once it is known to be within the limits."""
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    # Matroska can store a cover as an ordinary track.
    streams.sort(key=lambda stream: stream.codec_context is None or stream.codec_context.name in STILL_CODECS)
    if not streams or streams[0].codec_context is None:
        raise RowError("undecodable", "holds no video that can be decoded")
    stream = streams[0]
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > limits.FRAME_PIXELS:
        raise RowError(OVER_A_LIMIT, f"frames of {width}x{height} are over the limit of 8192x8192")
    check_duration(promised_seconds(container))
    return stream


class FrameTimes:
    """When a player shows each decoded frame of the one video stream that is read."""

    def __init__(self, container: InputContainer) -> None:
        self.origin = start_seconds(container)
        self.by_order = is_bare(container) or container.format.name == "avi"
        """These store no presentation times: frames are shown in the order in which they leave the decoder."""
        self.joined = False
        """Whether the timestamps have jumped so far, as they do where MPEG recordings were joined."""
        self._is_bare = is_bare(container)
        self._may_jump = may_jump(container)
        self._next_dts: dict[int, int] = {}
        """For each stream, the timestamp at which its next packet is due."""
        self._shifts: dict[int, int] = {}
        """For each stream, what is added to its timestamps to undo the jumps so far."""
        self._free_times_s: collections.deque[float] = collections.deque()
        """With `by_order`, the packets' times that no frame has been given yet."""
        self._pending_s: list[float] = []
        """With `by_order`, the times of the packets whose frames are still in the decoder."""
        self._last_s = 0.0

    def note(self, packet: av.Packet) -> None:
        """Call it with each packet, before decoding. It mends the packet's timestamps."""
        if self.by_order and packet.size and packet.stream.type == "video":
            self._queue(packet)
        elif self._may_jump:
            self._undo_jumps(packet)

    def begin_with(self, packets: list[av.Packet]) -> None:
        """Of the packets noted so far, only these last ones will be decoded."""
        while len(self._free_times_s) > len(packets):
            self._pending_s.remove(self._free_times_s.popleft())

    def of(self, frame: av.VideoFrame) -> float:
        """Call it once with each frame, in order."""
        if self._free_times_s and frame.time is not None:
            self._tick_off(frame.time)
        time_s = self._free_times_s.popleft() if self._free_times_s else frame.time
        if time_s is not None:
            self._last_s = time_s - self.origin
        return self._last_s

    def _queue(self, packet: av.Packet) -> None:
        if self._is_bare:
            packet.dts = self._next_dts.get(packet.stream.index, 0)
            self._next_dts[packet.stream.index] = packet.dts + (packet.duration or 1)
        packet.pts = packet.dts
        self._free_times_s.append(packet_start(packet))
        self._pending_s.append(packet_start(packet))

    def _tick_off(self, decoded_s: float) -> None:
        """A packet that gave no frame, being damaged or just after a seek, must not hold the later ones back."""
        lost = [time_s for time_s in self._pending_s if time_s < decoded_s - 1]
        for time_s in lost:
            self._pending_s.remove(time_s)
            self._free_times_s.popleft()
        self._pending_s = [time_s for time_s in self._pending_s if abs(time_s - decoded_s) > 1e-6]

    def _undo_jumps(self, packet: av.Packet) -> None:
        if packet.dts is None or not packet.time_base:
            return
        index = packet.stream.index
        due = self._next_dts.get(index, packet.dts)
        shift = self._shifts.get(index, 0)
        step_s = (packet.dts + shift - due) * packet.time_base
        if packet.stream.type in ("video", "audio") and not -LONGEST_OVERLAP_S < step_s < LONGEST_GAP_S:
            shift = self._shifts[index] = due - packet.dts
            self.joined = True
        packet.dts += shift
        if packet.pts is not None:
            packet.pts += shift
        self._next_dts[index] = packet.dts + (packet.duration or 0)


def may_jump(container: InputContainer) -> bool:
    """MPEG recordings can be joined by putting their bytes together, and each keeps its own timestamps."""
    return container.format.name in ("mpeg", "mpegts")


def is_bare(container: InputContainer) -> bool:
    """A stream without a container has no timestamps, and its duration is guessed from its size."""
    return container.format.name in BARE_STREAMS.split(",")


def check_duration(seconds: float) -> None:
    if seconds > limits.VIDEO_SECONDS:
        hours, most_hours = seconds / 3600, limits.VIDEO_SECONDS // 3600
        raise RowError(OVER_A_LIMIT, f"{hours:.0f} hours is over the limit of {most_hours}")


def start_seconds(container: InputContainer) -> float:
    """The timestamp that a player shows as 0."""
    return 0.0 if is_bare(container) else (container.start_time or 0) / av.time_base


def promised_seconds(container: InputContainer) -> float:
    """The duration in the header, or 0."""
    if is_bare(container):
        return 0.0
    duration_s = (container.duration or 0) / av.time_base
    if "matroska" in container.format.name:  # It counts from timestamp 0, not from the first frame.
        return max(0.0, duration_s - start_seconds(container))
    if container.format.name == "avi":  # FFmpeg scales a cut file's duration down, but keeps its count of frames.
        counted_s = [float(stream.frames * stream.time_base) for stream in container.streams.video if stream.time_base]
        return max([duration_s, *counted_s])
    return duration_s


def shortfall(container: InputContainer, reached_s: float) -> str | None:
    """A message if the file was cut short, on which threaded decoding ends without an error."""
    promised_s = promised_seconds(container)
    tolerance_s = max(1.0, 0.005 * promised_s)
    if reached_s < promised_s - tolerance_s:
        return f"ends at {reached_s:.1f} s of the {promised_s:.1f} s that its header promises"
    return None


def packet_start(packet: av.Packet) -> float:
    return float(_timestamp(packet) * (packet.time_base or 0))


def packet_end(packet: av.Packet) -> float:
    return float((_timestamp(packet) + (packet.duration or 0)) * (packet.time_base or 0))


def _timestamp(packet: av.Packet) -> int:
    return (packet.dts if packet.pts is None else packet.pts) or 0
