"""Fits the calibration of the encoder in `ENCODER`, by default the library's, and overwrites the one that ships.

It keeps the present features. It leaves out the `report` halves of `takes`, the paraphrases and the recurring things,
and the validation splits. For a further encoder, add it to `RECIPES`.
"""

import dataclasses
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from mamba_vmr.model.retrieval.calibration import FALLBACK_ENCODER, Calibration
from mamba_vmr.model.retrieval.examples import Examples
from mamba_vmr.model.retrieval.footage import Footage, Frames, Lines
from mamba_vmr.model.retrieval.index import Index
from mamba_vmr.model.retrieval.matching import SPOKEN
from mamba_vmr.model.retrieval.query import EmbeddedQuery
from mamba_vmr.search import Library
from mamba_vmr.search.settings import ENCODER
from mamba_vmr.tasks.engine.encoders import picture_encoder, sentence_encoder
from mamba_vmr.tasks.retrieval.queries import embed_query

from .fitting import Example, fit_scores, fit_spans, judged_hits
from .inputs import dialogue
from .labelled import FOLDER, HALVES, TAKES_HALVES, Search, Span, published, searches, takes
from .measure import real_data, report


class Recipe(NamedTuple):
    """How an encoder's spans are fitted."""

    miss_iou: float
    likelihood_weight: float
    set_weights: dict[str, float]


RECIPES = {
    ENCODER: Recipe(0.3, 0.25, {"takes": 3, "searches": 3, "uncut": 1.5, "reels": 2}),
    FALLBACK_ENCODER: Recipe(0.3, 0.25, {"uncut": 0.5, "reels": 4, "charades": 8}),
}
TUTORIALS = 20
REELS = 20
ABSENT_WEIGHT = 3
"""Most examples have an answer. Unless the others count more, the fit learns that any first hit is likely right."""
LYRICS = ["Oh, you are my {}, all night long", "I left my {} behind when you said goodbye", "Like a {} in the rain"]
LECTURE = real_data() / "talks/graph_lecture.mp4"
MISTIMED = {"G2AMK", "LEG82"}
"""These videos have edit lists, which their published times ignore."""


def main(work: Path) -> None:
    encoder = os.environ.get("ENCODER", ENCODER)
    calibration = Fit(work, encoder, RECIPES[encoder]).calibration()
    calibration.save(encoder)
    for part, weights in calibration.weights.items():
        report(f"{encoder}, {part}", **weights)


