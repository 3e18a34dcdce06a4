"""Decodes a video's sound at the times at which a player plays it, in constant memory."""

import itertools
import math
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.stream import Discard, Disposition

from ..base import limits
from .containers import FrameTimes, may_jump, open_video, start_seconds

SILENCE = 3e-4
"""A peak of -70 dB."""

JITTER_S = 0.03
"""Containers round their timestamps. Sound that is this near its time is left in one piece."""

LEAD_S = 2.0
"""Decoding starts this early, because decoders need a run-up and sound is stored a little apart from its picture."""

TimedFrame = tuple[float | None, av.AudioFrame]
TimedSamples = tuple[float | None, np.ndarray]
"""Both begin with their time in seconds. One without a time follows the one before it."""


class Sound:
    """Samples are float32, (channels, samples). The first is at `start_s`, and whatever is missing is silence."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_video(path) as container:
            usable = [stream for stream in container.streams.audio if stream.codec_context]
            usable.sort(key=lambda stream: not stream.disposition & Disposition.default)
            self.tracks = [stream.index for stream in usable]
            """The streams that have a decoder, the default one first."""
            self.damage: str | None = None
            """What first went wrong in the sound that has been read so far."""
            if container.streams.audio and not usable:
                self.damage = "its sound is in a codec that cannot be decoded"

    def frames(self, start_s: float, end_s: float, rate: int) -> Iterator[av.AudioFrame]:
        """Stereo for an encoder, timed from 0, of the first track that is not silent then."""
        track = self._audible_track(start_s, end_s, rate)
        for second, block in enumerate(self.samples(track, rate, start_s, end_s)):
            frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo")
            frame.rate = rate
            frame.time_base = Fraction(1, rate)
            frame.pts = second * rate
            yield frame

    def distinct(self, rate: int, start_s: float, seconds: int) -> Iterator[dict[int, np.ndarray]]:
        """Every `seconds`, each track as mono (samples,), but those that are silent or repeat a better one then."""
        readers = {track: self.samples(track, rate, start_s) for track in self.tracks}
        while True:
            blocks = {track: list(itertools.islice(reader, seconds)) for track, reader in readers.items()}
            if not any(blocks.values()):
                return
            kept: dict[int, np.ndarray] = {}
            for track, track_blocks in blocks.items():
                mono = np.hstack(track_blocks).mean(0) if track_blocks else np.zeros(0)
                if is_audible(mono) and not any(_repeats(mono, other, rate) for other in kept.values()):
                    kept[track] = mono
            yield kept

    def samples(self, track: int, rate: int, start_s: float = 0.0, end_s: float = math.inf) -> Iterator[np.ndarray]:
        """Stereo, a second at a time, up to `end_s`, or without one up to the track's end."""
        stereo = _to_stereo(self._decode(track, start_s), rate)
        gapless = _place_in_time(stereo, rate, start_s, end_s)
        sign = 1
        for left, right in _in_blocks(gapless, rate):
            # A miswired microphone puts the channels in opposite phase, so that they cancel when mixed.
            correlation = left @ right / (math.sqrt(float(left @ left) * float(right @ right)) + 1e-9)
            if correlation < -0.5:
                sign = -1
            elif correlation > 0.1:
                sign = 1
            yield np.stack([left, sign * right])

    def _audible_track(self, start_s: float, end_s: float, rate: int) -> int:
        if len(self.tracks) > 1:
            for track in self.tracks:
                if any(is_audible(block) for block in self.samples(track, rate, start_s, end_s)):
                    return track
        return self.tracks[0]

    def _decode(self, track: int, start_s: float) -> Iterator[TimedFrame]:
        with open_video(self.path) as container:
            origin_s = start_seconds(container)
            reached_s = start_s
            has_begun = False
            try:
                for packet in _packets(container, track, origin_s + start_s - LEAD_S):
                    try:
                        frames = [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame)]
                    except av.FFmpegError:
                        if has_begun and packet.size:  # A recording often begins in the middle of a packet.
                            self._note_damage(f"its sound is damaged at {reached_s:.1f} s")
                        continue
                    for frame in frames:
                        time_s = None if frame.time is None else frame.time - origin_s
                        reached_s = (time_s or reached_s) + frame.samples / frame.rate
                        has_begun = True
                        yield time_s, frame
            except (OSError, MemoryError):
                raise
            except av.FFmpegError as error:
                self._note_damage(f"its sound cannot be read past {reached_s:.1f} s ({error.strerror})")
            if not has_begun and start_s == 0:
                self._note_damage("a sound track holds nothing that can be decoded")

    def _note_damage(self, message: str) -> None:
        self.damage = self.damage or message


def is_audible(samples: np.ndarray) -> bool:
    return bool(np.abs(samples).max(initial=0) > SILENCE)


