"""The same samples through decord, for those who need the frames that their earlier features came from.

decord breaks CUDA in the process that imports it, so it runs in a process of its own. It returns wrong frames
without an error for several kinds of file, so it gets only the kinds that it is known to read correctly.
"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

from ..base.clock import clip_count
from ..base.errors import RowError
from .containers import check_complete, main_stream, open_video, packet_end, start_seconds
from .frames import Sample
from .pictures import Cropper


def sample_with_decord(path: Path, clip_seconds: float, size: int, deadline_s: float) -> Iterator[Sample]:
    duration_s, aspect = _inspect(path)
    clips = clip_count(duration_s, clip_seconds)
    arguments = [path.absolute(), clip_seconds, clips, size, aspect, deadline_s]
    command = [sys.executable, "-P", "-m", __name__, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        try:
            for _ in range(clips):
                if len(data := process.stdout.read(3 * size * size)) < 3 * size * size:
                    raise RowError("undecodable", "decord failed or hung on it; use video.decoder = 'pyav'")
                yield Sample(np.frombuffer(data, np.uint8).reshape(size, size, 3), 1, duration_s)
        finally:
            process.kill()


def _inspect(path: Path) -> tuple[float, float]:
    """The duration and the pixels' aspect ratio of a file that decord reads correctly."""

    def refuse(kind: str) -> RowError:
        return RowError("refused by decord", f"decord misreads {kind}; use video.decoder = 'pyav'")

    with open_video(path) as container:
        stream, origin = main_stream(container), start_seconds(container)
        if stream.codec_context.name not in ("h264", "vp9"):
            raise refuse(stream.codec_context.codec.canonical_name.upper())
        if not container.format.name.startswith(("mov", "matroska")):
            raise refuse(container.format.long_name)
        if len(container.streams.video) > 1:
            raise refuse("files with several video streams or cover art")
        ends = {True: 0.0, False: 0.0}
        for packet in container.demux():
            if packet.stream is stream and packet.is_discard:
                raise refuse("files trimmed by an edit list")
            ends[packet.stream is stream] = max(ends[packet.stream is stream], packet_end(packet) - origin)
        check_complete(container, max(ends.values()))
        return ends[True], float(stream.sample_aspect_ratio or 1)


def _decode(path: str, clip_seconds: float, clips: int, size: int, aspect: float, deadline_s: float) -> None:
    import faulthandler

    import decord  # pyright: ignore[reportMissingImports]

    faulthandler.dump_traceback_later(deadline_s, exit=True)
    reader, crop = decord.VideoReader(path), Cropper(size)
    starts = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
    middles = (np.arange(clips) + 0.5) * clip_seconds
    for index in (np.searchsorted(starts - starts[0], middles + 1e-3, "right") - 1).tolist():
        faulthandler.dump_traceback_later(deadline_s, exit=True)
        frame = av.VideoFrame.from_ndarray(reader[index].asnumpy(), "rgb24")
        faulthandler.cancel_dump_traceback_later()
        sys.stdout.buffer.write(crop(frame, aspect).tobytes())


if __name__ == "__main__":
    _decode(sys.argv[1], float(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]), float(sys.argv[5]), float(sys.argv[6]))
