"""A search command over a million lines of speech, against one over a thousand. The lines and vectors are synthetic.

Words are drawn by their frequency in English, so the vocabulary is as large as that of real speech.
"""

import tempfile
from pathlib import Path

import numpy as np
import wordfreq
from mamba_vmr.search import Library

from .measure import COMMAND, report, seconds_in_turns
from .stocking import RANDOM, random_picture, stocked

LINES_PER_VIDEO = 1000
WORDS_PER_LINE = 10
QUERIES = {"plain": "she explains how to open the door", "name": "he recommends Kruskal's algorithm"}


def library_of(folder: Path, videos: int) -> Library:
    frequencies = wordfreq.get_frequency_dict("en", "large")
    words, cumulative = np.array(list(frequencies), object), np.cumsum(list(frequencies.values()))

    def speech() -> list[str]:
        draws = RANDOM.uniform(0, cumulative[-1], (LINES_PER_VIDEO, WORDS_PER_LINE))
        return [f"{' '.join(line).capitalize()}." for line in words[cumulative.searchsorted(draws)]]

    library = stocked(folder, videos, 3600, lambda duration_s: random_picture(duration_s, 60), speech)
    library.index()
    return library


def main(work: Path) -> None:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        places = [library_of(Path(folder, str(videos)), videos).workspace.location for videos in (1, 1000)]
        for name, query in QUERIES.items():
            commands = [[COMMAND, "search", query, "--workspace", place] for place in places]
            thousand, million = seconds_in_turns(commands, repeats=5)
            report(f"a search command, {name} query", thousand=thousand, million=million, ratio=million / thousand)
