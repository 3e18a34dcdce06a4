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


class Sound:
    """Samples are float32, (channels, samples). The first is at `start_s`, and whatever is missing is silence."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with open_video(path) as container:
            streams = container.streams.audio
            usable = [s for s in streams if s.codec_context]
            usable.sort(key=lambda s: not s.disposition & Disposition.default)
            self.tracks = [stream.index for stream in usable]
            """The streams that have a decoder, the default one first."""
            self.damage = None if usable or not streams else "its sound is in a codec that cannot be decoded"
            """What first went wrong in the sound that has been read so far."""

    def frames(self, start_s: float, end_s: float, rate: int) -> Iterator[av.AudioFrame]:
        """Stereo for an encoder, timed from 0, of the first track that is not silent then."""
        audible = (t for t in self.tracks if any(map(is_audible, self.samples(t, rate, start_s, end_s))))
        track = next(audible, self.tracks[0]) if len(self.tracks) > 1 else self.tracks[0]
        for second, block in enumerate(self.samples(track, rate, start_s, end_s)):
            frame = av.AudioFrame.from_ndarray(block, "fltp", "stereo")
            frame.rate, frame.time_base, frame.pts = rate, Fraction(1, rate), second * rate
            yield frame

    def distinct(self, rate: int, start_s: float, seconds: int) -> Iterator[dict[int, np.ndarray]]:
        """Every `seconds`, each track as mono (samples,), but those that are silent or repeat a better one then."""
        tracks = {track: self.samples(track, rate, start_s) for track in self.tracks}
        while any((blocks := {t: list(itertools.islice(rest, seconds)) for t, rest in tracks.items()}).values()):
            heard: dict[int, np.ndarray] = {}
            for track, own in blocks.items():
                mono = np.hstack(own).mean(0) if own else np.zeros(0)
                if is_audible(mono) and not any(_repeats(mono, other, rate) for other in heard.values()):
                    heard[track] = mono
            yield heard

    def samples(self, track: int, rate: int, start_s: float = 0.0, end_s: float = math.inf) -> Iterator[np.ndarray]:
        """Stereo, a second at a time, up to `end_s`, or without one up to the track's end."""
        sign = 1
        parts = _placed(_stereo(self._decoded(track, start_s), rate), rate, start_s, end_s)
        for block in _blocks(parts, rate):
            # A miswired microphone puts the channels in opposite phase, so that they cancel when mixed.
            left, right = block
            agreement = left @ right / (math.sqrt(float(left @ left) * float(right @ right)) + 1e-9)
            sign = -1 if agreement < -0.5 else 1 if agreement > 0.1 else sign
            yield np.stack([left, sign * right])

    def _decoded(self, track: int, start_s: float) -> Iterator[tuple[float | None, av.AudioFrame]]:
        with open_video(self.path) as container:
            origin, reached_s, begun = start_seconds(container), start_s, False
            try:
                for packet in _packets(container, track, origin + start_s - LEAD_S):
                    try:
                        frames = [frame for frame in packet.decode() if isinstance(frame, av.AudioFrame)]
                    except av.FFmpegError:
                        if begun and packet.size:  # A recording often begins in the middle of a packet.
                            self.damage = self.damage or f"its sound is damaged at {reached_s:.1f} s"
                        continue
                    for frame in frames:
                        time_s = None if frame.time is None else frame.time - origin
                        reached_s, begun = (time_s or reached_s) + frame.samples / frame.rate, True
                        yield time_s, frame
            except av.FFmpegError as error:
                if isinstance(error, OSError | MemoryError):
                    raise
                self.damage = self.damage or f"its sound cannot be read past {reached_s:.1f} s ({error.strerror})"
            if not begun and not start_s:
                self.damage = self.damage or "a sound track holds nothing that can be decoded"


def is_audible(samples: np.ndarray) -> bool:
    return bool(np.abs(samples).max(initial=0) > SILENCE)


def _packets(container: InputContainer, track: int, from_s: float) -> Iterator[av.Packet]:
    """The track's packets from the timestamp `from_s` or a little earlier."""
    if may_jump(container):
        packets = _following_the_picture(container, track)
        yield from itertools.dropwhile(lambda packet: (packet.dts or 0) * packet.time_base < from_s, packets)
        return
    if from_s > start_seconds(container):
        container.seek(int(from_s * av.time_base))
    for stream in container.streams:
        if stream.index != track:
            stream.discard = Discard.all
    yield from container.demux(container.streams[track])


