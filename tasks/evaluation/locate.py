"""Runs the model over many pairs of a video and a query, or over a corpus."""

from collections.abc import Sequence

import numpy as np
import torch

from ...model.network.moments import MomentModel
from ..training.examples import QueryArrays, VideoArrays, by_length, query_batch, video_batch

RANKS = 100
MOMENTS_PER_CANDIDATE = 20


@torch.inference_mode()
def locate(
    model: MomentModel,
    pairs: Sequence[tuple[VideoArrays, QueryArrays]],
    count: int = RANKS,
    across_videos: bool = False,
) -> list[np.ndarray]:
    """Each pair's moments as rows of start_s, end_s and score, best first.

    The score is the log of the moment's expected overlap. `across_videos` adds the matcher's logit to it, which makes
    it comparable between videos.
    """
    found: list[np.ndarray] = [np.zeros((0, 3))] * len(pairs)
    for group in by_length(np.array([len(video.clips) for video, _ in pairs]), 32):
        queries = query_batch([pairs[index][1] for index in group]).to(model.clip_scale.device)
        videos = video_batch([pairs[index][0] for index in group], queries).to(model.clip_scale.device)
        moments, _ = model.locate(videos, queries, count)
        scores = moments.score.log() + (model.matcher(videos, queries).diagonal()[:, None] if across_videos else 0)
        for index, rows in zip(
            group, torch.stack([moments.start, moments.end, scores], 2).double().cpu().numpy(), strict=True
        ):
            rows = rows[np.isfinite(rows[:, 2])]
            rows[:, :2] = pairs[index][0].clock.to_report(rows[:, :2])
            found[index] = rows
    return found


@torch.inference_mode()
def match(model: MomentModel, videos: Sequence[VideoArrays], queries: Sequence[QueryArrays]) -> np.ndarray:
    """The cheap pass: (queries, videos) logits."""
    device, logits = model.clip_scale.device, np.zeros((len(queries), len(videos)), np.float32)
    asked = {start: query_batch(queries[start : start + 128]).to(device) for start in range(0, len(queries), 128)}
    for group in by_length(np.array([len(video.clips) for video in videos]), 128):
        batch = video_batch([videos[index] for index in group], asked[0]).to(device)
        for start, some in asked.items():
            logits[start : start + 128, group] = model.matcher(batch, some).cpu().numpy()
    return logits


def search_corpus(
    model: MomentModel, videos: Sequence[VideoArrays], queries: Sequence[QueryArrays], shortlist: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """For each query, its best moments and its best videos, as rows of video number, start_s, end_s and score."""
    logits = match(model, videos, queries)
    best = np.argsort(-logits, axis=1, kind="stable")[:, : max(RANKS, shortlist)]
    pairs = [
        (videos[number], query) for query, numbers in zip(queries, best, strict=True) for number in numbers[:shortlist]
    ]
    located = iter(locate(model, pairs, max(MOMENTS_PER_CANDIDATE, RANKS // min(shortlist, len(videos)))))
    results = []
    for row, numbers in zip(logits, best, strict=True):
        moments = np.vstack([np.insert(np.add(next(located), [0, 0, row[n]]), 0, n, 1) for n in numbers[:shortlist]])
        ranked_videos = np.stack([numbers, 0 * numbers, 0 * numbers, row[numbers]], 1)[:RANKS]
        results.append((moments[np.argsort(-moments[:, 3], kind="stable")[:RANKS]], ranked_videos))
    return results
