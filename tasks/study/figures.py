"""What `show` and the report draw for one query of one build, after the paper's figures 7, 9 and 10."""

import base64
import dataclasses
import io
import mimetypes
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from ...base.errors import RowError
from ...model.retrieval.arrays import QueryArrays, VideoArrays
from ...storage.tables import open_table
from ..engine.dataset import Dataset, Item, Query, Scope, Video
from ..evaluation import results
from ..pipeline.build import Build, Rows
from ..pipeline.moved import path_here
from ..pipeline.queries import QueryId, StoredQuery, read_queries
from ..priors.folder import ClipFolder
from ..retrieval.keys import QueryKeys, VideoKeys
from ..retrieval.stored import load_pairs
from ..training.saved import model_folder

FRAMES_OF_A_MOMENT = 4
FRAME_HEIGHT = 120
FRAME_STEP_S = 0.1
CLIPS_SHOWN = 4
LARGEST_CLIP = 16 * 2**20
"""In bytes. A larger file of `prior.folder` is left out of the page."""

Span = Sequence[float]
"""A start and an end, in seconds."""
Curve = Sequence[Sequence[float]]
"""Seconds, and a value from 0 to 1."""
NetworkInputs = dict[QueryId, tuple[VideoArrays, QueryArrays]]


@dataclass(frozen=True)
class Figure:
    """What the build has not computed is None or empty."""

    query: StoredQuery
    duration_s: float | None
    predicted: Span | None
    iou: float | None
    relevance: Curve
    gate: Curve
    clips: list[str]
    """The prior's samples, as `data:` URLs."""
    retrieved: Rows
    """The real moments that the prior was made from."""
    true_frames: list[str]
    predicted_frames: list[str]
    """As base64 JPEG."""


def figures(builds: Sequence[Build], ids: Sequence[QueryId]) -> list[dict[QueryId, Figure]]:
    """For each build, of those of `ids` that it has. All rows are read before any model is loaded, to save memory."""
    by_build = [_stored_figures(build, ids) for build in builds]
    inputs = [
        _network_inputs(build, {id: figure.query for id, figure in stored.items() if figure.predicted})
        for build, stored in zip(builds, by_build, strict=True)
    ]
    for build, stored, arrays in zip(builds, by_build, inputs, strict=True):
        for id, gate in _gates(build, arrays).items():
            stored[id] = dataclasses.replace(stored[id], gate=gate or [])
    return by_build


def _stored_figures(build: Build, ids: Sequence[QueryId]) -> dict[QueryId, Figure]:
    """Without the gate."""
    queries = read_queries(build, ids)
    stored = list(queries.values())
    answer_keys = [query.row["svmr_key"] for query in stored]
    answers = build.read("evaluate", answer_keys, "moments")
    relevance = build.read("evaluate", answer_keys, "relevance")
    durations_s = build.read("embed-videos", [query.video.get("features_key") for query in stored], "duration_s")
    retrieved = build.read("pool-priors", [query.scope.get("pooled_key") for query in stored], "moments")
    clips = _clips(build, queries)
    ious = _ious(build, stored)

    def figure(id: QueryId, query: StoredQuery) -> Figure:
        moments = answers.get(query.row["svmr_key"])
        predicted = (moments[0]["start_s"], moments[0]["end_s"]) if moments else None
        duration_s = durations_s.get(query.video.get("features_key", "")) or query.row["duration_s"]
        video = _video_path(build, query)
        return Figure(
            query=query,
            duration_s=duration_s,
            predicted=predicted,
            iou=ious.get(id),
            relevance=relevance.get(query.row["svmr_key"]) or [],
            gate=[],
            clips=clips[id],
            retrieved=retrieved.get(query.scope.get("pooled_key", "")) or [],
            true_frames=_frames(build, video, _nearest(query.row["spans"], predicted), duration_s),
            predicted_frames=_frames(build, video, predicted, duration_s),
        )

    return {id: figure(id, query) for id, query in queries.items()}


def _ious(build: Build, queries: list[StoredQuery]) -> dict[QueryId, float]:
    rows = [query.row for query in queries if query.row["spans"]]
    scores = results.scores(build.workspace, rows, "svmr")
    if not scores:
        return {}
    ious = zip(rows, scores.values["mIoU"].tolist(), scores.answered, strict=True)
    return {QueryId(row["split"], row["query_id"]): iou for row, iou, answered in ious if answered}


