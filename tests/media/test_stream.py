import io
import itertools

import av
import numpy as np
import pytest
from mamba_vmr.media.stream import CODECS, Stream
from support.videos import RATE, encode, ffmpeg, number

BEEP = ["-f", "lavfi", "-i", "sine=440:r=48000,volume=0:enable='not(between(t,6,7))'", "-t", 12]
H264 = ["-c:v", "libx264", "-g", 20, "-sc_threshold", 0]
# Each file's options, and whether a browser that knows every codec can take its picture as it is.
FILES = {
    "h264.mkv": ([*H264, "-c:a", "ac3"], True),
    "late.ts": ([*H264, "-x264-params", "open-gop=1", "-c:a", "mp2", "-output_ts_offset", 10], True),
    "hevc.mkv": (["-c:v", "libx265", "-g", 20, "-c:a", "ac3"], True),
    "vp9.mkv": (["-c:v", "libvpx-vp9", "-deadline", "realtime", "-g", 20, "-c:a", "flac"], True),
    "mpeg4.avi": (["-c:v", "mpeg4", "-q:v", 2, "-c:a", "pcm_s16le"], False),
    "prores.mov": (["-c:v", "prores", "-pix_fmt", "yuv422p10le", "-c:a", "pcm_s16le"], False),
}


def played(stream, start_s):
    """Each frame's time and number, and the times at which the sound is loud."""
    frames, loud, data = [], [], b"".join(stream.chunks(start_s))
    # Unlike browsers, FFmpeg delays the frames by as much as they are reordered.
    with av.open(io.BytesIO(data)) as container:
        key = next(container.demux(video=0))
        delay_s = float((key.pts - key.dts) * key.time_base)
    with av.open(io.BytesIO(data)) as container:
        for frame in container.decode():
            if isinstance(frame, av.VideoFrame):
                frames.append((frame.time - delay_s, number(frame.to_ndarray(format="gray")[:, 32:128])))
            elif np.abs(frame.to_ndarray()).max() > 0.02:
                loud.append(frame.time)
    return frames, loud


@pytest.mark.parametrize("name", FILES)
def test_a_stream_has_every_frame_and_sound_at_the_films_own_time(tmp_path, name):
    options, is_repackaged = FILES[name]
    path = tmp_path / name
    encode(tmp_path / "source.mkv", "-c:v", "ffv1", frames=120)
    ffmpeg("-i", tmp_path / "source.mkv", *BEEP, *options, path)
    assert Stream(path, 12, CODECS).converts != is_repackaged
    for accepted, start_s in itertools.product([CODECS, []], [0, 4.55]):
        frames, loud = played(stream := Stream(path, 12, accepted), start_s)
        times, numbers = np.array(frames[frames[0][1] == frames[1][1] :]).T  # The sound may begin before the picture.
        assert start_s - (0.01 if stream.converts else 2.1) < times[0] < start_s + 0.04
        assert numbers.tolist() == list(range(int(numbers[0]), 120))
        assert times[1:] == pytest.approx(numbers[1:] / RATE, abs=0.03)
        assert [loud[0], loud[-1]] == pytest.approx([6, 7], abs=0.07)


def test_a_file_trimmed_without_encoding_plays_from_its_first_shown_frame(tmp_path):
    ffmpeg("-ss", 1, "-i", encode(tmp_path / "whole.mp4", *H264), "-c", "copy", path := tmp_path / "trimmed.mov")
    frames, loud = played(Stream(path, 7, CODECS), 0)
    assert frames[:2] == [(0, 10), (pytest.approx(0.1), 11)] and not loud


def test_the_first_chunks_come_before_the_rest_is_made(tmp_path):
    chunks = Stream(encode(tmp_path / "long.avi", frames=250), 25, CODECS).chunks(0)
    with av.open(io.BytesIO(b"".join(itertools.islice(chunks, 4)))) as container:
        assert 0 < len(list(container.decode())) <= RATE
    chunks.close()


@pytest.mark.parametrize(("name", "most_frames"), [("mpeg4.avi", 5), ("h264.mkv", 20)])
def test_the_sound_comes_with_the_first_fragment_of_picture(tmp_path, name, most_frames):
    encode(tmp_path / "source.mkv", "-c:v", "ffv1", frames=120)
    ffmpeg("-i", tmp_path / "source.mkv", *BEEP, *FILES[name][0], tmp_path / name)
    chunks = Stream(tmp_path / name, 12, CODECS).chunks(0)
    with av.open(io.BytesIO(b"".join(itertools.islice(chunks, 2)))) as container:
        kinds = [packet.stream.type for packet in container.demux() if packet.size]
    chunks.close()
    assert "audio" in kinds and 0 < kinds.count("video") <= most_frames


def test_a_recording_with_only_sound_is_streamed(tmp_path):
    ffmpeg(*BEEP, "-c:a", "pcm_s16le", path := tmp_path / "interview.mov")
    stream = Stream(path, 12, CODECS)
    with av.open(io.BytesIO(b"".join(stream.chunks(4.5)))) as container:
        loud = [frame.time for frame in container.decode(audio=0) if np.abs(frame.to_ndarray()).max() > 0.02]
    assert stream.media_type.startswith("audio/mp4") and [loud[0], loud[-1]] == pytest.approx([6, 7], abs=0.07)
