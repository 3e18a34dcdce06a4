"""Subtitle ranking on TutorialVQA: the builtin backend against BM25."""

import json
import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.language.events import split_events
from mamba_vmr.tasks.language.score_subtitles import ScoreSubtitles

from .inputs import dataset
from .measure import real_data, report


def main(work: Path) -> None:
    folder, workspace = real_data() / "tutorialvqa", Workspace(work / "workspace")
    transcripts = {video["video_id"]: video["transcript"] for video in json.loads((folder / "videos.json").read_text())}
    questions = sorted(json.loads((folder / "dev.json").read_text()), key=lambda question: question["video_id"])
    inputs = [([event.text for event in split_events(q["question"])], transcripts[q["video_id"]]) for q in questions]
    ours = [row.scores for row in ScoreSubtitles(dataset("reels"), workspace).compute([Row("", "", i) for i in inputs])]
    baseline = [bm25(question["question"], transcripts[question["video_id"]]) for question in questions]
    report(f"top 3 of {len(questions)} questions", builtin=_found(ours, questions), bm25=_found(baseline, questions))


def bm25(question: str, lines: list[str]) -> np.ndarray:
    documents = [Counter(re.findall(r"\w+", line.lower())) for line in lines]
    lengths = np.array([document.total() for document in documents])
    scores = np.zeros(len(lines))
    for word in re.findall(r"\w+", question.lower()):
        counts = np.array([document[word] for document in documents])
        rarity = math.log(1 + (len(lines) - (counts > 0).sum() + 0.5) / ((counts > 0).sum() + 0.5))
        scores += rarity * 2.5 * counts / (counts + 1.5 * (0.25 + 0.75 * lengths / lengths.mean()))
    return scores


def _found(scores: list[np.ndarray], questions: list[dict]) -> float:
    """The percentage of questions with a sentence of their answer among the best three."""
    tops = (np.argsort(-own, kind="stable")[:3] for own in scores)
    hits = [
        ((top >= q["answer_start"]) & (top <= q["answer_end"])).any() for top, q in zip(tops, questions, strict=True)
    ]
    return 100 * float(np.mean(hits))
