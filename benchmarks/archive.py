"""An archive's size: a warm query over many hours. The vectors are synthetic.

`MAMBA_VMR_BENCHMARK_HOURS` sets the size. An hour takes about 6 MB of disk.
"""

import json
import multiprocessing
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import psutil
from mamba_vmr.model.retrieval.nearest import dot
from mamba_vmr.model.retrieval.query import NEUTRAL_SHARE
from mamba_vmr.model.retrieval.windows import FIRST_COUNT
from mamba_vmr.search import Library
from mamba_vmr.tasks.engine.encoders import picture_encoder
from mamba_vmr.tasks.video.embed_videos import VideoVectors

from .labelled import FOLDER
from .measure import real_data, report, seconds
from .stocking import stocked

HOURS = int(os.environ.get("MAMBA_VMR_BENCHMARK_HOURS", 10_000))


class Footage:
    """Makes up footage whose scenes, shots and frames differ as those of real footage do, in every direction."""

    def __init__(self, work: Path) -> None:
        library = Library(work / "workspace")
        library.add(*(real_data() / name for name in ("films", "activitynet", "uncut")))
        index, self.random = library.snapshot().index, np.random.default_rng(0)
        pictures = [index[video].picture for video in range(len(index))]
        levels: list[list[np.ndarray]] = [[], [], []]
        for picture in pictures:
            shots = np.split(picture.vectors.astype(np.float32), np.searchsorted(picture.edges_s, picture.cuts_s))
            means = np.array([shot.mean(0) for shot in shots])
            levels[0].append(means.mean(0)[None])
            levels[1].append(means - means.mean(0))
            levels[2] += [shot - shot.mean(0) for shot in shots]
        scenes, shots, frames = map(np.concatenate, levels)
        self.centre, self.per_second = scenes.mean(0), len(frames) / index.durations_s.sum()
        self.per_shot, self.per_scene = round(len(frames) / len(shots)), round(len(shots) / len(scenes))
        # Fifty videos span too few directions, which would flatter the index. So scenes take the shape of all frames.
        every = np.concatenate([picture.vectors for picture in pictures]).astype(np.float32)
        self._shapes = [_shape(every - every.mean(0), scenes - self.centre), _shape(shots, shots)]
        self._frames = self._draw(_shape(frames, frames), 2**16)

    def video(self, duration_s: float) -> VideoVectors:
        count = max(1, round(duration_s * self.per_second))
        shots = -(-count // self.per_shot)
        scenes = np.repeat(self._draw(self._shapes[0], -(-shots // self.per_scene)), self.per_scene, 0)[:shots]
        vectors = np.repeat(self.centre + scenes + self._draw(self._shapes[1], shots), self.per_shot, 0)[:count]
        vectors += self._frames[self.random.integers(len(self._frames), size=count)]
        vectors /= np.sqrt(np.einsum("nd,nd->n", vectors, vectors))[:, None]
        starts_s = (np.arange(count) * duration_s / count).tolist()
        return VideoVectors(vectors, count, 1.0, duration_s, starts_s, starts_s[self.per_shot :: self.per_shot])

    def _draw(self, shape: np.ndarray, count: int) -> np.ndarray:
        return self.random.standard_normal((count, len(shape)), np.float32) @ shape


def _shape(directions: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Normal draws times this have the covariance of `directions`, at the spread of `size`."""
    values, vectors = np.linalg.eigh(directions.T @ directions)
    scale = values.clip(0) / values.sum() * (size**2).sum(1).mean()
    return (vectors * np.sqrt(scale)).T.astype(np.float32)


def many_hours(folder: Path, footage: Footage) -> None:
    library = stocked(folder, HOURS, 3600, footage.video)
    report(f"packing and sketching {HOURS} hours", seconds=seconds(lambda: library.search("a dog"), 1, False))
    with multiprocessing.get_context("spawn").Pool(1) as fresh:  # Its memory is that of searching alone.
        fresh.apply(warm_queries, [library.workspace.location])


def warm_queries(workspace: str) -> None:
    """Each query is new to the process. An exact pass over vectors that fit in memory is also scaled to all."""
    library, lines = Library(workspace), (FOLDER / "searches.jsonl").read_text().splitlines()
    queries = [json.loads(line)["query"] for line in lines[::6]]
    library.search("a dog")
    query = np.median([seconds(lambda query=query: library.search(query), 1, False) for query in queries])
    memory, track = psutil.Process().memory_info(), library.snapshot().index.picture.vectors
    encoder = picture_encoder(library.settings, library.workspace)
    probes = encoder.embed_texts(queries) - NEUTRAL_SHARE * encoder.neutral
    first_pass = np.median([seconds(lambda probe=probe: track.nearest(probe, FIRST_COUNT), 1) for probe in probes])
    found = [track.nearest(probe, FIRST_COUNT)[:10] for probe in probes]
    matrix = np.reshape(track.flat, (-1, encoder.width))
    in_memory = seconds(lambda: dot(matrix[: 2**21], probes[0])) * max(1, len(matrix) / 2**21)
    one_pass = seconds(lambda: dot(matrix, probes[0]), 1, False)
    blocks = np.array_split(matrix, 1 + len(matrix) // 2**14)
    exact = np.concatenate([[dot(block, probe) for probe in probes] for block in blocks], 1)
    kept = [
        len({*peaks} & {*track._exact_scan_of_all.best_rows(scores, 10)})
        for peaks, scores in zip(found, exact, strict=True)
    ]
    figures = {"query": query, "first_pass": first_pass, "exact_pass": one_pass, "exact_pass_in_memory": in_memory}
    sizes = {"vectors": len(matrix), "own_GB": (memory.rss - memory.shared) / 1e9}
    report(f"{len(queries)} warm queries", **figures, **sizes, top_ten_kept=10 * np.mean(kept))


def large_file(work: Path) -> None:
    """By the bytes that the process reads, whether from the disk or from the system's cache."""
    source = ["-stream_loop", "-1", "-i", str(real_data() / "films/tears_of_steel.webm"), "-t", "20", "-an"]
    options = ["-vf", "scale=1280:720,noise=alls=30:allf=t", "-preset", "ultrafast", "-crf", "14"]
    with tempfile.TemporaryDirectory(dir=work) as folder:
        subprocess.run(["ffmpeg", "-v", "error", *source, *options, file := Path(folder, "large.mp4")], check=True)
        library = Library(Path(folder, ".workspace"), workers=0)
        library.add(real_data() / "talks/w3c_keyboard.mp4")  # This loads the models.
        before = psutil.Process().io_counters().read_chars
        library.add(file)
        read, size = psutil.Process().io_counters().read_chars - before, file.stat().st_size
    report("a first index of a large file", MB=size / 1e6, times_read=read / size)


def main(work: Path) -> None:
    large_file(work)
    if HOURS:
        with tempfile.TemporaryDirectory(dir=work) as folder:
            many_hours(Path(folder), Footage(work))
