"""Turns a data set and the keys bound to it into a build's manifest."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from ...storage.keys import digest
from ..engine.config import override, without_paths
from ..engine.dataset import Dataset, Item, Scope, Video
from ..engine.demand import BLOCKED, PENDING, Ledger, Upstream
from ..engine.settings import Settings
from ..engine.stage import Stage, printable

Rows = list[dict[str, Any]]
Parts = dict[str, Rows]


_SERVING = {"url", "vllm", "vllm_args", "startup_timeout_s", "concurrency", "timeout_s", "retries"}
HOW: dict[str, Any] = {
    "run": True,
    "language": _SERVING,
    "prior": {"batch"},
    "video": {"deadline_s"},
    "evaluation": {"variants"},
}
"""The settings that change no result."""
FORMAT_1 = {
    "dataset": "name train val test videos features feature_encoder clip_seconds frame_rate subtitles "
    "subtitle_language corpus",
    "language": "backend model revision prompts decompose match_subtitles top_k threshold",
    "prior": "source model image_model svd_model revision profile adapter seed frames height width steps guidance "
    "vectors",
    "encoder": "model revision sentence_model speech_model",
    "video": "decoder",
    "model": "preset members width layers backbone bidirectional d_state head_dim attention_heads attention_window "
    "graph_radius gate gate_temperature fusion_weight dropout input_dropout boundary_loss relevance_loss "
    "contrastive_loss contrastive_temperature boundary_threshold nms_iou beam_width",
    "train": "seed epochs batch_size learning_rate weight_decay patience augment average processes",
    "evaluation": "splits corpus shortlist",
}
"""The settings that format 1 had. A later one enters a config's id only when changed, so stored builds keep theirs."""
FOR_RENDERS = ("score-subtitles", "fuse")
"""The stages whose rows only a rendered prior uses."""


def config_id(settings: Settings) -> str:
    """The same for configs that differ only in how they are run."""
    changed = settings.model_dump(exclude_defaults=True)
    values = {}
    for section, fields in settings.model_dump(mode="json", exclude=HOW).items():
        counted = {*FORMAT_1[section].split(), *changed.get(section, ())}
        values[section] = {name: value for name, value in fields.items() if name in counted}
    return digest(values)[:16]


def design_id(settings: Settings) -> str:
    """Like `config_id`, and also the same for every seed, and whether or not the network's defaults are stated."""
    rest = settings.model_dump(mode="json", exclude=HOW | {"model": True, "train": {"seed"}})
    return digest(rest, dataclasses.asdict(settings.model.network), settings.model.preset)


def method_id(stages: Mapping[str, Stage]) -> str:
    """A hash of what settings do not show: the content of prompts, local models and a user's parts, and our code."""
    train = stages["train"]
    unseeded = type(train)(override(train.settings, {"train.seed": 0}), train.workspace)
    unused = () if train.settings.prior.is_rendered else FOR_RENDERS
    return digest([stage.variant for name, stage in {**stages, "train": unseeded}.items() if name not in unused])


def data_id(queries: Rows, videos: Rows) -> str:
    """A hash of every split's annotations, and of the content of the videos and subtitles."""
    return digest(
        [[row[name] for name in ("split", "query_id", "query", "video_id", "spans", "type")] for row in queries],
        [[row[name] for name in ("video_id", "features_key", "subtitles_key")] for row in videos],
    )


def failed_videos(videos: Rows) -> list[str]:
    """Those that could not be read, and so were neither trained on nor searched."""
    return sorted(video["video_id"] for video in videos if video["status"] == "failed")


def experiment_id(settings: Settings, queries: Rows, videos: Rows, method: str | None) -> str:
    """The same for builds that differ in their seed alone, and so may be averaged."""
    return digest(design_id(without_paths(settings)), data_id(queries, videos), method, failed_videos(videos))


def changes_results(key: str) -> bool:
    """Of a setting as `section.name`. The others may hold an address or a server's key, and are never shown."""
    section, _, name = key.partition(".")
    unimportant = HOW.get(section, ())
    return unimportant is not True and name not in unimportant


def bindings(data: Dataset, bound: Upstream, ledger: Ledger) -> Parts:
    """Every part but `metrics`. A key is listed as soon as it is known, whether or not its row is stored."""
    return {
        "queries": [query_row(item, bound) for item in data.annotated],
        "scopes": [_scope_row(scope, bound) for scope in data.scopes],
        "videos": [_video_row(video, bound, ledger) for video in data.videos],
        "failures": [dataclasses.asdict(failure) for failure in ledger.failed.values()],
    }


def query_row(item: Item, bound: Upstream) -> dict[str, Any]:
    return {
        "split": item.split,
        "query_id": str(item.query.id),
        "query": item.query.text,
        "video_id": item.query.video,
        "spans": item.query.spans,
        "type": item.query.type,
        "status": item.status,
        "duration_s": item.query.duration_s,
        "ratings": item.query.ratings,
        "decompose_key": known(bound, "decompose", item),
        "scores_key": known(bound, "score-subtitles", Scope(item, item.video)),
        "text_key": known(bound, "embed-text", item),
        "svmr_key": known(bound, "evaluate", (item, "svmr")),
        "corpus_key": known(bound, "evaluate", (item, "corpus")),
    }


def known(bound: Upstream, stage: str, subject: object) -> str | None:
    key = bound[stage].keys.get(subject)
    return None if key in (PENDING, BLOCKED) else key


def _scope_row(scope: Scope, bound: Upstream) -> dict[str, Any]:
    return {
        "split": scope.item.split,
        "query_id": str(scope.item.query.id),
        "scope": "video" if scope.video else "query",
        "kept": bound["fuse"].details.get(scope, []),
        "fuse_key": known(bound, "fuse", scope),
        "render_key": known(bound, "render", scope),
        "prior_key": known(bound, "embed-priors", scope),
        "render_keys": bound["render"].details.get(scope),
        "prior_keys": bound["embed-priors"].details.get(scope),
        "pooled_key": known(bound, "pool-priors", scope),
    }


def _video_row(video: Video, bound: Upstream, ledger: Ledger) -> dict[str, Any]:
    state = ledger.state(bound["embed-videos"].keys.get(video, PENDING))
    return {
        "video_id": video.id,
        "path": video.source and printable(video.source),
        "status": {None: "ok", PENDING: "pending", BLOCKED: "failed"}[state] if video.source else "missing",
        "features_key": known(bound, "embed-videos", video),
        "subtitles_key": known(bound, "read-subtitles", video),
        "text_key": known(bound, "embed-text", video),
    }
