"""Fits the calibrations that the package ships, on the `fit` videos and the training splits, and overwrites them.

It starts from the present weights. For a further encoder, add it to `ENCODERS`.
"""

import dataclasses
import functools
import json
from pathlib import Path

import numpy as np
import pyarrow as pa
from mamba_vmr.model.retrieval.calibration import FALLBACK_ENCODER, Calibration
from mamba_vmr.model.retrieval.footage import Footage, Frames, Lines
from mamba_vmr.model.retrieval.index import Index
from mamba_vmr.model.retrieval.matching import SPOKEN
from mamba_vmr.search import Library
from mamba_vmr.search.settings import ENCODER
from mamba_vmr.tasks.engine.encoders import picture_encoder, sentence_encoder
from mamba_vmr.tasks.retrieval.queries import embed_query

from .fitting import Example, fit_scores, fit_spans, judged_hits
from .labelled import FOLDER, HALVES, Search, Span, published, searches
from .measure import real_data, report

ENCODERS = {
    ENCODER: (0.0, 0.04, {"searches": 3, "uncut": 2, "activitynet": 1.5, "reels": 1.5}),
    FALLBACK_ENCODER: (0.3, 0.12, {"searches": 1, "uncut": 0.5, "activitynet": 1.3, "reels": 4, "charades": 8}),
}
"""For the fit of spans: the IoU that is a miss, the likelihood's weight, and each set's. CLIP serves the pipeline."""
TUTORIALS = 20
ABSENT_WEIGHT = 6
"""Most examples have an answer. Unless the others count more, the fit learns that any first hit is likely right."""
LYRICS = ["Oh, you are my {}, all night long", "I left my {} behind when you said goodbye", "Like a {} in the rain"]
LECTURE = "talks/graph_lecture.mp4"
LATE = ("G2AMK", "LEG82")
"""These have edit lists, which their published times ignore."""


def main(work: Path) -> None:
    for encoder in ENCODERS:
        calibration = calibrated(work, encoder)
        calibration.save(encoder)
        for part, weights in calibration.weights.items():
            report(f"{encoder}, {part}", **weights)


