"""From a recording's sound to timed lines. Only what holds a voice reaches Whisper, packed into its windows.

Sound is held as frames of 32 ms: (frames, FRAME). A window is an array of the numbers of up to 30 s of frames, which
need not be neighbours. `voice.py` finds the voice, `speech.py` runs Whisper, and `cues.py` makes lines of its words.
"""

import collections
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from ...base.iterators import with_next
from .cues import Cue, is_same_cue, to_cues
from .speech import Whisper, Word
from .voice import FRAME, RATE, STRETCH_S, VoiceDetector

FRAME_S = FRAME / RATE
WINDOW = int(30 / FRAME_S)
"""The frames that Whisper takes at once."""

MARGIN = 14
"""Frames that are kept around a voice, for its soft beginning and end."""

ATTEMPTS = 3

Tracks = dict[int, np.ndarray]
"""An array for each of a video's sound tracks, by its number."""


class Transcriber:
    def __init__(self, detector: VoiceDetector, whisper: Callable[[], Whisper], language: str | None) -> None:
        """`whisper` is called only once there is a voice."""
        self._detector = detector
        self._whisper = whisper
        self._language = language
        self._language_votes: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def lines(self, stretches: Iterable[Tracks], start_s: float) -> Iterator[tuple[float, list[Cue]]]:
        """`stretches` hold `STRETCH_S` of each track. Yields a time at which no word is cut, and the lines up to it."""
        left_over: Tracks = {}
        left_over_count = 0
        for stretch, following in with_next(stretches):
            count = left_over_count + STRETCH_S * RATE // FRAME
            frames = _join(left_over, left_over_count, stretch, count)
            cues, done = self._transcribe(frames, count, start_s, is_last=following is None)
            left_over = {track: sound[done:] for track, sound in frames.items() if sound[done:].any()}
            left_over_count = count - done
            start_s += done * FRAME_S
            yield start_s, cues

    def _transcribe(self, frames: Tracks, count: int, start_s: float, is_last: bool) -> tuple[list[Cue], int]:
        """The lines of as many of the `count` frames as can be finished now, and how many those are."""
        voiced = {track: self._detector.voiced(sound) for track, sound in frames.items()}
        near_voice = {track: np.convolve(voiced[track], np.ones(2 * MARGIN + 1), "same") > 0 for track in frames}
        loudness = np.zeros(count)
        near_any_voice = np.zeros(count, bool)
        for track, sound in frames.items():
            loudness += sound.std(1) * near_voice[track]
            near_any_voice |= near_voice[track]
        windows = _pack(np.flatnonzero(near_any_voice), loudness)
        done = count if is_last else _stopping_frame(windows, loudness)

        cues: list[Cue] = []
        for track, sound in frames.items():
            track_windows = [window[near_voice[track][window] & (window < done)] for window in windows]
            words = self._words(track, sound, voiced[track], track_windows)
            cues += [cue for cue in to_cues(words, start_s) if not any(is_same_cue(cue, other) for other in cues)]
        return cues, done

    def _words(self, track: int, frames: np.ndarray, voiced: np.ndarray, windows: list[np.ndarray]) -> list[Word]:
        """What Whisper loops on or leaves out is tried again in a shorter window."""
        words: list[Word] = []
        for _ in range(ATTEMPTS):
            windows = [window for window in windows if voiced[window].any()]
            if not windows:
                break
            sounds = [frames[window].ravel() for window in windows]
            results = self._whisper().hear(sounds, self._language, self._language_votes[track])
            retries = []
            for window, window_words in zip(windows, results, strict=True):
                has_looped = window_words is None
                if has_looped and len(window) > WINDOW // 8:
                    retries += _split_at_pause(window, frames.std(1))
                elif window_words:
                    placed = [_place(word, window, voiced) for word in window_words]
                    words += placed
                    retries.append(_missed_frames(placed, window, voiced))
            windows = retries
        return sorted(words, key=lambda word: word.start_s)


def _join(left_over: Tracks, left_over_count: int, stretch: Tracks, count: int) -> Tracks:
    """For each track, `count` frames: those left over, and then the stretch's samples. What is missing is silence."""
    joined = {}
    for track in stretch | left_over:
        frames = np.zeros((count, FRAME), np.float32)
        if track in left_over:
            frames[:left_over_count] = left_over[track]
        if track in stretch:
            frames[left_over_count:].ravel()[: len(stretch[track])] = stretch[track]
        joined[track] = frames
    return joined


def _pack(numbers: np.ndarray, loudness: np.ndarray) -> list[np.ndarray]:
    """These frames as windows that are nearly full, and end between words."""
    shortest = WINDOW * 5 // 6
    windows = []
    while len(numbers) > WINDOW:
        cut = shortest + _quietest(numbers[shortest:WINDOW], loudness)
        windows.append(numbers[:cut])
        numbers = numbers[cut:]
    if len(numbers):
        windows.append(numbers)
    return windows


def _stopping_frame(windows: list[np.ndarray], loudness: np.ndarray) -> int:
    """Where to stop if more sound follows: before a last window that may yet fill up, or at a late pause."""
    count = len(loudness)
    if windows and windows[-1][0] >= count - WINDOW:
        return int(windows[-1][0])
    earliest = count - WINDOW // 4
    return earliest + _quietest(np.arange(earliest, count), loudness)


def _split_at_pause(window: np.ndarray, loudness: np.ndarray) -> list[np.ndarray]:
    third = len(window) // 3
    return np.split(window, [third + _quietest(window[third:-third], loudness)])


def _quietest(numbers: np.ndarray, loudness: np.ndarray) -> int:
    """The index in `numbers` of the frame with the quietest surroundings."""
    return int(np.convolve(loudness, np.ones(7), "same")[numbers].argmin())


def _voice_runs(window: np.ndarray, voiced: np.ndarray) -> list[np.ndarray]:
    """The indexes in `window` of each unbroken run of voiced frames."""
    indexes = np.flatnonzero(voiced[window])
    breaks = np.flatnonzero(np.diff(window[indexes]) > 1) + 1
    return np.split(indexes, breaks)


def _missed_frames(words: list[Word], window: np.ndarray, voiced: np.ndarray) -> np.ndarray:
    """The frames of the runs that got no word, and of a long rest after the last word."""
    middles = np.array([word.start_s + word.end_s for word in words]) / 2 / FRAME_S
    is_missed = np.zeros(len(window), bool)
    for run in _voice_runs(window, voiced):
        has_word = ((middles >= window[run[0]]) & (middles <= window[run[-1]] + 1)).any()
        if len(run) * FRAME_S > 0.7 and not has_word:
            is_missed[max(0, run[0] - MARGIN // 4) : run[-1] + MARGIN // 4] = True
    is_after_words = window * FRAME_S > words[-1].end_s
    if voiced[window[is_after_words]].sum() * FRAME_S > 2:
        is_missed |= is_after_words
    return window[is_missed]


def _place(word: Word, window: np.ndarray, voiced: np.ndarray) -> Word:
    """From the word's time in the window to its time among all frames. It ends up within one run of voiced frames."""
    start, end = word.start_s / FRAME_S, word.end_s / FRAME_S

    def overlap(run: np.ndarray) -> float:
        return min(end, run[-1] + 1) - max(start, run[0])

    run = max(_voice_runs(window, voiced), key=overlap)
    within_run = np.clip([start, end], run[0], run[-1] + 1) - run[0]
    start_s, end_s = ((within_run + window[run[0]]) * FRAME_S).tolist()
    return word._replace(start_s=start_s, end_s=end_s)
