"""Runs a trained network on videos and queries, in batches. A search without one does not import this, or torch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from ..network.batch import Queries, Videos
from ..network.moments import MomentModel
from .arrays import QueryArrays, VideoArrays

CLIPS_PER_BATCH = 32768
"""The most clips in a batch, padding included."""


class Located(NamedTuple):
    moments: np.ndarray
    """Rows of start_s, end_s and the log of the expected overlap, best first."""
    relevance: np.ndarray
    """Of each clip, from 0 to 1."""


@torch.inference_mode()
def locate(model: MomentModel, pairs: Sequence[tuple[VideoArrays, QueryArrays]], count: int = 100) -> list[Located]:
    """The `count` best moments for each pair's query in its video."""
    videos = [video for video, _ in pairs]
    located: dict[int, Located] = {}
    for group in by_length(_lengths(videos), 32):
        queries = _queries_for(model, [pairs[index][1] for index in group])
        moments, relevance = model.locate(_videos_for(queries, [videos[index] for index in group]), queries, count)
        ranked = torch.stack([moments.start, moments.end, moments.score.log()], 2).double().cpu().numpy()
        for index, rows, curve in zip(group, ranked, relevance.cpu().numpy(), strict=True):
            clock = videos[index].clock
            rows = rows[np.isfinite(rows[:, 2])]  # A short video has fewer than `count` moments.
            rows[:, :2] = clock.to_report(rows[:, :2])
            located[index] = Located(rows, curve[: clock.clips])
    return [located[index] for index in range(len(pairs))]


@torch.inference_mode()
def match(model: MomentModel, videos: Sequence[VideoArrays], query: QueryArrays) -> np.ndarray:
    """The matcher's logit for each video."""
    queries = _queries_for(model, [query])
    logits = np.zeros(len(videos))
    for group in by_length(_lengths(videos), 128):
        batch = _videos_for(queries, [videos[index] for index in group])
        logits[group] = model.matcher(batch, queries)[0].cpu().numpy()
    return logits


@torch.inference_mode()
def probe_of(model: MomentModel, query: QueryArrays) -> np.ndarray:
    """A vector to look up in an index: the clips nearest to it are about those that the matcher scores highest."""
    return model.matcher.probe(_queries_for(model, [query]))[0].cpu().numpy()


@torch.inference_mode()
def gate_over_time(model: MomentModel, video: VideoArrays, query: QueryArrays) -> list[tuple[float, float]] | None:
    """Each clip's middle in seconds, and how far the gate is open there, from 0 to 1. None without a gate."""
    queries = _queries_for(model, [query])
    gate = model.gate(_videos_for(queries, [video]), queries)
    if gate is None:
        return None
    times_s = video.clock.to_report(np.arange(len(video.clips)) + 0.5)
    return list(zip(times_s.tolist(), gate[0].tolist(), strict=True))


def video_batch(
    videos: Sequence[VideoArrays], like: Queries, picks: Sequence[np.ndarray | slice] | None = None
) -> Videos:
    """`picks` chooses each video's clips. `like` gives the widths of text vectors."""
    picks = picks or [slice(None)] * len(videos)
    clips = [video.clips[pick] for video, pick in zip(videos, picks, strict=True)]
    clip_lines = [video.clip_lines[pick] for video, pick in zip(videos, picks, strict=True)]
    return Videos(
        clips=_padded(clips),
        lengths=torch.tensor([len(rows) for rows in clips]),
        lines=_padded([video.lines for video in videos], like.query.shape[1]),
        line_sentences=_padded([video.line_sentences for video in videos], like.sentences.shape[2]),
        clip_lines=_padded(clip_lines).long(),
    )


def query_batch(queries: Sequence[QueryArrays], events_as_steps: bool = True) -> Queries:
    """`events_as_steps` is the setting of that name in `NetworkConfig`."""
    priors = [_steps(query, events_as_steps) for query in queries]
    return Queries(
        query=torch.from_numpy(np.stack([query.query for query in queries])),
        neutral=torch.from_numpy(np.stack([query.neutral for query in queries])),
        events=_padded([query.events for query in queries]),
        event_counts=torch.tensor([len(query.events) for query in queries]),
        prior=_padded(priors),
        step_counts=torch.tensor([len(prior) for prior in priors]),
        sentences=_padded([query.sentences for query in queries], fewest_rows=1),
    )


def by_length(lengths: np.ndarray, size: int, order: np.ndarray | None = None) -> list[np.ndarray]:
    """Cuts `order`, by default the shortest first, into batches of `size` indices, or fewer for long videos."""
    if order is None:
        order = np.argsort(lengths, kind="stable")
    batches = []
    start = 0
    while start < len(order):
        longest_so_far = np.maximum.accumulate(lengths[order[start : start + size]])
        padded_clips = longest_so_far * np.arange(1, len(longest_so_far) + 1)
        count = max(1, np.count_nonzero(padded_clips <= CLIPS_PER_BATCH))
        batches.append(order[start : start + count])
        start += count
    return batches


def _steps(query: QueryArrays, events_as_steps: bool) -> np.ndarray:
    if query.prior is not None:
        return query.prior
    return query.events if events_as_steps else query.query[None]


def _queries_for(model: MomentModel, queries: Sequence[QueryArrays]) -> Queries:
    return query_batch(queries, model.config.events_as_steps).to(model.clip_scale.device)


def _videos_for(queries: Queries, videos: Sequence[VideoArrays]) -> Videos:
    return video_batch(videos, queries).to(queries.query.device)


def _lengths(videos: Sequence[VideoArrays]) -> np.ndarray:
    return np.array([len(video.clips) for video in videos])


def _padded(arrays: Sequence[np.ndarray], width: int = 0, fewest_rows: int = 0) -> torch.Tensor:
    """Stacks matrices of any shapes, with zeros below and to the right of the smaller ones."""
    rows = max(fewest_rows, *(len(array) for array in arrays))
    columns = max(width, *(array.shape[1] for array in arrays))
    padded = np.zeros((len(arrays), rows, columns), np.result_type(*{array.dtype for array in arrays}))
    for place, array in zip(padded, arrays, strict=True):
        place[: len(array), : array.shape[1]] = array
    return torch.from_numpy(padded)