def calibrated(work: Path, encoder: str) -> Calibration:
    (miss, likelihood, shares), fit = ENCODERS[encoder], HALVES["fit"]
    reels = sorted({search.truth[0].video for search in published("reels/train")})
    library = Library(work / "workspace", overrides={"encoder.model": encoder})
    library.index(*fit)
    library.add(*reels)
    footage = _footage(library)
    # The same lecture as a transcript has it, in sentences, where its subtitles have fragments.
    (heard := work / "heard/lecture.mp4").parent.mkdir(exist_ok=True)
    heard.unlink(missing_ok=True)
    heard.symlink_to(real_data() / LECTURE)
    (other := Library(work / "workspace", overrides={"encoder.model": encoder})).index(heard)
    footage |= _footage(other)

    chatter = _chatter(library, [search.query for search in searches("fit") if search.kind in ("object", "action")])
    footage |= chatter
    seen = [s for s in searches("fit") if s.truth and s.kind != "speech"]
    sets = {"searches": seen, "reels": published("reels/train"), "activitynet": published("activitynet/all")}
    sets["uncut"] = [search for search in published("uncut/queries") if search.truth[0].video.stem not in LATE]
    if "charades" in shares:
        sets["charades"], imported = _charades()
        footage |= imported
    videos, index = list(footage), Index.of(list(footage.values()))
    # Nothing is seen in the chatter, so it must not make the library count as larger.
    index = dataclasses.replace(index, durations_s=index.durations_s * [video not in chatter for video in videos])
    asked = functools.cache(lambda query: embed_query(query, None, True, library.settings, library.workspace))

    def known(some: list[Search]) -> list[Search]:
        return [s for s in some if all(span.video in footage for span in s.truth)]

    prompts = [
        text.strip() for line in (FOLDER / "negative_prompts.txt").open() if line[0] != "#" for text in line.split(";")
    ]
    vectors = picture_encoder(library.settings, library.workspace).embed_texts(prompts)
    weights = Calibration.of(encoder).weights
    calibration = Calibration({**weights, "choice": {**weights["choice"], "miss": miss}}, vectors)
    sets = {name: known(own) for name, own in sets.items()}
    spans = [Example(asked(s.query), s.truth, [], shares[n] / len(own)) for n, own in sets.items() for s in own]
    calibration = fit_spans(calibration, index, videos, spans, likelihood)

    fit = fit + list(chatter)
    random, unsubtitled = np.random.default_rng(0), [heard if v == real_data() / LECTURE else v for v in fit]
    folders = {reel: own + list(chatter) for own in (reels[::2], reels[1::2]) for reel in own}
    examples = [Example(asked(s.query), s.truth, folders[s.truth[0].video], shares["reels"] / 6) for s in sets["reels"]]
    for search in seen:  # Without the videos that show it, it is absent.
        others = list(set(fit) - {span.video for span in search.truth})
        examples.append(Example(asked(search.query), [], others, 0.3 * ABSENT_WEIGHT))
    for search in searches("fit"):  # In all 25 minutes, and in a few.
        few = [video for video in fit if random.random() < 0.15 or video in [span.video for span in search.truth[:1]]]
        weight = 1 if search.truth else ABSENT_WEIGHT
        examples += [
            Example(asked(search.query), search.truth, *own) for own in [(fit, weight), (few or fit, weight / 2)]
        ]
    absent = [search.query for search in searches("fit") if not search.truth]
    for number, search in enumerate([s for s in searches("fit") if s.kind in ("object", "action", "speech")][::2]):
        pair = [search.query, absent[number % len(absent)]][:: (-1) ** number]  # One event is there, and one is not.
        examples.append(Example(asked(", then ".join(pair)), [], fit, 1))
    for search in known(searches("fit", "spoken") + searches("fit", "on_screen")):
        truth = [span._replace(video=heard) if span.video not in unsubtitled else span for span in search.truth]
        examples += [Example(asked(search.query), *own, 1) for own in [(search.truth, fit), (truth, unsubtitled)]]
        examples.append(Example(asked(search.query), [], list(chatter), 0.5))
    for search in (search for search in seen if len(search.truth) > 1):  # A frame of one occurrence seeks the others.
        video, start_s, end_s = search.truth[0]
        picture, empty = footage[video].picture, asked("")
        arrays = dataclasses.replace(empty.arrays, prior=picture.vectors[picture.at(np.array([start_s + end_s]) / 2)])
        examples.append(Example(dataclasses.replace(empty, arrays=arrays, has_example=True), search.truth, fit, 0.5))
    return fit_scores(calibration, [(judged_hits(calibration, index, videos, each), each.weight) for each in examples])


def _footage(library: Library) -> dict[Path, Footage]:
    snapshot = library._latest()
    return {copies[0][0].place: snapshot.index[number] for number, copies in enumerate(snapshot.videos)}


def _chatter(library: Library, queries: list[str]) -> dict[Path, Footage]:
    """Speech that answers nothing, over blank pictures: tutorials, and songs that borrow a word from each query."""
    tutorials = json.loads((real_data() / "tutorialvqa/videos.json").read_text())[:TUTORIALS]
    song = [LYRICS[n % len(LYRICS)].format(max(query.split(), key=len)) for n, query in enumerate(queries)]
    width, found = picture_encoder(library.settings, library.workspace).width, {}
    for number, texts in enumerate([song, *(tutorial["transcript"] for tutorial in tutorials)]):
        edges_s = np.cumsum([0, *(1 + len(text) / 17 for text in texts)])
        sentences = sentence_encoder(library.settings, library.workspace).embed(texts)
        picture = Frames(np.zeros((1, width)), edges_s[[0, -1]], np.ones(1, bool))
        found[Path(f"chatter {number}")] = Footage(
            picture, {"speech": Lines(SPOKEN, pa.array(texts), np.c_[edges_s[:-1], edges_s[1:]], sentences)}
        )
    return found


def _charades() -> tuple[list[Search], dict[Path, Footage]]:
    """Every third training query, and the published CLIP features of their videos."""
    found, footage = [], {}
    for line in (real_data() / "charades/train.txt").read_text().splitlines()[::3]:
        (name, start_s, end_s), query = line.split("##")[0].split(), line.split("##")[1]
        (rows,) = np.load(file := real_data() / f"charades/features/{name}.npz").values()
        footage[file] = Footage(Frames.even(rows / np.linalg.norm(rows, axis=1, keepdims=True), 1.0, len(rows)))
        found.append(Search(query, "charades", [Span(file, float(start_s), float(end_s))]))
    return found, footage
