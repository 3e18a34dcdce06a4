"""Notes on annotations that are probably mistakes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..engine.dataset import Item, Video


def annotation_notes(items: Sequence[Item]) -> Iterator[str]:
    missing = [item.video.id for item in items if item.video and item.status == "missing video"]
    yield from _note(missing, "annotated videos are missing")

    invalid = [item.subject for item in items if item.status == "invalid span"]
    yield from _note(invalid, "moments do not end after they start, and are left out")

    train_videos = [item.video for item in items if item.split == "train" and item.video]
    val_videos = [item.video for item in items if item.split == "val" and item.video]
    # Videos are compared by their files where they have them, since two names can mean one file.
    trained_on = {video.source or video.id for video in train_videos}
    shared = [video.id for video in val_videos if (video.source or video.id) in trained_on]
    yield from _note(shared, "videos are in both `train` and `val`, which flatters the metrics")


def late_moments(items: Sequence[Item], durations_s: Mapping[Video, float | None]) -> Iterator[str]:
    late = []
    for item in items:
        if not item.video:
            continue
        duration_s = durations_s.get(item.video)
        for start_s, end_s in item.query.spans:
            if duration_s and duration_s <= start_s < end_s:
                late.append(f"{item.subject} ({start_s:g} to {end_s:g} s, in {item.video.id} of {duration_s:.1f} s)")
    return _note(late, "moments start after their video ends, as when frames or milliseconds are given as seconds")


def ignored_subtitles(files_with_causes: Sequence[str]) -> Iterator[str]:
    return _note(files_with_causes, "subtitle files or tracks are left out")


def _note(names: Iterable[str], problem: str) -> Iterator[str]:
    """One note that counts the names and lists the first five, or none if there are no names."""
    distinct = list(dict.fromkeys(names))
    if not distinct:
        return
    listed = ", ".join(distinct[:5])
    if len(distinct) > 5:
        listed += ", ..."
    yield f"{len(distinct)} {problem}: {listed}"