class Fit:
    """The footage and the examples for one encoder."""

    def __init__(self, work: Path, encoder: str, recipe: Recipe) -> None:
        self.encoder = encoder
        self.recipe = recipe
        self.queries: dict[str, EmbeddedQuery] = {}
        self.reels = sorted({search.truth[0].video for search in published("reels/train")})[:REELS]
        self.dialogue = dialogue(work)

        # A library remembers its encoder, so the other benchmarks' workspace is left alone.
        workspace = work / "calibrate" / Path(encoder).name
        self.library = Library(workspace, overrides={"encoder.model": encoder})
        self.library.index(*HALVES["fit"], *HALVES["report"], *TAKES_HALVES["fit"], self.dialogue)
        self.library.add(*self.reels)
        self.footage = _footage(self.library)

        # The lecture without its subtitles, which are fragments. A transcript has whole sentences.
        self.transcribed_lecture = work / "heard/lecture.mp4"
        self.transcribed_lecture.parent.mkdir(exist_ok=True)
        self.transcribed_lecture.unlink(missing_ok=True)
        self.transcribed_lecture.symlink_to(LECTURE)
        transcribed = Library(workspace, overrides={"encoder.model": encoder})
        transcribed.index(self.transcribed_lecture)
        self.footage |= _footage(transcribed)

        chatter = _chatter(self.library)
        self.chatter = list(chatter)
        self.footage |= chatter

    def calibration(self) -> Calibration:
        lines = (FOLDER / "negative_prompts.txt").read_text("utf-8").splitlines()
        prompts = [prompt.strip() for line in lines if not line.startswith("#") for prompt in line.split(";")]
        vectors = picture_encoder(self.library.settings, self.library.workspace).embed_texts(prompts)
        weights = Calibration.of(self.encoder).weights
        choice = {**weights["choice"], "miss": self.recipe.miss_iou}
        return self._with_scores(self._with_spans(Calibration({**weights, "choice": choice}, vectors)))

    def _with_spans(self, calibration: Calibration) -> Calibration:
        # Some of `uncut` is from Charades. What is held out there fits nothing here.
        held_out = {search.truth[0].video.stem for search in _charades("val")}
        uncut = [
            search for search in published("uncut/queries") if search.truth[0].video.stem not in MISTIMED | held_out
        ]
        sets = {
            "takes": _visual(takes("fit")),
            "searches": _visual(searches("fit") + searches("report")),
            "reels": published("reels/train"),
            "uncut": uncut,
            "charades": _charades("train"),
        }
        footage = dict(self.footage)
        if "charades" in self.recipe.set_weights:
            footage |= {search.truth[0].video: _imported(search.truth[0].video) for search in sets["charades"]}
        examples = []
        for name, set_weight in self.recipe.set_weights.items():
            known = [search for search in sets[name] if all(span.video in footage for span in search.truth)]
            examples += [self._example(search.query, search.truth, [], set_weight / len(known)) for search in known]
        return fit_spans(calibration, footage, examples, self.recipe.likelihood_weight)

    def _with_scores(self, calibration: Calibration) -> Calibration:
        videos = list(self.footage)
        index = Index.of(list(self.footage.values()))
        # Nothing is seen in the chatter, so it must not make the library count as larger.
        is_chatter = [video in self.chatter for video in videos]
        index = dataclasses.replace(index, durations_s=np.where(is_chatter, 0, index.durations_s))
        examples = [*self._reel_examples(), *self._takes_examples(), *self._line_examples(), *self._like_examples()]
        for half in HALVES:
            examples += [*self._picture_examples(half), *self._absent_examples(half)]
        judged = [(judged_hits(calibration, index, videos, example), example.weight) for example in examples]
        return fit_scores(calibration, judged)

    def _reel_examples(self) -> Iterator[Example]:
        for search in published("reels/train"):
            if search.truth[0].video in self.reels:
                weight = self.recipe.set_weights["reels"] / 3
                yield self._example(search.query, search.truth, self.reels + self.chatter, weight)

    def _takes_examples(self) -> Iterator[Example]:
        for search in takes("fit"):
            weight = 2 if search.truth else 2 * ABSENT_WEIGHT
            yield self._example(search.query, search.truth, TAKES_HALVES["fit"], weight)

    def _picture_examples(self, half: str) -> Iterator[Example]:
        random = np.random.default_rng(0)
        videos = HALVES[half] + self.chatter
        for search in searches(half):  # Among all videos, and among a few.
            true_videos = [span.video for span in search.truth[:1]]
            few = [video for video in videos if random.random() < 0.15 or video in true_videos]
            weight = 1 if search.truth else ABSENT_WEIGHT
            yield self._example(search.query, search.truth, videos, weight)
            yield self._example(search.query, search.truth, few or videos, weight / 2)

    def _absent_examples(self, half: str) -> Iterator[Example]:
        videos = HALVES[half] + self.chatter
        for search in searches(half, "near_misses"):
            yield self._example(search.query, [], videos, ABSENT_WEIGHT)
        for search in _visual(searches(half)):  # Without the videos that show it.
            true_videos = {span.video for span in search.truth}
            others = [video for video in videos if video not in true_videos]
            yield self._example(search.query, [], others, 0.3 * ABSENT_WEIGHT)

        absent = [search.query for search in searches(half) if not search.truth]
        present = [search.query for search in searches(half) if search.kind in ("object", "action", "speech")]
        for number, query in enumerate(present[::2]):  # One event is there, and one is not, in either order.
            events = [query, absent[number % len(absent)]]
            if number % 2:
                events.reverse()
            yield self._example(", then ".join(events), [], videos, 1)

    def _line_examples(self) -> Iterator[Example]:
        def transcribed(video: Path) -> Path:
            return self.transcribed_lecture if video == LECTURE else video

        videos = [*HALVES["fit"], *HALVES["report"], self.dialogue, *self.chatter]
        asked = searches("fit", "spoken") + searches("fit", "paraphrases")
        asked += searches("fit", "on_screen") + searches("report", "on_screen")
        for search in asked:
            truth = [span if span.video.exists() else span._replace(video=self.dialogue) for span in search.truth]
            heard = [span._replace(video=transcribed(span.video)) for span in truth]
            yield self._example(search.query, truth, videos, 1)
            yield self._example(search.query, heard, list(map(transcribed, videos)), 1)
            yield self._example(search.query, [], self.chatter, 0.5)

    def _like_examples(self) -> Iterator[Example]:
        """A frame of one occurrence, or of two, seeks the others, with words and without."""
        for search in searches("fit", "recurring"):
            frames = self.footage[search.truth[0].video].picture
            vectors = frames.vectors[[frames.at((span.start_s + span.end_s) / 2) for span in search.truth]]
            for text, rows in itertools.product(["", search.query], [[0], [-1], [0, 1], [-1, -2]]):
                right = vectors[rows].astype(np.float32)
                settings, workspace = self.library.settings, self.library.workspace
                query = embed_query(text, Examples(right, right[:0]), False, settings, workspace)
                yield Example(query, search.truth, HALVES["fit"], 1)

    def _example(self, text: str, truth: list[Span], within: list[Path], weight: float) -> Example:
        if text not in self.queries:
            self.queries[text] = embed_query(text, None, True, self.library.settings, self.library.workspace)
        return Example(self.queries[text], truth, within, weight)


