"""What differs between two builds: the edit, the rows that it changed, and whether the answers got better."""

import difflib
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...storage.keys import digest
from ...storage.tables import open_table
from ..engine.config import flat
from ..evaluation.results import TASKS
from ..evaluation.scores import Scores, bootstrap
from ..pipeline.build import Build, Rows
from ..pipeline.manifest import changes_results

QUERIES_LISTED = 5
QUERY_COLUMNS = ["split", "query_id", "query", "video_id", "spans", "type", "duration_s", "ratings"]
Pairs = list[tuple[Any, Any]]
"""A value in the first build and in the second, for each query that both have."""


@dataclass
class Diff:
    before: str
    after: str
    """The builds' ids."""
    settings: Rows = field(default_factory=list)
    """`setting`, `before` and `after`."""
    prompts: Rows = field(default_factory=list)
    """`file`, and its edit as the `lines` of a unified diff."""
    changes: Rows = field(default_factory=list)
    """`what`, and how many are `changed`, `of` how many."""
    metrics: Rows = field(default_factory=list)
    """`split`, `task`, `metric`, `queries`, `before`, `after`, `change`, and its interval from `low` to `high`."""
    won: Rows = field(default_factory=list)
    lost: Rows = field(default_factory=list)
    """`split`, `query_id`, `query`, and the first answer's IoU `before` and `after`."""
    notes: list[str] = field(default_factory=list)


def compare(before: Build, after: Build) -> Diff:
    diff = Diff(before.id, after.id, changed_settings(before, after), edited_prompts(before, after))
    diff.changes = _count_changes(before, after)
    ious = []
    for split in sorted(before.scored_splits & after.scored_splits):
        queries = same_questions(before, after, split)
        for task in TASKS:
            old, new = before.score(queries[0], task), after.score(queries[1], task)
            if old and new:
                diff.metrics += [{"split": split, "task": task} | row for row in _paired_changes(old, new)]
            if old and new and task == "svmr":
                ious += _changed_ious(split, old, new)
    ious.sort(key=lambda row: row["after"] - row["before"])
    diff.lost = [row for row in ious[:QUERIES_LISTED] if row["after"] < row["before"]]
    diff.won = [row for row in ious[::-1][:QUERIES_LISTED] if row["after"] > row["before"]]
    diff.notes = _notes(before, after, diff)
    return diff


def changed_settings(before: Build, after: Build) -> Rows:
    """If either build is too old to have kept its whole config, the settings that were stated are compared."""
    are_resolved = before.record.resolved and after.record.resolved
    old, new = (
        flat(json.loads((are_resolved and build.record.resolved) or build.record.config)) for build in (before, after)
    )
    return [
        {"setting": key, "before": old.get(key), "after": new.get(key)}
        for key in dict.fromkeys([*old, *new])
        if changes_results(key) and old.get(key) != new.get(key)
    ]


def edited_prompts(before: Build, after: Build) -> Rows:
    old, new = before.prompts or {}, after.prompts or {}
    edits = []
    for name in sorted(old.keys() & new.keys()):
        lines = list(difflib.unified_diff(old[name].splitlines(), new[name].splitlines(), n=1, lineterm=""))
        if lines:
            edits.append({"file": f"{name}.txt", "lines": lines[2:]})  # The first two would name the files.
    return edits


def same_questions(before: Build, after: Build, split: str) -> tuple[Rows, Rows]:
    """Each build's rows of the split's queries that have the same true moments in both, in one order."""
    old, new = (_queries_of(build, split) for build in (before, after))
    ids = [id for id in new if id in old and all(old[id][name] == new[id][name] for name in ("video_id", "spans"))]
    return [old[id] for id in ids], [new[id] for id in ids]


def _queries_of(build: Build, split: str) -> dict[str, dict[str, Any]]:
    table = build.table("queries").filter(pc.field("split") == split)
    return {row["query_id"]: row for row in table.select([*QUERY_COLUMNS, "svmr_key", "corpus_key"]).to_pylist()}


