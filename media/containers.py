"""Opens video files safely, and reads what their headers say."""

import collections
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import av
import av.container
import av.stream

from ..base import limits
from ..base.errors import RowError

# Only formats that hold their own data: a playlist or a script named `film.mp4` must not open anything else.
CONTAINERS = "mov,matroska,avi,mpegts,mpeg,mxf,asf,wtv,flv,live_flv,ogg,gif,dv,rm,nut,nsv,nuv,gxf,lxf,dhav,cine,r3d,ivf"
CONTAINERS += ",yuv4mpegpipe,bink,smk,flic,swf"
BARE_STREAMS = "h263,h264,hevc,vvc,mpegvideo,m4v,vc1,obu,av1,dnxhd,mjpeg,mpjpeg"
OPTIONS = {"format_whitelist": f"{CONTAINERS},{BARE_STREAMS}", "protocol_whitelist": "file"}
OPTIONS["max_pixels"] = str(2 * limits.FRAME_PIXELS)
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
"""Without this option, PyAV 18 refuses a file whose tags are not UTF-8. Later versions need none."""


@contextlib.contextmanager
def open_video(source: Path | IO[bytes]) -> Iterator[av.container.InputContainer]:
    """FFmpeg's errors, also while reading, become a failed row."""
    name = f"file:{source.absolute()}" if isinstance(source, Path) else source
    try:
        if not isinstance(source, Path):
            source.seek(0)
        with av.open(name, "r", options=OPTIONS, **LENIENT_TAGS) as container:
            yield container
    except (OSError, MemoryError) as error:
        raise RowError("unreadable", getattr(error, "strerror", None) or repr(error), permanent=False) from error
    except av.FFmpegError as error:
        cause = "the recording was not finished, and lacks its index" if _is_unfinished(source) else error.strerror
        raise RowError("undecodable", f"not a video that can be decoded ({cause})") from error


def _is_unfinished(source: Path | IO[bytes]) -> bool:
    """Whether it is an MP4 without the `moov` box, which a camera writes last and without which nothing plays."""
    kinds, place = [], 0
    with contextlib.suppress(OSError, OverflowError, ValueError), contextlib.ExitStack() as stack:
        file = stack.enter_context(source.open("rb")) if isinstance(source, Path) else source
        while len(kinds) < 16 and file.seek(place) == place and len(head := file.read(16)) == 16:
            kinds.append(head[4:8])
            size = int.from_bytes(head[:4])
            place += int.from_bytes(head[8:]) if size == 1 else size
    return b"ftyp" in kinds[:1] and b"mdat" in kinds and not {b"moov", b"meta"} & set(kinds)


def main_stream(container: av.container.InputContainer) -> av.VideoStream:
    """The first video stream that is not cover art, once it is known to be within the limits."""
    moving = [s for s in container.streams.video if not s.disposition & av.stream.Disposition.attached_pic]
    # Matroska can store a cover as an ordinary track.
    moving.sort(key=lambda s: s.codec_context is None or s.codec_context.name in ("png", "mjpeg", "bmp"))
    if not moving or moving[0].codec_context is None:
        raise RowError("undecodable", "holds no video that can be decoded")
    stream = moving[0]
    width, height = stream.codec_context.width, stream.codec_context.height
    if width * height > limits.FRAME_PIXELS:
        raise RowError("over a limit", f"frames of {width}x{height} are over the limit of 8192x8192")
    check_duration(promised_seconds(container))
    return stream