def _visual(asked: list[Search]) -> list[Search]:
    return [search for search in asked if search.truth and search.kind != "speech"]


def _footage(library: Library) -> dict[Path, Footage]:
    snapshot = library.snapshot()
    return {copies[0].path: snapshot.index[number] for number, copies in enumerate(snapshot.videos)}


def _chatter(library: Library) -> dict[Path, Footage]:
    """Speech that answers nothing, over blank pictures: tutorials, and a song that borrows a word from each query."""
    tutorials = json.loads((real_data() / "tutorialvqa/videos.json").read_bytes())[:TUTORIALS]
    queries = [search.query for search in searches("fit") if search.kind in ("object", "action")]
    song = [LYRICS[number % len(LYRICS)].format(max(query.split(), key=len)) for number, query in enumerate(queries)]
    width = picture_encoder(library.settings, library.workspace).width
    footage = {}
    for number, texts in enumerate([song, *(tutorial["transcript"] for tutorial in tutorials)]):
        edges_s = np.cumsum([0, *(1 + len(text) / 17 for text in texts)])
        sentences = sentence_encoder(library.settings, library.workspace).embed(texts)
        speech = Lines(SPOKEN, pa.array(texts), np.column_stack([edges_s[:-1], edges_s[1:]]), sentences)
        blank = Frames(np.zeros((1, width)), edges_s[[0, -1]], np.ones(1, bool))
        footage[Path(f"chatter {number}")] = Footage(blank, {"speech": speech})
    return footage


def _charades(split: str) -> list[Search]:
    """Their videos are the files of the published CLIP features."""
    result = []
    for line in (real_data() / f"charades/{split}.txt").read_text("utf-8").splitlines():
        moment, query = line.split("##")
        name, start_s, end_s = moment.split()
        file = real_data() / f"charades/features/{name}.npz"
        result.append(Search(query, "charades", [Span(file, float(start_s), float(end_s))]))
    return result


def _imported(file: Path) -> Footage:
    (rows,) = np.load(file).values()
    return Footage(Frames.even(rows / np.linalg.norm(rows, axis=1, keepdims=True), 1.0, len(rows)))
