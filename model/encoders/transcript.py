"""From a recording's sound to timed lines. Only what holds a voice reaches Whisper, packed into its windows."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from .speech import Whisper, Word
from .voice import FRAME, RATE, STRETCH_S, VoiceDetector

FRAME_S = FRAME / RATE
WINDOW = int(30 / FRAME_S)
MARGIN = 14
"""Frames that are kept around a voice, for its soft beginning and end."""
PAUSE_S, LINE_S = 1.0, 7.0
"""A line ends with its sentence or at such a pause, and is divided if it lasts longer."""
DOUBT = -1.0
"""Whisper's own bound on the mean log-probability of what was really said."""

Cue = tuple[str, float, float]


class Transcriber:
    def __init__(self, detector: VoiceDetector, whisper: Callable[[], Whisper], language: str | None) -> None:
        """`whisper` is called only once there is a voice."""
        self._detector, self._whisper, self._language = detector, whisper, language
        self._votes: dict[int, collections.Counter[str]] = collections.defaultdict(collections.Counter)

    def lines(self, stretches: Iterable[dict[int, np.ndarray]], start_s: float) -> Iterator[tuple[float, list[Cue]]]:
        """`stretches` hold `STRETCH_S` of each track. Yields the lines up to a time at which no word is cut."""
        held: dict[int, np.ndarray] = {}
        waiting = 0
        for stretch, following in itertools.pairwise(itertools.chain(stretches, [None])):
            count = waiting + STRETCH_S * RATE // FRAME
            frames = {track: np.zeros((count, FRAME), np.float32) for track in {**(stretch or {}), **held}}
            for track, own in frames.items():
                own[:waiting] = held.get(track, 0)
                samples = (stretch or {}).get(track, ())
                own[waiting:].ravel()[: len(samples)] = samples
            voiced = {track: self._detector.voiced(own) for track, own in frames.items()}
            kept = {track: np.convolve(own, np.ones(2 * MARGIN + 1), "same") > 0 for track, own in voiced.items()}
            loudness = sum((frames[track].std(1) * own for track, own in kept.items()), np.zeros(count))
            windows = _pack(np.flatnonzero(np.any([np.zeros(count), *kept.values()], 0)), loudness)
            if following is None:
                until = count
            elif windows and windows[-1][0] >= count - WINDOW:  # It may yet fill up.
                until = int(windows[-1][0])
            else:
                until = count - WINDOW // 4 + _quietest(np.arange(count - WINDOW // 4, count), loudness)
            cues: list[Cue] = []
            for track, own in frames.items():
                parts = [window[kept[track][window] & (window < until)] for window in windows]
                words = self._words(track, own, voiced[track], parts)
                cues += [cue for cue in _lines(words, start_s) if not any(_same(cue, other) for other in cues)]
            held = {track: own[until:] for track, own in frames.items() if own[until:].any()}
            waiting, start_s = count - until, start_s + until * FRAME_S
            yield start_s, cues

    def _words(self, track: int, frames: np.ndarray, voiced: np.ndarray, windows: list[np.ndarray]) -> list[Word]:
        """A window is a list of frames. What Whisper loops on or leaves out is heard again in a shorter one."""
        words: list[Word] = []
        for _ in range(3):
            windows, again = [window for window in windows if voiced[window].any()], []
            sounds = [frames[window].ravel() for window in windows]
            results = self._whisper().hear(sounds, self._language, self._votes[track]) if sounds else []
            for window, heard in zip(windows, results, strict=True):
                if heard is None and len(window) > WINDOW // 8:
                    third = len(window) // 3
                    again += np.split(window, [third + _quietest(window[third:-third], frames.std(1))])
                elif heard:
                    words += (placed := [_placed(word, window, voiced) for word in heard])
                    again.append(_unheard(placed, window, voiced))
            windows = again
        return sorted(words, key=lambda word: word.start_s)


def _pack(kept: np.ndarray, loudness: np.ndarray) -> list[np.ndarray]:
    """Windows that are nearly full, and end between words."""
    windows = []
    while len(kept) > WINDOW:
        cut = WINDOW * 5 // 6 + _quietest(kept[WINDOW * 5 // 6 : WINDOW], loudness)
        windows.append(kept[:cut])
        kept = kept[cut:]
    return [*windows, kept] if len(kept) else windows


