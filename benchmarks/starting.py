"""The first search after `index`, on a machine that has never run the models, against a repeated search."""

import os
import tempfile
from pathlib import Path

from .measure import COMMAND, process, real_data, report, seconds

QUERY = "a woman explains how to use a keyboard"


def first_search_ever(folder: Path) -> None:
    """The models are downloaded already. The video has subtitles, so both text encoders are needed."""
    os.environ["HF_ASSETS_CACHE"] = str(folder / "exports")
    place = ["--workspace", folder / "workspace"]
    index_s, _ = process(COMMAND, "index", real_data() / "talks/w3c_keyboard.mp4", *place)
    first_s, _ = process(COMMAND, "search", QUERY, *place)
    repeated_s = seconds(lambda: process(COMMAND, "search", QUERY, *place), warm=False)
    del os.environ["HF_ASSETS_CACHE"]
    report("the first search ever", index=index_s, first=first_s, repeated=repeated_s, ratio=first_s / repeated_s)


def main(work: Path) -> None:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        first_search_ever(Path(folder))
