"""The indexed videos, memory-mapped, and the one cheap pass over them that chooses where the model looks."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..base.clock import Clock
from ..media.subtitles import Line
from ..storage.tables import open_table
from ..storage.vectors import Vectors
from ..storage.workspace import Workspace
from ..tasks.training.examples import VideoArrays
from ..tasks.training.keys import VideoKeys

CELL = 64
"""Clips. The model looks at a promising cell and half a cell on either side."""


@dataclass(frozen=True)
class Window:
    """A stretch of one video. Its arrays count clips from `first`."""

    video: Path
    first: int
    clock: Clock
    arrays: VideoArrays
    lines: list[Line]


class Stack:
    """The rows of many matrices as if they were one. Neighbours in the file are multiplied in one call."""

    def __init__(self, vectors: Vectors, keys: list[str | None]) -> None:
        self.vectors, runs = vectors, []
        places = [vectors.places[key] if key else [0, 0, 0] for key in keys]
        self.counts = np.array([rows for _, rows, _ in places])
        self.starts = np.zeros(len(keys), int)
        total = 0
        for index in sorted(np.flatnonzero(self.counts), key=lambda index: places[index][0]):
            offset, rows, width = places[index]
            if runs and runs[-1][1] == offset:
                runs[-1][1] += rows * width
            else:
                runs.append([offset, offset + rows * width, width])
            self.starts[index], total = total, total + rows
        with warnings.catch_warnings(action="ignore"):  # PyTorch warns of any read-only array.
            self._runs = [torch.from_numpy(vectors.flat[start:end]).view(-1, width) for start, end, width in runs]

    def times(self, vector: np.ndarray) -> torch.Tensor:
        half = torch.from_numpy(vector.astype(np.float16))
        return torch.cat([run @ half for run in self._runs]).float()


class Shelf:
    def __init__(self, workspace: Workspace, videos: dict[Path, VideoKeys]) -> None:
        self.paths, self.keys = list(videos), list(videos.values())
        features, texts = open_table(workspace, "embed-videos"), open_table(workspace, "embed-text")
        keys = [video.features for video in self.keys]
        self.clips = Stack(Vectors(features, "vectors", keys), list(keys))
        durations, seconds = features.read(keys, "duration_s"), features.read(keys, "clip_seconds")
        self.clocks = [
            Clock(int(n), seconds[key], durations[key]) for key, n in zip(keys, self.clips.counts, strict=True)
        ]
        spoken = [video.text for video in self.keys]
        self.sentences = Stack(Vectors(texts, "sentence_vectors", filter(None, spoken)), spoken)
        self._line_vectors = Vectors(texts, "vectors", filter(None, spoken))
        # Subtitles stay in Arrow until a window needs them: there may be a million lines.
        parts = open_table(workspace, "read-subtitles").scan(filter(None, (video.subtitles for video in self.keys)))
        self._subtitles = {key: (part, row) for part in parts for row, key in enumerate(part["key"].to_pylist())}

        order = np.argsort(self.clips.starts)
        cells = -(-self.clips.counts[order] // CELL)
        self._cell_video = np.repeat(order, cells)
        self._cell_first = CELL * (np.arange(cells.sum()) - np.repeat(cells.cumsum() - cells, cells))

    @property
    def has_subtitles(self) -> bool:
        return bool(self._subtitles)

    def windows(self, looks: np.ndarray, says: np.ndarray | None, count: int) -> list[Window]:
        """The `count` stretches that look most like one vector, and those around the lines most like another."""
        scores = torch.avg_pool1d(self.clips.times(looks)[None], 3, 1, 1, count_include_pad=False)[0].numpy()
        best = np.maximum.reduceat(scores, self.clips.starts[self._cell_video] + self._cell_first)
        chosen = [(int(self._cell_video[cell]), int(self._cell_first[cell])) for cell in _top(best, count)]
        if says is not None:
            spoken = np.flatnonzero(self.sentences.counts)
            spoken = spoken[np.argsort(self.sentences.starts[spoken])]
            for line in _top(self.sentences.times(says).numpy(), count // 2):
                video = int(spoken[np.searchsorted(self.sentences.starts[spoken], line, "right") - 1])
                start_s = self._times(video)[line - self.sentences.starts[video], 0]
                clip = min(int(self.clocks[video].to_clips(start_s)), self.clocks[video].clips - 1)
                chosen.append((video, clip // CELL * CELL))
        return [self._window(*stretch) for stretch in dict.fromkeys(self._stretch(*cell) for cell in chosen)]

    def _stretch(self, video: int, cell_first: int) -> tuple[int, int, int]:
        clips = self.clocks[video].clips
        if clips <= 4 * CELL:
            return video, 0, clips
        first = min(max(0, cell_first - CELL // 2), clips - 2 * CELL)
        return video, first, first + 2 * CELL

    def _times(self, video: int) -> np.ndarray:
        part, row = self._subtitles[self.keys[video].subtitles]
        return np.stack([part[column][row].values.to_numpy() for column in ("starts_s", "ends_s")], 1)

    def _window(self, video: int, first: int, last: int) -> Window:
        keys, clock, path = self.keys[video], self.clocks[video], self.paths[video]
        clips = self.clips.vectors[keys.features][first:last]
        if not keys.text:
            return Window(path, first, clock, VideoArrays(clips, clock), [])
        times, (part, row) = self._times(video), self._subtitles[keys.subtitles]
        places = clock.to_clips(times) - first
        inside = np.flatnonzero((places[:, 1] > 0) & (places[:, 0] < last - first))
        texts = part["texts"][row].values.take(inside).to_pylist()
        lines = [Line(text, *own) for text, own in zip(texts, times[inside].tolist(), strict=True)]
        vectors, sentences = (source[keys.text][inside] for source in (self._line_vectors, self.sentences.vectors))
        return Window(
            path,
            first,
            clock,
            VideoArrays(clips, clock, vectors, sentences, places[inside].clip(0, last - first)),
            lines,
        )


def _top(scores: np.ndarray, count: int) -> list[int]:
    return torch.from_numpy(scores).topk(min(count, len(scores))).indices.tolist()
