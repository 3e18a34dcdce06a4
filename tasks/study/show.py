"""The page of `mamba-vmr show`: chosen queries of one build, or of two side by side."""

import difflib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from ...base.errors import UserError
from ...storage import views
from ...storage.outputs import Outputs
from ..pipeline import graph
from ..pipeline.build import Build
from ..pipeline.queries import QueryId
from .diff import Diff, changed_settings, edited_prompts, same_questions
from .diff_tables import diff_sheets
from .figures import figures
from .pages import render_page

MOST_QUERIES = 200
"""A page holds its clips and frames, at about half a megabyte a query."""
DEFAULT_QUERIES = 10
SUGGESTIONS = 5


def write_page(builds: Sequence[Build], out: Path, named: Sequence[str], worst: int | None, where: str | None) -> int:
    """Returns how many queries the page shows."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{out}: the page is HTML, so its name must end in .html")
    outputs = Outputs(builds[0].workspace, "a page of `show`")
    outputs.check(out)
    ids = choose_queries(builds, named, worst, where)
    edit = Diff(
        builds[0].id, builds[-1].id, changed_settings(builds[0], builds[-1]), edited_prompts(builds[0], builds[-1])
    )
    by_build = figures(builds, ids)
    rows = [[of_build.get(id) for of_build in by_build] for id in ids]
    page = render_page("show.html", builds=builds, edit=diff_sheets(edit), rows=rows)
    outputs.write(out, page.encode(errors="backslashreplace"))
    return len(ids)


def choose_queries(
    builds: Sequence[Build], named: Sequence[str], worst: int | None, where: str | None
) -> list[QueryId]:
    """The `named` ones, and the `worst` of those that meet `where`. With no choice, a few of the worst or the first."""
    build = builds[-1]
    chosen = _named(build, named)
    meeting = _meeting(build, where) if where else None
    if worst:
        ranked = _worst_first(builds)
        if not ranked:
            raise UserError("--worst needs answers to queries with true moments, in each build; choose with --query")
        allowed = set(ranked if meeting is None else meeting)
        chosen += [id for id in ranked if id in allowed][:worst]
    elif meeting is not None:
        chosen += meeting
    elif not named:
        chosen = (_worst_first(builds) or _all_ids(build))[:DEFAULT_QUERIES]
    chosen = list(dict.fromkeys(chosen))
    if not chosen:
        raise UserError("no query meets --where")
    if len(chosen) > MOST_QUERIES:
        raise UserError(f"{len(chosen)} queries are chosen, and a page holds {MOST_QUERIES}; narrow them with --worst")
    return chosen


def _all_ids(build: Build) -> list[QueryId]:
    table = build.table("queries")
    return list(map(QueryId, table["split"].to_pylist(), table["query_id"].to_pylist()))


def _named(build: Build, names: Sequence[str]) -> list[QueryId]:
    """A name is an id, which means that query of every split, or `SPLIT:ID`."""
    by_name: dict[str, list[QueryId]] = {name: [] for name in names}
    ids = _all_ids(build) if names else []
    for id in ids:
        for name in by_name.keys() & {id.query_id, f"{id.split}:{id.query_id}"}:
            by_name[name].append(id)
    for name, matches in by_name.items():
        if not matches:
            known = list(dict.fromkeys(id.query_id for id in ids))
            near = difflib.get_close_matches(name.rpartition(":")[2], known, SUGGESTIONS)
            advice = f"did you mean {', '.join(near)}" if near else f"its ids are like {', '.join(known[:SUGGESTIONS])}"
            raise UserError(f"build {build.record.label} has no query `{name}`; {advice}")
    return [id for matches in by_name.values() for id in matches]


def _meeting(build: Build, condition: str) -> list[QueryId]:
    """The condition sees the columns of the view `queries`, and `iou`."""
    import duckdb

    ious = _ious([build])
    columns = {"split": [id.split for id in ious], "query_id": [id.query_id for id in ious], "iou": list(ious.values())}
    schema = pa.schema({"split": pa.string(), "query_id": pa.string(), "iou": pa.float64()})
    try:
        with views.connect(build.workspace, graph.schemas(), build.id) as connection:
            connection.register("first_ious", pa.table(columns, schema))
            queries = connection.sql("FROM queries LEFT JOIN first_ious USING (split, query_id)")
            meeting = set(queries.filter(condition).select("split", "query_id").fetchall())
    except duckdb.Error as error:
        raise UserError(f"--where: {str(error).partition('LINE')[0].strip()}") from error
    return [id for id in _all_ids(build) if id in meeting]


def _worst_first(builds: Sequence[Build]) -> list[QueryId]:
    ious = _ious(builds)
    return sorted(ious, key=ious.__getitem__)


def _ious(builds: Sequence[Build]) -> dict[QueryId, float]:
    """The IoU of each answered query's first answer or, with two builds, its change."""
    first, last = builds[0], builds[-1]
    ious = {}
    for split in sorted(first.scored_splits & last.scored_splits):
        old_rows, new_rows = same_questions(first, last, split)
        scores = last.score(new_rows, "svmr")
        if scores and first is not last:
            old_scores = first.score(old_rows, "svmr")
            scores = old_scores and scores.minus(old_scores)
        if scores:
            answered = scores.take(np.flatnonzero(scores.answered))
            ids = [QueryId(split, str(query.id)) for query in answered.queries]
            ious.update(zip(ids, answered.values["mIoU"].tolist(), strict=True))
    return ious