def _packets(container: InputContainer, track: int, from_s: float) -> Iterator[av.Packet]:
    """The track's packets from the timestamp `from_s` or a little earlier."""
    if may_jump(container):
        packets = _in_step_with_the_picture(container, track)
        yield from itertools.dropwhile(lambda packet: (packet.dts or 0) * packet.time_base < from_s, packets)
        return
    if from_s > start_seconds(container):
        container.seek(int(from_s * av.time_base))
    for stream in container.streams:
        if stream.index != track:
            stream.discard = Discard.all
    yield from container.demux(container.streams[track])


def _in_step_with_the_picture(container: InputContainer, track: int) -> Iterator[av.Packet]:
    """Where MPEG recordings were joined, the timestamps jump. A jump is a gap in the sound if the picture has none."""
    video_streams = [stream for stream in container.streams.video if stream.codec_context]
    picture_times = FrameTimes(container)
    picture_s = sound_due_s = start_seconds(container)
    picture_shift_s = sound_shift_s = 0.0
    for packet in container.demux([*video_streams[:1], container.streams[track]]):
        is_sound = packet.stream.index == track
        if packet.dts is None:
            if is_sound:
                yield packet
            continue
        stored_s = float(packet.dts * packet.time_base)
        if not is_sound:
            picture_times.note(packet)
            picture_s = float(packet.dts * packet.time_base)
            picture_shift_s = picture_s - stored_s
            continue
        # The picture's shift, or else the sound's last one, if it puts the packet at a likely time.
        shifts_s = [picture_shift_s, sound_shift_s]
        likely = [shift_s for shift_s in shifts_s if sound_due_s - LEAD_S < stored_s + shift_s < picture_s + 5]
        sound_shift_s = likely[0] if likely else sound_due_s - stored_s
        packet.pts = packet.dts = round((stored_s + sound_shift_s) / packet.time_base)
        sound_due_s = stored_s + sound_shift_s + float((packet.duration or 0) * packet.time_base)
        yield packet


def _to_stereo(frames: Iterable[TimedFrame], rate: int) -> Iterator[TimedSamples]:
    resampler = previous_format = None
    for time_s, frame in frames:
        # Channels without names are separate microphones. FFmpeg would guess a layout and drop its bass channel.
        has_unnamed_channels = frame.layout.nb_channels > 2 and frame.layout.name.endswith(" channels")
        frame_format = (frame.format.name, frame.layout.name, frame.rate)
        if resampler is None or frame_format != previous_format:  # A broadcast may change it at any frame.
            resampler = av.AudioResampler("flt", None if has_unnamed_channels else "stereo", rate, threads=1)
            previous_format = frame_format
        for part in resampler.resample(frame):
            samples = np.nan_to_num(part.to_ndarray().reshape(part.samples, -1).T)
            if has_unnamed_channels:
                samples = samples.sum(0, keepdims=True).repeat(2, 0)
            yield time_s, samples.clip(-1, 1)
            time_s = None


def _place_in_time(parts: Iterable[TimedSamples], rate: int, start_s: float, end_s: float) -> Iterator[np.ndarray]:
    """Fills gaps with silence and trims overlaps. Positions count samples from `start_s`."""
    total = round((min(end_s, limits.VIDEO_SECONDS) - start_s) * rate)
    yielded = 0
    previous_end = None
    for time_s, samples in parts:
        position = (previous_end or 0) if time_s is None else round((time_s - start_s) * rate)
        if previous_end is not None and abs(position - previous_end) < JITTER_S * rate:
            position = previous_end
        if position >= total:
            break
        yield from _silence(position - yielded, rate)
        overlap = max(0, yielded - position)
        yield samples[:, overlap : total - position]
        previous_end = position + samples.shape[1]
        yielded = max(yielded, previous_end)
    if end_s < math.inf:
        yield from _silence(total - yielded, rate)


def _silence(count: int, rate: int) -> Iterator[np.ndarray]:
    for first in range(0, count, rate):
        yield np.zeros((2, min(rate, count - first)), np.float32)


def _in_blocks(parts: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """Blocks of `size` samples, and then the rest."""
    waiting = []
    count = 0
    for part in parts:
        waiting.append(part)
        count += part.shape[1]
        while count >= size:
            joined = np.hstack(waiting)
            yield joined[:, :size]
            waiting = [joined[:, size:]]
            count -= size
    if count:
        yield np.hstack(waiting)


def _repeats(samples: np.ndarray, other: np.ndarray, rate: int) -> bool:
    """Whether each second that is not quiet is also in `other`, at any volume and up to a tenth of a second apart."""
    size = max(1, len(samples) // rate) * rate
    seconds = np.pad(samples, (0, size))[:size].reshape(-1, rate)
    other_seconds = np.pad(other, (0, size))[:size].reshape(-1, rate)
    cross_correlation = np.fft.irfft(np.fft.rfft(seconds) * np.fft.rfft(other_seconds).conj())
    at_small_lags = np.roll(cross_correlation, rate // 10, 1)[:, : rate // 5]
    loudness = np.linalg.norm(seconds, axis=1)
    is_alike = np.abs(at_small_lags).max(1) > 0.8 * loudness * np.linalg.norm(other_seconds, axis=1)
    is_quiet = loudness < 0.05 * loudness.max()
    return bool((is_alike | is_quiet).all())
