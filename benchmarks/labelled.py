"""Queries whose answers are known, as the fitting and the measuring of the ranking both read them."""

import json
from pathlib import Path
from typing import NamedTuple

from .measure import real_data

FOLDER = Path(__file__).with_name("searches")


class Span(NamedTuple):
    video: Path
    start_s: float
    end_s: float

    @property
    def length_s(self) -> float:
        return self.end_s - self.start_s

    def shared_s(self, other: "Span") -> float:
        if self.video != other.video:
            return 0.0
        return max(0, min(self.end_s, other.end_s) - max(self.start_s, other.start_s))

    def iou(self, truth: list["Span"]) -> float:
        """With the nearest of the true spans."""
        ious = [self.shared_s(true) / (self.length_s + true.length_s - self.shared_s(true)) for true in truth]
        return max(ious, default=0.0)

    def is_right(self, truth: list["Span"]) -> bool:
        """What a score is the probability of: more than grazing the truth, and being at most ten times as long."""
        for true in truth:
            shared_s = self.shared_s(true)
            if shared_s > 0.3 * min(self.length_s, true.length_s) and shared_s > 0.1 * self.length_s:
                return True
        return False


class Search(NamedTuple):
    query: str
    kind: str
    truth: list[Span]


def _halves(name: str) -> dict[str, list[Path]]:
    names_by_half = json.loads((FOLDER / f"{name}.json").read_bytes())
    return {half: [real_data() / name for name in names] for half, names in names_by_half.items()}


HALVES = _halves("videos")
"""The videos of `searches`, as `fit` and `report`."""
TAKES_HALVES = _halves("takes")


def searches(half: str, name: str = "searches") -> list[Search]:
    """The model-labelled searches."""
    rows = [row for row in _rows(FOLDER / f"{name}.jsonl") if row["split"] == half]
    return [Search(row["query"], row["kind"], _truth(row, real_data())) for row in rows]


def takes(half: str) -> list[Search]:
    """The searches over one half of `takes`.

    A search belongs to the half of its first true video, and a near miss to that of the video which almost fits.
    Searches for absent things go to the halves in turn.
    """
    folder = real_data() / "takes/videos"
    videos = TAKES_HALVES[half]
    rows = _rows(real_data() / "takes/searches.jsonl")
    chosen = []
    for row in rows:
        if row["kind"] != "absent" and folder / (row.get("near") or row["truth"][0]["video"]) in videos:
            truth = [span for span in _truth(row, folder) if span.video in videos]
            chosen.append(Search(row["query"], row["kind"], truth))
    absent = [Search(row["query"], "absent", []) for row in rows if row["kind"] == "absent"]
    return chosen + absent[list(TAKES_HALVES).index(half) :: 2]


def published(name: str) -> list[Search]:
    """A data set's own annotations, such as `uncut/queries`."""
    file = real_data() / f"{name}.jsonl"
    result = []
    for row in _rows(file):
        video = file.parent / f"videos/{row['vid']}.mp4"
        result.append(Search(row["query"], row["type"], [Span(video, *window) for window in row["relevant_windows"]]))
    return result


def _truth(row: dict, folder: Path) -> list[Span]:
    return [Span(folder / span["video"], span["start_s"], span["end_s"]) for span in row["truth"]]


def _rows(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_bytes().splitlines()]
