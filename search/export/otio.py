"""OpenTimelineIO's JSON, for Resolve and for scripts."""

import json
from pathlib import Path
from typing import Any

from ...media.timecodes import Timebase
from .sequence import NOT_TEXT, Clip, Sequence, as_text

Json = dict[str, Any]


def write_otio(sequence: Sequence) -> str:
    pictures = [_clip(clip) if clip.master.description.has_picture else _gap(clip) for clip in sequence.clips]
    tracks = [_item("Track.1", "Picture", children=pictures, kind="Video")]
    if any(clip.master.description.has_sound for clip in sequence.clips):
        sounds = [_clip(clip) if clip.master.description.has_sound else _gap(clip) for clip in sequence.clips]
        tracks.append(_item("Track.1", "Sound", children=sounds, kind="Audio"))
    timeline = _named(
        "Timeline.1",
        sequence.name,
        global_start_time=_time(sequence.first_frame, sequence.timebase),
        tracks=_item("Stack.1", "tracks", children=tracks),
    )
    return json.dumps(timeline, indent=4, ensure_ascii=False)


def _clip(clip: Clip) -> Json:
    master = clip.master
    first_frame = master.first_frame(clip.timebase)
    file = _named(
        "ExternalReference.1",
        as_text(master.path.name),
        available_range=_span(first_frame, master.frame_count, clip.timebase),
        available_image_bounds=None,
        target_url=_target(master.path),
    )
    return _item(
        "Clip.2",
        clip.name,
        source_range=_span(first_frame + clip.source.start, len(clip.source), clip.timebase),
        media_references={"DEFAULT_MEDIA": file},
        active_media_reference_key="DEFAULT_MEDIA",
    )


def _gap(clip: Clip) -> Json:
    return _item("Gap.1", "", source_range=_span(0, len(clip.source), clip.timebase))


def _target(path: Path) -> str:
    """Resolve fails on a `file://` URL, so one is written only for a path that is not plain text."""
    return path.as_uri() if NOT_TEXT.search(str(path)) else str(path)


def _named(schema: str, name: str, **fields: Any) -> Json:
    return {"OTIO_SCHEMA": schema, "metadata": {}, "name": name, **fields}


def _item(schema: str, name: str, source_range: Json | None = None, **fields: Any) -> Json:
    return _named(schema, name, source_range=source_range, effects=[], markers=[], enabled=True, **fields)


def _span(start: int, length: int, timebase: Timebase) -> Json:
    return {"OTIO_SCHEMA": "TimeRange.1", "duration": _time(length, timebase), "start_time": _time(start, timebase)}


def _time(frames: int, timebase: Timebase) -> Json:
    return {"OTIO_SCHEMA": "RationalTime.1", "rate": float(timebase.rate), "value": float(frames)}