def _count_changes(before: Build, after: Build) -> Rows:
    """A stage is left out unless both builds have run it."""
    counts = {"queries": _changed_annotations(before, after)}
    stages = set(before.record.stages) & set(after.record.stages)
    if "decompose" in stages:
        keys = _paired(before, after, "queries", "decompose_key")
        counts["events"] = _changed_rows(before, after, keys, "decompose", "events", pa.ChunkedArray.to_pylist)
    if "fuse" in stages:
        counts["kept lines"] = _changed_kept_lines(before, after)
        keys = _paired(before, after, "scopes", "fuse_key")
        counts["prompts"] = _changed_rows(before, after, keys, "fuse", "prompt", pa.ChunkedArray.to_pylist)
    if "render" in stages:
        old_renders, new_renders = _render_keys(before), _render_keys(after)
        counts["renders"] = (len(new_renders - old_renders), len(new_renders))
    if "evaluate" in stages:
        for what, column in (("answers", "svmr_key"), ("corpus answers", "corpus_key")):
            keys = _paired(before, after, "queries", column)
            counts[what] = _changed_rows(before, after, keys, "evaluate", "moments", _first_moments)
    return [{"what": what, "changed": changed, "of": total} for what, (changed, total) in counts.items() if total]


def _column(build: Build, part: str, *columns: str) -> dict[tuple, Any]:
    """By split and query, and in `scopes` by scope too. With several `columns`, a value is a tuple."""
    table = build.table(part)
    id_columns = ["split", "query_id", "scope"] if part == "scopes" else ["split", "query_id"]
    ids = zip(*(table[name].to_pylist() for name in id_columns), strict=True)
    cells = [table[name].to_pylist() for name in columns]
    return dict(zip(ids, zip(*cells, strict=True) if len(cells) > 1 else cells[0], strict=True))


def _paired(before: Build, after: Build, part: str, key_column: str) -> Pairs:
    old, new = _stored_keys(before, part, key_column), _stored_keys(after, part, key_column)
    return [(old[id], key) for id, key in new.items() if id in old and (old[id] or key)]


def _stored_keys(build: Build, part: str, key_column: str) -> dict[tuple, str | None]:
    """A row that failed in this build has no key here, though a later build may have stored it."""
    failed = {failure["row_key"] for failure in build.part("failures")}
    return {id: None if key in failed else key for id, key in _column(build, part, key_column).items()}


def _changed_annotations(before: Build, after: Build) -> tuple[int, int]:
    """Queries that were added, removed, reworded or given other true moments."""
    old, new = (_column(build, "queries", "query", "video_id", "spans") for build in (before, after))
    ids = old.keys() | new.keys()
    return sum(old.get(id) != new.get(id) for id in ids), len(ids)


def _changed_rows(
    before: Build, after: Build, keys: Pairs, stage: str, column: str, values: Callable[[pa.ChunkedArray], list]
) -> tuple[int, int]:
    """How many of the pairs of rows differ in the `values` of `column`. Equal keys have equal rows, and go unread."""
    differing = [(old, new) for old, new in keys if old != new]
    hashes = {}
    for part in open_table(after.workspace, stage).scan({key for pair in differing for key in pair if key}, [column]):
        hashes.update(zip(part["key"].to_pylist(), map(digest, values(part[column])), strict=True))
    before.require(stage, (old for old, _ in differing))
    after.require(stage, (new for _, new in differing))
    return sum(hashes.get(old) != hashes.get(new) for old, new in differing), len(keys)


def _first_moments(answer_lists: pa.ChunkedArray) -> list:
    """Without their scores."""
    firsts = pc.call_function("list_slice", [answer_lists], pc.ListSliceOptions(0, 1)).to_pylist()
    return [[(answer["video"], answer["start_s"], answer["end_s"]) for answer in first] for first in firsts]


