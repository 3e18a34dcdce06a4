"""Queries whose answers are known, as the fitting and the measuring of the ranking both read them."""

import json
from pathlib import Path
from typing import NamedTuple

from .measure import real_data

FOLDER = Path(__file__).with_name("searches")
HALVES = {
    half: [real_data() / name for name in names]
    for half, names in json.loads((FOLDER / "videos.json").read_text()).items()
}


class Span(NamedTuple):
    video: Path
    start_s: float
    end_s: float

    def shared_s(self, other: "Span") -> float:
        return max(0, min(self.end_s, other.end_s) - max(self.start_s, other.start_s)) * (self.video == other.video)

    def iou(self, truth: list["Span"]) -> float:
        hulls_s = (max(self.end_s, true.end_s) - min(self.start_s, true.start_s) for true in truth)
        return max((self.shared_s(true) / hull_s for true, hull_s in zip(truth, hulls_s, strict=True)), default=0.0)

    def is_right(self, truth: list["Span"]) -> bool:
        """What a score is the probability of: more than grazing the truth, and being at most ten times as long."""
        shares = [(self.shared_s(true), self.end_s - self.start_s, true.end_s - true.start_s) for true in truth]
        return any(shared > max(0.3 * min(ours, theirs), 0.1 * ours) for shared, ours, theirs in shares)


class Search(NamedTuple):
    query: str
    kind: str
    truth: list[Span]


def searches(half: str, name: str = "searches") -> list[Search]:
    """The model-labelled searches."""
    rows = [row for row in _rows(FOLDER / f"{name}.jsonl") if row["split"] == half]
    spans = [[Span(real_data() / t["video"], t["start_s"], t["end_s"]) for t in row["truth"]] for row in rows]
    return [Search(row["query"], row["kind"], truth) for row, truth in zip(rows, spans, strict=True)]


def published(name: str) -> list[Search]:
    """A data set's own annotations, such as `uncut/queries`."""
    file = real_data() / f"{name}.jsonl"
    return [
        Search(
            row["query"],
            row["type"],
            [Span(file.parent / f"videos/{row['vid']}.mp4", *w) for w in row["relevant_windows"]],
        )
        for row in _rows(file)
    ]


def _rows(file: Path) -> list[dict]:
    return [json.loads(line) for line in file.read_text().splitlines()]
