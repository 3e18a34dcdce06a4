"""Notes on annotations that are probably mistakes."""

from collections.abc import Iterable

from ...storage.tables import open_table
from ..engine.build import Build
from ..engine.stage import PENDING


def note_annotations(build: Build) -> None:
    items = build.annotated
    _note(build, (i.video.id for i in items if i.video and i.status == "missing video"), "annotated videos are missing")
    invalid = (i.subject for i in items if i.status == "invalid span")
    _note(build, invalid, "moments do not end after they start, and are left out")
    trained = {i.video.source or i.video.id for i in items if i.split == "train" and i.video}
    shared = (i.video.id for i in items if i.split == "val" and i.video and (i.video.source or i.video.id) in trained)
    _note(build, shared, "videos are in both `train` and `val`, which flatters the metrics")


def note_moments_outside(build: Build) -> None:
    """It waits for every video's duration, so that a build gets one such note."""
    keys = {video.features_key for video in build.videos if video.features_key}
    if any(build.ledger.state(key) == PENDING for key in keys):
        return
    durations = open_table(build.workspace, "embed-videos").read(keys, "duration_s")
    outside = (
        f"{item.subject} ({start:g} to {end:g} s, in {item.video.id} of {duration_s:.1f} s)"
        for item in build.items
        if item.video and (duration_s := durations.get(item.video.features_key or ""))
        for start, end in item.query.spans
        if duration_s <= start < end
    )
    _note(build, outside, "moments start after their video ends, as when frames or milliseconds are given as seconds")


def _note(build: Build, found: Iterable[str], what: str) -> None:
    if names := list(dict.fromkeys(found)):
        build.note(f"{len(names)} {what}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}")