def _quietest(places: np.ndarray, loudness: np.ndarray) -> int:
    return int(np.convolve(loudness, np.ones(7), "same")[places].argmin())


def _runs(window: np.ndarray, voiced: np.ndarray) -> list[np.ndarray]:
    """The places in `window` of each unbroken stretch of voice."""
    places = np.flatnonzero(voiced[window])
    return np.split(places, np.flatnonzero(np.diff(window[places]) > 1) + 1)


def _unheard(words: list[Word], window: np.ndarray, voiced: np.ndarray) -> np.ndarray:
    """The frames of the runs that got no word, and of a long rest after the last word."""
    middles = np.array([word.start_s + word.end_s for word in words]) / 2 / FRAME_S
    missed = np.zeros(len(window), bool)
    for run in _runs(window, voiced):
        if len(run) * FRAME_S > 0.7 and not ((middles >= window[run[0]]) & (middles <= window[run[-1]] + 1)).any():
            missed[max(0, run[0] - MARGIN // 4) : run[-1] + MARGIN // 4] = True
    rest = window * FRAME_S > words[-1].end_s
    return window[missed | (rest & (voiced[window[rest]].sum() * FRAME_S > 2))]


def _placed(word: Word, window: np.ndarray, voiced: np.ndarray) -> Word:
    """The word at its time in the stretch. It lies within one run of voiced frames, however it was aligned."""
    start, end = word.start_s / FRAME_S, word.end_s / FRAME_S
    run = max(_runs(window, voiced), key=lambda run: min(end, run[-1] + 1) - max(start, run[0]))
    start_s, end_s = ((np.clip([start, end], run[0], run[-1] + 1) - run[0] + window[run[0]]) * FRAME_S).tolist()
    return word._replace(start_s=start_s, end_s=end_s)


def _lines(words: Sequence[Word], origin_s: float) -> Iterator[Cue]:
    ends = [
        at
        for at, (word, following) in enumerate(itertools.pairwise(words), 1)
        if following.start_s - word.end_s > PAUSE_S or _ends_sentence(word.text, following.text)
    ]
    for first, last in itertools.pairwise([0, *ends, len(words)]):
        sentence = words[first:last]
        if sentence and _is_speech(sentence):
            for line in _divided(sentence):
                times = (round(origin_s + time_s, 2) for time_s in (line[0].start_s, line[-1].end_s))
                yield "".join(word.text for word in line).strip(), next(times), next(times)


def _ends_sentence(word: str, following: str) -> bool:
    is_title = re.fullmatch(r" ?(Mr|Mrs|Ms|Dr|St|Prof|Sr|Sra)\.", word)
    return bool(re.search(r"[.!?。！？؟।]\W*$", word)) and not is_title and not following.strip()[:1].islower()


def _is_speech(words: Sequence[Word]) -> bool:
    """Whisper puts words to a gasp or a note too, but unsurely, or in no time at all."""
    text, lasts_s = "".join(word.text for word in words), words[-1].end_s - words[0].start_s
    sure = np.mean([word.log_probability for word in words]) > DOUBT * (1 if lasts_s < 2 else 2)
    return bool(sure and lasts_s > 0.06 * len(words) and re.search(r"\w", text))


def _divided(words: Sequence[Word]) -> list[Sequence[Word]]:
    """A long sentence is divided at a comma or a pause near its middle."""
    start_s, end_s = words[0].start_s, words[-1].end_s
    if end_s - start_s <= LINE_S or len(words) < 4:
        return [words]

    def merit(at: int) -> float:
        off_centre = abs((words[at].start_s - start_s) / (end_s - start_s) - 0.5)
        return (
            words[at].start_s - words[at - 1].end_s + 0.4 * (not words[at - 1].text[-1].isalnum()) - 4 * off_centre**2
        )

    cut = max(range(2, len(words) - 1), key=merit)
    return _divided(words[:cut]) + _divided(words[cut:])


def _same(cue: Cue, other: Cue) -> bool:
    """One voice can reach two tracks that are otherwise different."""
    from rapidfuzz import fuzz

    return abs(cue[1] - other[1]) < 0.5 and fuzz.ratio(cue[0].lower(), other[0].lower()) > 85
