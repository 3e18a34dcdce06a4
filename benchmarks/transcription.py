"""Transcription against transformers' stock pipeline with the same model, and of sound without a voice."""

import re
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
from mamba_vmr.media.sound import Sound
from mamba_vmr.media.subtitles import read_subtitles
from mamba_vmr.model.encoders.speech import Whisper
from mamba_vmr.model.encoders.transcript import Transcriber
from mamba_vmr.model.encoders.voice import RATE, VoiceDetector
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.tracks.transcribe import Transcribe
from rapidfuzz.distance import Levenshtein

from .inputs import dataset
from .measure import real_data, report

EXCERPT_S = 110.5
"""The lecture's first topic, which ends with a cue."""
TUNE = "0.2*exp(-4*mod(t,0.4))*(sin(2*PI*220*pow(2,floor(mod(floor(t/0.4)*7,12))/12)*t)+0.5*sin(2*PI*110*t))"


def main(work: Path) -> None:
    (workspace := Workspace(work / "transcription")).create()
    stage = Transcribe(dataset("reels", run__device="cpu"), workspace)
    _speed(stage, work)
    _without_voice(stage, work)


def _speed(stage: Transcribe, work: Path) -> None:
    import transformers

    lecture = real_data() / "talks/graph_lecture.mp4"
    _ffmpeg("-i", lecture, "-t", EXCERPT_S, "-c", "copy", excerpt := work / "lecture.mp4")
    cues = [cue.text for cue in read_subtitles(lecture.with_suffix(".srt")) if cue.start_s < EXCERPT_S]
    reference = _words(" ".join(cues))
    samples = np.hstack(list(Sound(excerpt).samples(1, RATE))).mean(0)
    stock: Any = transformers.pipeline("automatic-speech-recognition", str(stage.model_folder()), device="cpu")
    with mock.patch("mamba_vmr.model.encoders.speech.WINDOWS_BEFORE_TRIAL", 0):
        stage.read(real_data() / "talks/w3c_keyboard.mp4")
    stock(samples[:RATE], generate_kwargs={"num_beams": 1})
    with mock.patch("mamba_vmr.model.encoders.speech.half_precision", lambda _: None):
        plain = Whisper(stage.model_folder(), "cpu", is_plain=True)

    def in_float32() -> str:
        with mock.patch.object(stage, "_transcriber", lambda: Transcriber(VoiceDetector(), lambda: plain, None)):
            return " ".join(stage.read(excerpt).texts)

    runs: dict[str, Callable[[], str]] = {
        "ours": lambda: " ".join(stage.read(excerpt).texts),
        "ours, plain and without bfloat16": in_float32,
        "stock": lambda: stock(samples, return_timestamps=True)["text"],
        "stock, greedy": lambda: stock(samples, return_timestamps=True, generate_kwargs={"num_beams": 1})["text"],
    }
    took = {}
    for name, run in runs.items():
        started = time.perf_counter(), time.process_time()
        errors = Levenshtein.distance(reference, _words(run()))
        took[name] = time.process_time() - started[1]
        figures = {"seconds": time.perf_counter() - started[0], "CPU_seconds": took[name]}
        report(name, **figures, ratio=took[name] / took["ours"], word_error_rate=errors / len(reference))


def _without_voice(stage: Transcribe, work: Path) -> None:
    """Two films' scores and effects, cut to leave out their dialogue, then a tune, three noises and silence."""
    films = real_data() / "films"
    inputs = ["-i", films / "tears_of_steel.webm"]
    for start_s, seconds in ((0, 11), (24, 12), (45, 7)):
        inputs += ["-ss", start_s, "-t", seconds, "-i", films / "sintel_trailer.mp4"]
    noises = [
        f"anoisesrc=c={colour}:a={level}:seed=1:d=90"
        for colour, level in (("white", 0.003), ("pink", 0.3), ("brown", 0.8))
    ]
    for source in (f"aevalsrc='{TUNE}':d=140", *noises, "anullsrc=d=90"):
        inputs += ["-f", "lavfi", "-i", source]
    joined = "".join(f"[{number}:a]" for number in range(9)) + "concat=9:0:1"
    _ffmpeg(*inputs, "-filter_complex", joined, "-vn", "-c:a", "flac", file := work / "no voice.mkv")
    started = time.process_time()
    report("600 s of music, noise and silence", lines=stage.read(file).lines, CPU_seconds=time.process_time() - started)


def _words(text: str) -> list[str]:
    return re.findall(r"[\w']+", text.lower())


def _ffmpeg(*arguments: object) -> None:
    subprocess.run(["ffmpeg", "-v", "error", "-nostdin", "-y", *map(str, arguments)], check=True)
