"""Notes on annotations that are probably mistakes."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..engine.dataset import Item, Video


def annotation_notes(items: Sequence[Item]) -> Iterator[str]:
    missing = (i.video.id for i in items if i.video and i.status == "missing video")
    yield from _note(missing, "annotated videos are missing")
    invalid = (i.subject for i in items if i.status == "invalid span")
    yield from _note(invalid, "moments do not end after they start, and are left out")
    trained = {i.video.source or i.video.id for i in items if i.split == "train" and i.video}
    shared = (i.video.id for i in items if i.split == "val" and i.video and (i.video.source or i.video.id) in trained)
    yield from _note(shared, "videos are in both `train` and `val`, which flatters the metrics")


def late_moments(items: Sequence[Item], durations_s: Mapping[Video, float | None]) -> Iterator[str]:
    late = (
        f"{item.subject} ({start:g} to {end:g} s, in {item.video.id} of {duration_s:.1f} s)"
        for item in items
        if item.video and (duration_s := durations_s.get(item.video))
        for start, end in item.query.spans
        if duration_s <= start < end
    )
    return _note(late, "moments start after their video ends, as when frames or milliseconds are given as seconds")


def _note(found: Iterable[str], what: str) -> Iterator[str]:
    if names := list(dict.fromkeys(found)):
        yield f"{len(names)} {what}: {', '.join(names[:5])}{', ...' * (len(names) > 5)}"