def _following_the_picture(container: InputContainer, track: int) -> Iterator[av.Packet]:
    """Where MPEG recordings were joined, the timestamps jump. A jump is a gap in the sound if the picture has none."""
    pictures = [stream for stream in container.streams.video if stream.codec_context][:1]
    times, picture_shift_s, shift_s = FrameTimes(container), 0.0, 0.0
    picture_s = due_s = start_seconds(container)
    for packet in container.demux([*pictures, container.streams[track]]):
        if packet.dts is not None:
            stamp_s = float(packet.dts * packet.time_base)
            if packet.stream.index != track:
                times.note(packet)
                picture_s = float(packet.dts * packet.time_base)
                picture_shift_s = picture_s - stamp_s
            else:
                fitting = (s for s in (picture_shift_s, shift_s) if due_s - LEAD_S < stamp_s + s < picture_s + 5)
                shift_s = next(fitting, due_s - stamp_s)
                packet.pts = packet.dts = round((stamp_s + shift_s) / packet.time_base)
                due_s = stamp_s + shift_s + float((packet.duration or 0) * packet.time_base)
        if packet.stream.index == track:
            yield packet


def _stereo(
    frames: Iterable[tuple[float | None, av.AudioFrame]], rate: int
) -> Iterator[tuple[float | None, np.ndarray]]:
    """A broadcast may change its layout and rate at any frame."""
    for _, alike in itertools.groupby(frames, lambda own: (own[1].format.name, own[1].layout.name, own[1].rate)):
        resampler = None
        for time_s, frame in alike:
            # Channels without names are separate microphones. FFmpeg would guess a layout and drop its bass channel.
            apart = frame.layout.nb_channels > 2 and frame.layout.name.endswith(" channels")
            resampler = resampler or av.AudioResampler("flt", None if apart else "stereo", rate, threads=1)
            for part in resampler.resample(frame):
                samples = np.nan_to_num(part.to_ndarray().reshape(part.samples, -1).T)
                yield time_s, (samples.sum(0, keepdims=True).repeat(2, 0) if apart else samples).clip(-1, 1)
                time_s = None


def _placed(
    parts: Iterable[tuple[float | None, np.ndarray]], rate: int, start_s: float, end_s: float
) -> Iterator[np.ndarray]:
    """Fills gaps with silence and trims overlaps. A part without a time follows the one before it."""
    total = round((min(end_s, limits.VIDEO_SECONDS) - start_s) * rate)
    done, due = 0, None
    for time_s, samples in parts:
        place = (due or 0) if time_s is None else round((time_s - start_s) * rate)
        place = due if due is not None and abs(place - due) < JITTER_S * rate else place
        if place >= total:
            break
        yield from _silence(place - done, rate)
        yield samples[:, max(0, done - place) : total - place]
        due = place + samples.shape[1]
        done = max(done, due)
    if end_s < math.inf:
        yield from _silence(total - done, rate)


def _silence(count: int, rate: int) -> Iterator[np.ndarray]:
    return (np.zeros((2, min(rate, count - first)), np.float32) for first in range(0, count, rate))


def _blocks(parts: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held, count = [], 0
    for part in parts:
        held.append(part)
        count += part.shape[1]
        while count >= size:
            joined = np.hstack(held)
            yield joined[:, :size]
            held, count = [joined[:, size:]], count - size
    if count:
        yield np.hstack(held)


def _repeats(samples: np.ndarray, other: np.ndarray, rate: int) -> bool:
    """Whether each second that is not quiet is also in `other`, at any volume and up to a tenth of a second apart."""
    size = max(1, len(samples) // rate) * rate
    own, others = (np.pad(mono, (0, size))[:size].reshape(-1, rate) for mono in (samples, other))
    products = np.fft.irfft(np.fft.rfft(own) * np.fft.rfft(others).conj())
    shared = np.abs(np.roll(products, rate // 10, 1)[:, : rate // 5]).max(1)
    loudness = np.linalg.norm(own, axis=1)
    alike = shared > 0.8 * loudness * np.linalg.norm(others, axis=1)
    return bool((alike | (loudness < 0.05 * loudness.max())).all())
