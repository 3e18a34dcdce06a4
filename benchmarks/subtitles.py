"""Subtitle ranking on TutorialVQA: the builtin backend against BM25, and the server backend against the paper's way."""

import json
import math
import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.language.connection import connect
from mamba_vmr.tasks.language.events import split_events
from mamba_vmr.tasks.language.score_subtitles import ScoreSubtitles, best_lines

from .inputs import dataset
from .measure import real_data, report, seconds

PAPER_PROMPT = 'Does the subtitle "{line}" relate to the event "{event}"? Give a score from 0 to 1 and a brief reason.'
PAPER_ANSWER = {
    "type": "object",
    "properties": {"score": {"enum": [n / 10 for n in range(11)]}, "reason": {"type": "string", "maxLength": 160}},
    "required": ["score", "reason"],
}


def main(work: Path) -> None:
    folder, workspace = real_data() / "tutorialvqa", Workspace(work / "workspace")
    transcripts = {video["video_id"]: video["transcript"] for video in json.loads((folder / "videos.json").read_text())}
    questions = sorted(json.loads((folder / "dev.json").read_text()), key=lambda question: question["video_id"])
    inputs = [([event.text for event in split_events(q["question"])], transcripts[q["video_id"]]) for q in questions]
    ours = [row.scores for row in ScoreSubtitles(dataset("reels"), workspace).compute([Row("", "", i) for i in inputs])]
    baseline = [bm25(question["question"], transcripts[question["video_id"]]) for question in questions]
    report(f"top 3 of {len(questions)} questions", builtin=_found(ours, questions), bm25=_found(baseline, questions))

    if not (url := os.environ.get("MAMBA_VMR_BENCHMARK_URL")):
        return print("the server backend is not measured: set MAMBA_VMR_BENCHMARK_URL and MAMBA_VMR_BENCHMARK_MODEL")
    server = {"url": url, "model": os.environ["MAMBA_VMR_BENCHMARK_MODEL"], "backend": "server", "concurrency": 4}
    stage = ScoreSubtitles(dataset("reels", **{f"language__{key}": value for key, value in server.items()}), workspace)
    short = [question for question in questions if len(transcripts[question["video_id"]]) <= 30]
    questions = random.Random(0).sample(short, int(os.environ.get("QUESTIONS", "6")))
    inputs = [([q["question"]], transcripts[q["video_id"]]) for q in questions]
    ours, theirs = [], []

    def one_token(input: tuple[list[str], list[str]]) -> dict:
        scores = stage.backend.score(*input)[0]
        return {
            "scores": scores,
            "reasons": [stage.backend.reason(input[0][0], input[1][n]) for n in best_lines(scores, 3, 0.5)],
        }

    def generated(event: str, line: str) -> float:
        schema = {"type": "json_schema", "json_schema": {"name": "relevance", "schema": PAPER_ANSWER}}
        prompt = PAPER_PROMPT.format(event=event, line=line)
        text = connect(stage.settings, workspace).chat(prompt, max_tokens=64, response_format=schema)["text"]
        return float(match[1]) if (match := re.search(r'"score":\s*([\d.]+)', text)) else 0.0

    took = seconds(
        lambda: ours.extend(r["scores"] for r in stage.backend.each(one_token, [Row("", "", i) for i in inputs])),
        1,
        False,
    )
    with ThreadPoolExecutor(server["concurrency"]) as pool:
        scored = (np.array(list(pool.map(generated, events * len(lines), lines))) for events, lines in inputs)
        baseline_s = seconds(lambda: theirs.extend(scored), 1, False)
    report(
        f"{sum(len(lines) for _, lines in inputs)} pairs, in seconds",
        ours=took,
        paper=baseline_s,
        ratio=baseline_s / took,
    )
    for name, scores in (("ours", ours), ("paper", theirs)):
        kept = [(line, q) for own, q in zip(scores, questions, strict=True) for line in best_lines(own, 3, 0.5)]
        right = sum(q["answer_start"] <= line <= q["answer_end"] for line, q in kept)
        report(f"lines kept, {name}", kept=len(kept), in_the_answer=right, top_3=_found(scores, questions))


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
