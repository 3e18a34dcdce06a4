"""Search: the memory of indexing, and a repeated command."""

import sys
import tempfile
from pathlib import Path

from mamba_vmr.search import Library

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

    indexing(work)


def indexing(work: Path) -> None:
    for length_s in (120, 7200):
        with tempfile.TemporaryDirectory() as empty:
            took, peak = process(sys.executable, "-c", INDEX, empty, film(work, 240, length_s))
        report(f"indexing {length_s} s of 240p", seconds=took, peak_GB=peak)
