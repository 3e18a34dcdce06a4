"""Runs a trained network on videos and queries, in batches. A search without one does not import this, or torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..network.batch import Queries, Videos
from ..network.moments import MomentModel
from .arrays import QueryArrays, VideoArrays

CLIPS_PER_BATCH = 32768


class Located(NamedTuple):
    moments: np.ndarray
    """Rows of start_s, end_s and the log of the expected overlap, best first."""
    relevance: np.ndarray
    """Of each clip, from 0 to 1."""


@torch.inference_mode()
def locate(model: MomentModel, pairs: Sequence[tuple[VideoArrays, QueryArrays]], count: int = 100) -> list[Located]:
    """What the model finds in each pair."""
    found: dict[int, Located] = {}
    for group in by_length(np.array([len(video.clips) for video, _ in pairs]), 32):
        queries = query_batch([pairs[index][1] for index in group]).to(model.clip_scale.device)
        videos = video_batch([pairs[index][0] for index in group], queries).to(model.clip_scale.device)
        moments, relevance = model.locate(videos, queries, count)
        ranked = torch.stack([moments.start, moments.end, moments.score.log()], 2).double().cpu().numpy()
        for index, rows, curve in zip(group, ranked, relevance.cpu().numpy(), strict=True):
            rows, clock = rows[np.isfinite(rows[:, 2])], pairs[index][0].clock
            rows[:, :2] = clock.to_report(rows[:, :2])
            found[index] = Located(rows, curve[: clock.clips])
    return [found[index] for index in range(len(pairs))]


@torch.inference_mode()
def match(model: MomentModel, videos: Sequence[VideoArrays], query: QueryArrays) -> np.ndarray:
    """The matcher's logit for each video."""
    queries, logits = query_batch([query]).to(model.clip_scale.device), np.zeros(len(videos))
    for group in by_length(np.array([len(video.clips) for video in videos]), 128):
        batch = video_batch([videos[index] for index in group], queries).to(model.clip_scale.device)
        logits[group] = model.matcher(batch, queries)[0].cpu().numpy()
    return logits


@torch.inference_mode()
def probe_of(model: MomentModel, query: QueryArrays) -> np.ndarray:
    """One vector that the clips which the matcher seeks resemble."""
    return model.matcher.probe(query_batch([query]).to(model.clip_scale.device))[0].cpu().numpy()


def video_batch(
    videos: Sequence[VideoArrays], like: Queries, picks: Sequence[np.ndarray | slice] | None = None
) -> Videos:
    """`picks` chooses each video's clips. `like` gives the widths of text vectors."""
    picked = list(zip(videos, picks or [slice(None)] * len(videos), strict=True))
    clips = [video.clips[pick] for video, pick in picked]
    return Videos(
        _padded(clips),
        torch.tensor([len(rows) for rows in clips]),
        _padded([video.lines for video in videos], like.query.shape[1]),
        _padded([video.line_sentences for video in videos], like.sentences.shape[2]),
        _padded([video.clip_lines[pick] for video, pick in picked]).long(),
    )


def query_batch(queries: Sequence[QueryArrays]) -> Queries:
    """Without a prior, the query itself is the only step."""
    priors = [query.texts[:1] if query.prior is None else query.prior for query in queries]
    return Queries(
        torch.from_numpy(np.stack([query.texts[0] for query in queries])),
        torch.from_numpy(np.stack([query.texts[-1] for query in queries])),
        _padded([query.texts[1:-1] for query in queries]),
        torch.tensor([len(query.texts) - 2 for query in queries]),
        _padded(priors),
        torch.tensor([len(prior) for prior in priors]),
        _padded([query.sentences for query in queries], fewest_rows=1),
    )


def by_length(lengths: np.ndarray, size: int, order: np.ndarray | None = None) -> list[np.ndarray]:
    """Indices in batches of similar length, smaller ones for long videos."""
    order = np.argsort(lengths, kind="stable") if order is None else order
    batches, start = [], 0
    while start < len(order):
        padded = np.maximum.accumulate(lengths[order[start : start + size]])
        count = max(1, int((padded * np.arange(1, len(padded) + 1) <= CLIPS_PER_BATCH).sum()))
        batches.append(order[start : start + count])
        start += count
    return batches


def _padded(arrays: Sequence[np.ndarray], width: int = 0, fewest_rows: int = 0) -> torch.Tensor:
    shape = (max(fewest_rows, *(len(array) for array in arrays)), max(width, *(array.shape[1] for array in arrays)))
    padded = np.zeros((len(arrays), *shape), np.result_type(*{array.dtype for array in arrays}))
    for row, array in zip(padded, arrays, strict=True):
        row[: len(array), : array.shape[1]] = array
    return torch.from_numpy(padded)
