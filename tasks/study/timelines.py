"""What the report shows of the best and the worst queries."""

import base64
import io
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from ...model.encoders.framing import Framing
from ..evaluation import results
from ..priors.render import FRAME_RATE, clip_file
from .study import Study
from .variants import FULL

SHOWN = 4


@dataclass(frozen=True)
class Timeline:
    query: str
    video: str
    iou: float
    duration_s: float
    truth: list[list[float]]
    predicted: tuple[float, float]
    relevance: list[list[float]]
    """Seconds, and a value from 0 to 1. Format 1 did not store it."""
    subtitles: list[tuple[float, float]]
    """When the lines that were kept for the prior are spoken."""
    lines: list[str]
    events: list[str]
    frames: list[str]
    """The prior's frames, as base64 JPEG."""


def timelines(study: Study) -> dict[str, list[Timeline]]:
    run, workspace = study.main, study.workspace
    scores, rows = study.scores(study.runs[FULL])[run.seed], {row["query_id"]: row for row in study.rows}
    order = [index for index in np.argsort(-scores.values["mIoU"], kind="stable").tolist() if scores.answered[index]]
    shown = min(SHOWN, (len(order) + 1) // 2)
    videos = {video["video_id"]: video for video in run.part("videos")}
    scopes = {scope["query_id"]: scope for scope in reversed(run.part("scopes")) if scope["split"] == study.split}

    def cell(table: str, key: str | None, column: str) -> Any:
        return run.read(table, [key], column).get(key or "") or []

    def timeline(index: int) -> Timeline:
        row = rows[scores.queries[index].id]
        video, scope = videos[row["video_id"]], scopes[row["query_id"]]
        texts, starts_s, ends_s = (
            cell("read-subtitles", video["subtitles_key"], name) for name in ("texts", "starts_s", "ends_s")
        )
        file = clip_file(scope["render_key"]) if scope["render_key"] else None
        return Timeline(
            row["query"],
            row["video_id"],
            float(scores.values["mIoU"][index]),
            cell("embed-videos", video["features_key"], "duration_s"),
            row["spans"],
            results.answers(workspace, [row])["svmr"][0][0][1:3],
            cell("evaluate", row["svmr_key"], "relevance"),
            [(starts_s[line], ends_s[line]) for line in scope["kept"]],
            [texts[line] for line in scope["kept"]],
            [event["text"] for event in cell("decompose", row["decompose_key"], "events")],
            _frames(workspace.read(file)) if file and workspace.exists(file) else [],
        )

    return {"Best": [timeline(i) for i in order[:shown]], "Worst": [timeline(i) for i in order[::-1][:shown]]}


def _frames(mp4: bytes) -> list[str]:
    from ...media.frames import sample_video

    frames = []
    for sample in sample_video(io.BytesIO(mp4), 8 / FRAME_RATE, Framing(112, 112)):
        Image.fromarray(sample.picture).save(jpeg := io.BytesIO(), "JPEG")
        frames.append(base64.b64encode(jpeg.getvalue()).decode())
    return frames