def _changed_kept_lines(before: Build, after: Build) -> tuple[int, int]:
    """Of the queries that have subtitles in either build, those whose prompt is made from other lines."""
    old, new = _kept_lines(before), _kept_lines(after)
    ids = _column(before, "queries", "query_id").keys() & _column(after, "queries", "query_id").keys()
    pairs = [(old.get(id, (None, [])), new.get(id, (None, []))) for id in ids if id in old or id in new]
    # A line's number stands for its text, unless the subtitles themselves have changed.
    replaced = [key for (old_key, _), (new_key, _) in pairs if old_key != new_key for key in (old_key, new_key)]
    texts = open_table(after.workspace, "read-subtitles").read(filter(None, replaced), "texts")

    def lines(subtitles_key: str | None, numbers: list[int]) -> list:
        return [texts[subtitles_key][number] for number in numbers] if subtitles_key in texts else numbers

    return sum(lines(*old_lines) != lines(*new_lines) for old_lines, new_lines in pairs), len(pairs)


def _kept_lines(build: Build) -> dict[tuple, tuple[str | None, list[int]]]:
    """For each query that has subtitles, their key and the numbers of its kept lines."""
    subtitles_keys = {video["video_id"]: video["subtitles_key"] for video in build.part("videos")}
    videos = _column(build, "queries", "video_id")
    return {
        (split, query_id): (subtitles_keys.get(videos[split, query_id]), kept)
        for (split, query_id, scope), kept in _column(build, "scopes", "kept").items()
        if scope == "video"
    }


def _render_keys(build: Build) -> set[str]:
    scopes = build.table("scopes")
    keys = scopes["render_key"].to_pylist() + scopes["render_keys"].combine_chunks().flatten().to_pylist()
    return set(filter(None, keys))


def _paired_changes(old: Scores, new: Scores) -> Rows:
    difference = new.minus(old)
    intervals = bootstrap([difference])
    old_means, new_means = old.means(), new.means()
    rows = []
    for metric, change in difference.means().items():
        low, high = intervals.get(metric, (None, None))
        figures = {"before": old_means[metric], "after": new_means[metric], "change": change, "low": low, "high": high}
        rows.append({"metric": metric, "queries": len(new.queries)} | figures)
    return rows


def _changed_ious(split: str, old: Scores, new: Scores) -> Rows:
    """Of the queries whose IoU fell most and rose most."""
    old_ious, new_ious = old.values["mIoU"].round(3), new.values["mIoU"].round(3)
    order = np.argsort(new_ious - old_ious, kind="stable").tolist()
    return [
        {"split": split, "query_id": new.queries[index].id, "query": new.queries[index].text}
        | {"before": float(old_ious[index]), "after": float(new_ious[index])}
        for index in dict.fromkeys(order[:QUERIES_LISTED] + order[-QUERIES_LISTED:])
    ]


def _notes(before: Build, after: Build, diff: Diff) -> list[str]:
    notes = []
    for build in (before, after):
        label = build.record.label
        if build.record.oracle:
            notes.append(f"{label} has an oracle's prior, made from the true moments: its figures are only a ceiling.")
        if build.status != "complete":
            notes.append(f"{label} is {build.status}, so the rows that it lacks count as changed.")
        if build.prompts is None:
            notes.append(f"{label} is too old to have kept its prompt files and default settings.")
        if not build.scored_splits:
            notes.append(f"{label} has no metrics to compare.")
    annotations = next(row["changed"] for row in diff.changes if row["what"] == "queries")
    if diff.metrics and annotations:
        notes.append("The metrics are over the queries that have the same true moments in both builds.")
    if diff.metrics and before.record.model_key != after.record.model_key and after.settings.learns:
        notes.append("The model was trained anew. An interval leaves out the noise of training: `--seeds` measures it.")
    methods = (before.record.method, after.record.method)
    if all(methods) and methods[0] != methods[1] and not (diff.settings or diff.prompts):
        notes.append("A local model or the code differs.")
    return notes
