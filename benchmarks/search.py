"""Search: a warm query over 1,000 hours, the memory of indexing, and a repeated command."""

import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from mamba_vmr.search import Library
from mamba_vmr.tasks.retrieval.asking import ask
from mamba_vmr.tasks.video.embed_videos import EmbedVideos

from .inputs import film
from .labelled import published
from .measure import COMMAND, process, report, seconds

QUERY = "a man opens the door, then sits down"
INDEX = "import sys; from mamba_vmr.search import Library; Library(sys.argv[1]).add(sys.argv[2])"
LOAD_MODELS = """
from mamba_vmr.tasks.engine.models import pinned
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.tasks.language.verbs import parse
import sys
PictureEncoder(pinned(None, sys.argv[1])).embed_texts(["a"])
parse("he hands it over")
"""


def main(work: Path) -> None:
    videos = sorted({search.truth[0].video for search in published("reels/val")})
    library = Library(work / "workspace")
    library.add(*videos)

    command = seconds(lambda: process(COMMAND, "search", QUERY, *videos, "--workspace", work / "workspace"))
    loading = seconds(lambda: process(sys.executable, "-c", LOAD_MODELS, library.settings.encoder.model))
    report("a repeated command, in seconds", command=command, models=loading, beyond=command - loading)

    for hours in (100, 1000):
        warm_query(work, hours)
    indexing(work)


def indexing(work: Path) -> None:
    for length_s in (120, 7200):
        with tempfile.TemporaryDirectory() as empty:
            took, peak = process(sys.executable, "-c", INDEX, empty, film(work, 240, length_s))
        report(f"indexing {length_s} s of 240p", seconds=took, peak_GB=peak)


def warm_query(work: Path, hours: int) -> None:
    """Each video is an hour of random features, stored as CLIP's would be."""
    random = np.random.default_rng(0)
    base = random.standard_normal((7200, 512), np.float32) / 512**0.5

    def stand_in(_: EmbedVideos, rows: list) -> Iterable[dict]:
        for start in random.integers(3600, size=len(rows)):
            yield {"vectors": base[start : start + 3600], "clips": 3600, "clip_seconds": 1.0, "duration_s": 3600.0}

    with tempfile.TemporaryDirectory(dir=work) as name:
        for number in range(hours):
            Path(name, f"{number}.mp4").write_text(str(number))
        library = Library(Path(name, ".workspace"), overrides={"run.shard_rows": 20})
        with (
            mock.patch.object(EmbedVideos, "compute", stand_in),
            mock.patch("mamba_vmr.tasks.tracks.spoken.ReadTrack.read", return_value={"lines": 0}),
        ):
            library.add(name)
        opening = seconds(lambda: library.add(name), 1, False)
        ours = seconds(lambda: library.search(QUERY), 7)
        text = seconds(lambda: ask(QUERY, None, False, library.settings, library.workspace), 7)
        matrix = torch.from_numpy(
            np.fromfile(library.workspace.cache / "vectors/embed-videos.vectors.f16", np.float16)
        ).view(-1, 512)
        one_pass = seconds(lambda: matrix @ matrix[0], 7)
    figures = {"query": ours, "text_encoding": text, "one_pass": one_pass, "passes": (ours - text) / one_pass}
    report(f"a warm query over {hours} hours, in seconds", **figures, opening=opening)
