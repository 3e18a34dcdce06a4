"""Turns a build in memory into its stored manifest."""

import dataclasses
from typing import Any

from ...storage.keys import digest
from ..engine.build import Build, Item, Video
from ..engine.settings import Settings
from ..engine.stage import BLOCKED, PENDING, printable

Parts = dict[str, list[dict[str, Any]]]


def config_id(settings: Settings) -> str:
    """The same for configs that differ only in how they are run."""
    language = {"url", "vllm", "vllm_args", "startup_timeout_s", "concurrency", "timeout_s", "retries"}
    how = {"run": True, "language": language, "prior": {"batch"}, "video": {"deadline_s"}}
    return digest(settings.model_dump(mode="json", exclude=how))[:16]


def bindings(build: Build) -> Parts:
    """Every part but `metrics`. A key is listed as soon as it is known, whether or not its row is stored."""
    return {
        "queries": [query_row(item) for item in build.annotated],
        "scopes": [
            {"split": item.split, "query_id": str(item.query.id), "scope": scope.name, "kept": scope.kept}
            | _keys(scope, "fuse_key", "render_key", "prior_key")
            for item in build.items
            for scope in item.scopes
        ],
        "videos": [
            {"video_id": video.id, "path": video.source and printable(video.source), "status": _status(video, build)}
            | _keys(video, "features_key", "subtitles_key", "text_key")
            for video in build.videos
        ],
        "failures": [dataclasses.asdict(failure) for failure in build.ledger.failed.values()],
    }


def query_row(item: Item) -> dict[str, Any]:
    query = item.query
    row = {"split": item.split, "query_id": str(query.id), "query": query.text, "video_id": query.video}
    row |= {"spans": query.spans, "type": query.type, "status": item.status}
    return row | _keys(item, "decompose_key", "scores_key", "text_key", "svmr_key", "corpus_key")


def known(key: str | None) -> str | None:
    return None if key in (PENDING, BLOCKED) else key


def _keys(holder: object, *names: str) -> dict[str, str | None]:
    return {name: known(getattr(holder, name)) for name in names}


def _status(video: Video, build: Build) -> str:
    if video.source is None:
        return "missing"
    return {None: "ok", PENDING: "pending", BLOCKED: "failed"}[build.ledger.state(video.features_key or PENDING)]
