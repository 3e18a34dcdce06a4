"""Tells the user what a change of settings will cost."""

from collections.abc import Sequence

from ...model.retrieval.matching import PICTURE
from ...tasks.tracks.table import TRACKS
from ..catalog.records import Presence
from ..snapshot import Snapshot


def describe_cost(snapshot: Snapshot, tracks: Sequence[str]) -> str | None:
    """Of the work that is due for videos that the library knew already. None if there is none."""
    parts, core_minutes = [], 0.0
    for name in tracks:
        durations_s = {
            file.content: rows.duration_s
            for file, rows in snapshot.entries
            if name in rows.due and file.is_hashed and file.presence == Presence.HERE
            if name != PICTURE or rows.picture is None
        }
        if durations_s:
            hours = sum(durations_s.values()) / 3600
            videos = "1 video" if len(durations_s) == 1 else f"{len(durations_s):,} videos"
            parts.append(f"the {name} of {videos} ({_describe_minutes(60 * hours)})")
            core_minutes += hours * TRACKS[name].core_minutes_an_hour
    if not parts:
        return None
    return f"{' and '.join(parts)} must be indexed, which takes one core roughly {_describe_minutes(core_minutes)}"


def _describe_minutes(minutes: float) -> str:
    if minutes >= 90:
        return f"{minutes / 60:,.1f} hours"
    if minutes >= 1.5:
        return f"{minutes:.0f} minutes"
    seconds = max(1, round(60 * minutes))
    return "1 second" if seconds == 1 else f"{seconds} seconds"
