"""How often a word is found by its sound in real text that nobody misheard, so that every such match is false."""

import json
import random
from pathlib import Path

import pyarrow as pa
import wordfreq
from mamba_vmr.media.subtitles import read_subtitles
from mamba_vmr.model.retrieval.sounds import may_be_misheard
from mamba_vmr.model.retrieval.words import WordIndex

from .measure import real_data, report

SAMPLE = 2000


def main(_work: Path) -> None:
    tutorials = json.loads((real_data() / "tutorialvqa/videos.json").read_text())
    english = wordfreq.top_n_list("en", 80_000, "large")
    sample = random.Random(0).sample
    lines = [line for video in tutorials for line in video["transcript"]]
    false_matches("the 10,000 commonest English words, in TutorialVQA", english[:10_000], lines)
    false_matches("rare English words and names, in TutorialVQA", sample(english[20_000:], SAMPLE), lines)
    for language in ("de", "en", "es", "nl"):
        lines = [line.text for line in read_subtitles(real_data() / f"subtitles/tears_of_steel/TOS-{language}.srt")]
        words = sample(wordfreq.top_n_list(language, 40_000), SAMPLE)
        false_matches(f"words in `{language}`, in Tears of Steel", words, lines)


def false_matches(title: str, words: list[str], lines: list[str]) -> None:
    """A word counts if a line is found for it by sound that is not found by its spelling."""
    index = WordIndex(pa.array(lines))
    names = [word for word in words if may_be_misheard(word)]
    matched = [name for name in names if set(index.match(name, by_sound=True).lines) - set(index.match(name).lines)]
    report(title, lines=len(lines), words=len(words), sought_by_sound=len(names), matched=matched)
