"""`embed-videos` with the paper's CLIP, against open_clip in a plain loop, with the quicker of PyAV and decord.

`MAMBA_VMR_BENCHMARK_SECONDS` is the length of the videos.
"""

import functools
import os
import time
from pathlib import Path

import numpy as np
from mamba_vmr.tasks.engine.encoders import picture_encoder
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.video.embed import embed_video

from .features import Stock
from .inputs import dataset, film
from .measure import report

LENGTH_S = int(os.environ.get("MAMBA_VMR_BENCHMARK_SECONDS", 300))


def embed(settings: Settings, video: Path) -> np.ndarray:
    pieces = embed_video(video, picture_encoder(settings), settings)
    return np.concatenate([piece["vectors"] for _, piece in pieces])


def main(work: Path) -> None:
    stock = Stock()
    runs = {
        "ours": functools.partial(embed, dataset("reels", run__device="cpu")),
        "plain_engine": functools.partial(embed, dataset("reels", run__device="cpu", run__engine="plain")),
        "pyav": stock.with_pyav,
        "decord": stock.with_decord,
    }
    for run in runs.values():
        run(film(work, 240, 2))
    for height in (240, 720):
        video = film(work, height, LENGTH_S)
        vectors, took = {}, {}
        for name, run in runs.items():
            started = time.perf_counter()
            vectors[name] = run(video)[:LENGTH_S]
            took[name] = time.perf_counter() - started
        cosines = (vectors["ours"] * vectors["pyav"]).sum(1)
        ratio = min(took["pyav"], took["decord"]) / took["ours"]
        agreement = {"mean_cosine": f"{cosines.mean():.4f}", "least_cosine": f"{cosines.min():.4f}"}
        report(f"{LENGTH_S} s of {height}p, in seconds", **took, ratio=ratio, **agreement)