def _network_inputs(build: Build, queries: dict[QueryId, StoredQuery]) -> NetworkInputs:
    if not (queries and build.record.model_key):
        return {}
    video_keys, query_keys = [], []
    for query in queries.values():
        video_keys.append(VideoKeys(query.video["features_key"], query.video["subtitles_key"], query.video["text_key"]))
        query_keys.append(QueryKeys(query.row["text_key"], query.scope["pooled_key"] or query.scope["prior_key"]))
    _forget_tables()
    build.require("embed-text", [keys.text for keys in (*video_keys, *query_keys)])
    for stage, column in (("embed-priors", "prior_key"), ("pool-priors", "pooled_key")):
        build.require(stage, [query.scope[column] for query in queries.values()])
    videos, query_arrays = load_pairs(build.workspace, video_keys, query_keys)
    return dict(zip(queries, zip(videos, query_arrays, strict=True), strict=True))


def _gates(build: Build, inputs: NetworkInputs) -> dict[QueryId, Curve | None]:
    """No build stores them: the model is run again on these few queries."""
    if not (inputs and build.record.model_key):
        return {}
    _forget_tables()
    from ...model.retrieval.batches import gate_over_time
    from ..training.checkpoints import stored_model

    model = stored_model(build.workspace, model_folder(build.record.model_key))
    return {id: gate_over_time(model, video, query) for id, (video, query) in inputs.items()}


def _forget_tables() -> None:
    """Their lists of keys take hundreds of megabytes for a large build, and so do vectors and PyTorch."""
    open_table.cache_clear()
    pa.default_memory_pool().release_unused()


def _clips(build: Build, queries: dict[QueryId, StoredQuery]) -> dict[QueryId, list[str]]:
    if build.settings.prior.source == "folder":
        return _folder_clips(build, queries)
    clips = {}
    for id, query in queries.items():
        files = [file for file in query.clip_files[:CLIPS_SHOWN] if build.workspace.exists(file)]
        clips[id] = [_data_url(file, build.workspace.read(file)) for file in files]
    return clips


def _folder_clips(build: Build, queries: dict[QueryId, StoredQuery]) -> dict[QueryId, list[str]]:
    """The clips in `prior.folder`, as they are now."""
    prior = build.settings.prior
    location = path_here(build, str(prior.folder))
    items = {id: Item(Query(id.query_id, query.row["query"]), id.split, None) for id, query in queries.items()}
    folder = ClipFolder(Path(location) if location else None, Dataset(annotated=list(items.values())))
    clips = {}
    for id, query in queries.items():
        scope = Scope(items[id], Video(query.row["video_id"]) if query.scope.get("scope") == "video" else None)
        files = filter(None, (folder.find(scope, sample) for sample in range(min(prior.sample_count, CLIPS_SHOWN))))
        clips[id] = [_data_url(file.name, file.read_bytes()) for file in files if file.stat().st_size < LARGEST_CLIP]
    return clips


def _data_url(name: str, content: bytes) -> str:
    return f"data:{mimetypes.guess_type(name)[0]};base64,{base64.b64encode(content).decode()}"


def _nearest(spans: Sequence[Span], predicted: Span | None) -> Span | None:
    """Of several true moments, the one whose middle is nearest to the answer's."""
    return min(spans, key=lambda span: abs(sum(span) - sum(predicted or (0, 0))), default=None)


def _video_path(build: Build, query: StoredQuery) -> Path | None:
    """None for imported features, and for a video that is out of reach."""
    if not build.settings.dataset.videos or not query.video.get("path"):
        return None
    path = Path(path_here(build, query.video["path"]) or query.video["path"])
    return path if path.exists() else None


def _frames(build: Build, video: Path | None, span: Span | None, duration_s: float | None) -> list[str]:
    """Evenly spaced over the span. A video that cannot be decoded gives none."""
    if not (video and span):
        return []
    from ...media.frames import sample_frames, sample_video

    start_s, end_s = np.clip(span, 0, duration_s).tolist()
    frames = []
    for number in range(FRAMES_OF_A_MOMENT):
        at_s = start_s + (end_s - start_s) * (number + 0.5) / FRAMES_OF_A_MOMENT
        from_s = max(0.0, at_s - FRAME_STEP_S / 2)
        if video.is_dir():
            samples = sample_frames(video, build.settings.dataset.frame_rate, FRAME_STEP_S, _thumbnail, from_s)
        else:
            samples = sample_video(video, FRAME_STEP_S, _thumbnail, from_s)
        try:
            frames.append(_jpeg(next(samples).picture))
        except (RowError, StopIteration):
            break
    return frames


def _thumbnail(image: Image.Image, pixel_aspect: float) -> np.ndarray:
    width = max(1, round(FRAME_HEIGHT * pixel_aspect * image.width / image.height))
    return np.asarray(image.convert("RGB").resize((width, FRAME_HEIGHT)))


def _jpeg(picture: np.ndarray) -> str:
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "JPEG")
    return base64.b64encode(file.getvalue()).decode()
