"""Brings the stored rows of some videos up to date: their clips, their subtitles, and the subtitles' vectors."""

import contextlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..storage import leases
from ..storage.keys import digest
from ..storage.workspace import Workspace
from ..tasks.engine.demand import Demand
from ..tasks.engine.runner import Observer, ensure
from ..tasks.engine.settings import Settings
from ..tasks.engine.stage import Stage, printable
from ..tasks.retrieval.keys import VideoKeys
from ..tasks.text.embed_text import EmbedText
from ..tasks.tracks.choose import choose_subtitles
from ..tasks.tracks.read_subtitles import ReadSubtitles
from ..tasks.tracks.transcribe import Transcribe
from ..tasks.video.embed_videos import EmbedVideos
from .results import Skipped


@dataclass(frozen=True)
class Indexed:
    videos: dict[Path, VideoKeys]
    skipped: list[Skipped]


def index(
    videos: list[Path], settings: Settings, workspace: Workspace, transcribe: bool, observer: Observer
) -> Indexed:
    skipped: list[Skipped] = []

    def stored(
        stage: Stage, inputs: Mapping[Path, Any], ask: Callable[[Demand, Any], str], verdict: str
    ) -> dict[Path, str]:
        keys, failures = ensure(stage, inputs, ask, observer)
        for video, failure in failures.items():
            skipped.append(Skipped(inputs[video] if isinstance(inputs[video], Path) else video, failure.message))
            observer.note(f"{verdict} {printable(skipped[-1].path)}: {failure.message}")
        return keys

    with leases.hold(workspace, f"index {digest([printable(video) for video in videos])}"):
        try:
            embed = EmbedVideos(settings, workspace)
            embed.check_decoder()
            _hash_with_progress(videos, workspace, observer)
            features = stored(embed, {v: v for v in videos}, embed.ask_for_file, "skipped")

            read, durations = ReadSubtitles(settings, workspace), embed.cells(features.values(), "duration_s")
            choices = choose_subtitles(
                {v: durations[key] for v, key in features.items()}, settings, workspace, observer
            )
            for path, cause in (ignored for choice in choices.values() for ignored in choice.ignored):
                skipped.append(Skipped(path, cause))
                observer.note(f"ignored the subtitles {printable(path)}: {cause}")
            lines = {v: choice.key for v, choice in choices.items() if choice.key}
            used = [features]
            if transcribe:
                whisper = Transcribe(settings, workspace)
                used.append(
                    stored(
                        whisper,
                        {v: v for v in features if v not in lines},
                        whisper.ask_for_file,
                        "could not transcribe",
                    )
                )
                lines |= _with_lines(read, used[-1])
            text = EmbedText(settings, workspace)
            used.append(texts := stored(text, lines, text.ask_for_lines, "ignored the subtitles of"))
            _keep_from_gc(
                workspace, {str(v): choices[v].used + [keys[v] for keys in used if v in keys] for v in features}
            )
        finally:
            workspace.hashes.save()
    return Indexed({v: VideoKeys(key, lines.get(v), texts.get(v)) for v, key in features.items()}, skipped)


def _hash_with_progress(videos: list[Path], workspace: Workspace, observer: Observer) -> None:
    """Reading a large new folder once takes minutes, which must not pass in silence."""
    new = [video for video in videos if not workspace.hashes.remembered(video)]
    if sum(video.stat().st_size for video in new) > 2**31:
        observer.start("hashing", len(new))
        for done, video in enumerate(new, 1):
            with contextlib.suppress(OSError):  # It becomes a failed row.
                workspace.hashes.of(video)
            observer.advance("hashing", done)


def _with_lines(read: ReadSubtitles, keys: dict[Path, str]) -> dict[Path, str]:
    counts = read.table.read(keys.values(), "lines")
    return {video: key for video, key in keys.items() if counts[key]}


def _keep_from_gc(workspace: Workspace, keys: dict[str, list[str]]) -> None:
    """`gc` keeps these rows for as long as their video exists."""
    name, content = f"libraries/{digest(json.dumps(sorted(keys)))}.json", json.dumps(keys).encode()
    if not workspace.exists(name) or workspace.read(name) != content:
        workspace.write(name, content)
