"""The same samples through decord, for those who need the frames that their earlier features came from.

decord breaks CUDA in the process that imports it, so it runs in a process of its own. It returns wrong frames
without an error for several kinds of file, so it gets only the kinds that it is known to read correctly.
"""

import pickle
import subprocess
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from ..base.errors import RowError, is_our_bug
from .containers import main_stream, open_video, packet_end, shortfall, start_seconds
from .frames import Sample, clip_middles
from .pictures import Prepare


def sample_with_decord(
    path: Path, clip_seconds: float, prepare: Prepare, deadline_s: float, from_s: float = 0.0
) -> Iterator[Sample]:
    duration_s, aspect = _inspect(path)
    middles = clip_middles(duration_s, clip_seconds, from_s)
    command = [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdin and process.stdout
        try:
            with process.stdin as request:
                pickle.dump((str(path.absolute()), middles, prepare, aspect, deadline_s), request)
            for at_s in middles:
                picture = pickle.load(process.stdout)
                if isinstance(picture, str):
                    raise RuntimeError(f"the process that runs decord failed:\n{picture}")
                yield Sample(picture, at_s, at_s - clip_seconds / 2, duration_s)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            raise RowError("undecodable", "decord failed or hung on it; use video.decoder = 'pyav'") from None
        finally:
            process.kill()


def _inspect(path: Path) -> tuple[float, float]:
    """The duration and the pixels' aspect ratio of a file that decord reads correctly."""

    def refuse(kind: str) -> RowError:
        return RowError("refused by decord", f"decord misreads {kind}; use video.decoder = 'pyav'")

    with open_video(path) as container:
        stream = main_stream(container)
        origin_s = start_seconds(container)
        if stream.codec_context.name not in ("h264", "vp9"):
            raise refuse(stream.codec_context.codec.canonical_name.upper())
        if not container.format.name.startswith(("mov", "matroska")):
            raise refuse(container.format.long_name)
        if len(container.streams.video) > 1:
            raise refuse("files with several video streams or cover art")
        video_end_s = file_end_s = 0.0
        for packet in container.demux():
            if packet.stream is stream and packet.is_discard:
                raise refuse("files trimmed by an edit list")
            end_s = packet_end(packet) - origin_s
            file_end_s = max(file_end_s, end_s)
            if packet.stream is stream:
                video_end_s = max(video_end_s, end_s)
        if shortfall(container, file_end_s):
            raise refuse("files that were cut short")
        return video_end_s, float(stream.sample_aspect_ratio or 1)


def _decode(path: str, middles: list[float], prepare: Prepare, aspect: float, deadline_s: float) -> None:
    import faulthandler

    import decord  # pyright: ignore[reportMissingImports]

    faulthandler.dump_traceback_later(deadline_s, exit=True)
    reader = decord.VideoReader(path)
    starts = reader.get_frame_timestamp(range(len(reader)))[:, 0].astype(float)
    for index in (np.searchsorted(starts - starts[0], np.add(middles, 1e-3), "right") - 1).tolist():
        faulthandler.dump_traceback_later(deadline_s, exit=True)
        image = Image.fromarray(reader[index].asnumpy())
        faulthandler.cancel_dump_traceback_later()
        pickle.dump(prepare(image, aspect), sys.stdout.buffer)


if __name__ == "__main__":
    try:
        _decode(*pickle.load(sys.stdin.buffer))
    except Exception as error:
        # decord's own errors mean a bad file, which the parent learns from the closed pipe.
        if is_our_bug(error):
            pickle.dump(traceback.format_exc(), sys.stdout.buffer)
