"""What the report shows of the best and the worst queries."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ...media.frames import sample_video
from ...media.subtitles import Line
from ...model.encoders.framing import Framing
from ...model.retrieval.arrays import locate
from ..evaluation import results
from ..evaluation.evaluate import Evaluate
from ..priors.render import FRAME_RATE, clip_file
from ..retrieval.keys import QueryKeys, VideoKeys
from ..retrieval.stored import load_pairs
from .tables import Study

SHOWN = 4


@dataclass(frozen=True)
class Timeline:
    query: str
    video: str
    iou: float
    duration_s: float
    truth: list[list[float]]
    predicted: tuple[float, float]
    relevance: list[tuple[float, float]]
    """Seconds, and a value from 0 to 1."""
    subtitles: list[Line]
    events: list[str]
    frames: list[str]
    """The prior's frames, as base64 JPEG."""


def timelines(study: Study) -> dict[str, list[Timeline]]:
    run, workspace = study.main, study.main.workspace
    scores, rows = run.svmr
    order = np.argsort(-scores.values["mIoU"], kind="stable").tolist()
    shown = min(SHOWN, (len(order) + 1) // 2)
    videos = {video["video_id"]: video for video in run.part("videos")}
    scopes = {scope["query_id"]: scope for scope in reversed(run.part("scopes")) if scope["split"] == "val"}
    model = Evaluate(study.settings, workspace).retriever(run.record.model_key).model

    def cell(table: str, key: str | None, column: str) -> Any:
        return run.read(table, [key], column).get(key or "", [])

    def timeline(index: int) -> Timeline:
        row = rows[index]
        video, scope = videos[row["video_id"]], scopes[row["query_id"]]
        video_keys = VideoKeys(video["features_key"], video["subtitles_key"], video["text_key"])
        query_keys = QueryKeys(row["text_key"], scope["prior_key"])
        run.require("embed-videos", [video_keys.features])
        run.require("read-subtitles", [video_keys.subtitles])
        run.require("embed-text", [video_keys.text, query_keys.text])
        run.require("embed-priors", [query_keys.prior])
        (arrays,), (query,) = load_pairs(workspace, [video_keys], [query_keys])
        curve = locate(model, [(arrays, query)], 1)[0].relevance.tolist()
        lines = [cell("read-subtitles", video_keys.subtitles, column) for column in ("texts", "starts_s", "ends_s")]
        file = clip_file(scope["render_key"]) if scope["render_key"] else None
        return Timeline(
            row["query"],
            row["video_id"],
            float(scores.values["mIoU"][index]),
            arrays.clock.duration_s,
            row["spans"],
            results.answers(workspace, [row])["svmr"][0][0][1:3],
            list(zip(arrays.clock.to_seconds(np.arange(len(curve)) + 0.5).tolist(), curve, strict=True)),
            [Line(*(column[line] for column in lines)) for line in scope["kept"]],
            [event["text"] for event in cell("decompose", row["decompose_key"], "events")],
            _frames(workspace.read(file)) if file and workspace.exists(file) else [],
        )

    return {"Best": [timeline(i) for i in order[:shown]], "Worst": [timeline(i) for i in order[::-1][:shown]]}


def _frames(mp4: bytes) -> list[str]:
    frames = []
    for sample in sample_video(io.BytesIO(mp4), 8 / FRAME_RATE, Framing(112, 112)):
        Image.fromarray(sample.picture).save(jpeg := io.BytesIO(), "JPEG")
        frames.append(base64.b64encode(jpeg.getvalue()).decode())
    return frames
