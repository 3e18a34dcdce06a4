"""Inputs that several benchmarks share."""

import shutil
import subprocess
from pathlib import Path

from mamba_vmr.tasks.engine.config import override
from mamba_vmr.tasks.engine.settings import Settings

from .measure import real_data

DATASETS = {
    "charades": {"train": "train.txt", "val": "val.txt", "features": "features"},
    "reels": {"train": "train.jsonl", "val": "val.jsonl", "videos": "videos"},
    "activitynet": {"val": "val_1.json", "videos": "videos"},
}


def dataset(name: str, **overrides: object) -> Settings:
    """Overrides are written as `section__key`."""
    paths = {key: real_data() / name / file for key, file in DATASETS[name].items()}
    settings = Settings.model_validate({"dataset": {"name": name, "clip_seconds": 1.0} | paths})
    return override(settings, {key.replace("__", "."): value for key, value in overrides.items()})


def film(work: Path, height: int, length_s: int) -> Path:
    """70 s of Tears of Steel as H.264 at 24 frames a second, scaled, and repeated to `length_s`. Needs ffmpeg."""
    once, file = work / f"film-{height}p.mp4", work / f"film-{height}p-{length_s}s.mp4"
    ffmpeg = ["ffmpeg", "-v", "error", "-nostdin"]
    if not once.exists():
        scale = f"scale={round(height * 8 / 9) * 2}:{height},setsar=1"
        source = real_data() / "films/tears_of_steel.webm"
        subprocess.run(
            [*ffmpeg, "-i", source, "-an", "-vf", scale, "-c:v", "libx264", "-preset", "fast", once], check=True
        )
    if not file.exists():
        subprocess.run([*ffmpeg, "-stream_loop", "-1", "-i", once, "-t", str(length_s), "-c", "copy", file], check=True)
    return file


def dialogue(work: Path) -> Path:
    """All English subtitles of Tears of Steel, over the repeated excerpt, since the whole film is not at hand."""
    file = work / "dialogue/tears_of_steel.mp4"
    if not file.exists():
        file.parent.mkdir(exist_ok=True)
        shutil.copy(real_data() / "subtitles/tears_of_steel/TOS-en.srt", file.with_suffix(".en.srt"))
        shutil.copy(film(work, 240, 570), file)
    return file


def subtitled_videos(work: Path) -> list[Path]:
    return [*sorted(real_data().glob("talks/*.mp4")), real_data() / "films/sintel_trailer.mp4", dialogue(work)]