class FrameTimes:
    """When a player shows each decoded frame of the one video stream that is read."""

    def __init__(self, container: av.container.InputContainer) -> None:
        self.origin = start_seconds(container)
        self.bare = is_bare(container)
        self.by_order = self.bare or container.format.name == "avi"
        """These store no presentation times: frames are shown in the order in which they leave the decoder."""
        self.joined = False
        """Whether the timestamps have jumped so far, as they do where MPEG recordings were joined."""
        self._may_jump = may_jump(container)
        self._stamps: collections.deque[float] = collections.deque()
        self._unseen: list[float] = []
        self._clocks: dict[int, tuple[int, int]] = {}
        self._last = 0.0

    def note(self, packet: av.Packet) -> None:
        """Call it with each packet, before decoding. It mends the packet's timestamps."""
        if self.by_order and packet.size and packet.stream.type == "video":
            if self.bare:
                packet.dts = self._clocks.get(packet.stream.index, (0, 0))[0]
                self._clocks[packet.stream.index] = packet.dts + (packet.duration or 1), 0
            packet.pts = packet.dts
            self._stamps.append(float((packet.dts or 0) * packet.time_base))
            self._unseen.append(self._stamps[-1])
        elif self._may_jump and packet.dts is not None and packet.time_base:
            due, shift = self._clocks.get(packet.stream.index, (packet.dts, 0))
            # The same bounds as the `ffmpeg` command's.
            if (
                packet.stream.type in ("video", "audio")
                and not -0.1 < (packet.dts + shift - due) * packet.time_base < 10
            ):
                shift = due - packet.dts
                self.joined = True
            packet.pts, packet.dts = None if packet.pts is None else packet.pts + shift, packet.dts + shift
            self._clocks[packet.stream.index] = packet.dts + (packet.duration or 0), shift

    def begin_with(self, packets: list[av.Packet]) -> None:
        """Of the packets noted so far, only these last ones will be decoded."""
        while len(self._stamps) > len(packets):
            self._unseen.remove(self._stamps.popleft())

    def of(self, frame: av.VideoFrame) -> float:
        if self._stamps and frame.time is not None:
            # A packet that gave no frame, being damaged or just after a seek, must not hold the later ones back.
            for lost in [stamp for stamp in self._unseen if stamp < frame.time - 1]:
                self._unseen.remove(lost)
                self._stamps.popleft()
            self._unseen = [stamp for stamp in self._unseen if abs(stamp - frame.time) > 1e-6]
        stamp = self._stamps.popleft() if self._stamps else frame.time
        self._last = self._last if stamp is None else stamp - self.origin
        return self._last


def may_jump(container: av.container.InputContainer) -> bool:
    return container.format.name in ("mpeg", "mpegts")


def is_bare(container: av.container.InputContainer) -> bool:
    """A stream without a container has no timestamps, and its duration is guessed from its size."""
    return container.format.name in BARE_STREAMS.split(",")


def check_duration(seconds: float) -> None:
    if seconds > limits.VIDEO_SECONDS:
        raise RowError(
            "over a limit", f"{seconds / 3600:.0f} hours is over the limit of {limits.VIDEO_SECONDS // 3600}"
        )


def start_seconds(container: av.container.InputContainer) -> float:
    """The timestamp that a player shows as 0."""
    return 0.0 if is_bare(container) else (container.start_time or 0) / av.time_base


def promised_seconds(container: av.container.InputContainer) -> float:
    """The duration in the header, or 0."""
    duration = 0.0 if is_bare(container) else (container.duration or 0) / av.time_base
    if "matroska" in container.format.name:  # It counts from timestamp 0, not from the first frame.
        return max(0.0, duration - start_seconds(container))
    if container.format.name == "avi":  # FFmpeg scales a cut file's duration down, but keeps its count of frames.
        return max([duration] + [float(s.frames * s.time_base) for s in container.streams.video if s.time_base])
    return duration


def shortfall(container: av.container.InputContainer, reached_s: float) -> str | None:
    """Threaded decoding ends without an error on a file that was cut short."""
    promised = promised_seconds(container)
    if reached_s < promised - max(1.0, 0.005 * promised):
        return f"ends at {reached_s:.1f} s of the {promised:.1f} s that its header promises"
    return None


def packet_start(packet: av.Packet) -> float:
    return float(_stamp(packet) * (packet.time_base or 0))


def packet_end(packet: av.Packet) -> float:
    return float((_stamp(packet) + (packet.duration or 0)) * (packet.time_base or 0))


def _stamp(packet: av.Packet) -> int:
    return (packet.dts if packet.pts is None else packet.pts) or 0
