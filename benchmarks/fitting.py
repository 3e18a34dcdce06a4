"""Fits a Calibration's weights to queries with known answers, through the Retriever's own features."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mamba_vmr.model.retrieval.calibration import ABSENT, Calibration, Features
from mamba_vmr.model.retrieval.candidates import Candidate, CandidateGenerator, Evidence, Source
from mamba_vmr.model.retrieval.chain import EMPTY_EVENT, iou
from mamba_vmr.model.retrieval.footage import Footage
from mamba_vmr.model.retrieval.index import Index
from mamba_vmr.model.retrieval.pictures import SearchContext
from mamba_vmr.model.retrieval.query import EmbeddedQuery
from mamba_vmr.model.retrieval.retriever import Retriever
from mamba_vmr.model.retrieval.spans import MOST_BOUNDARIES
from mamba_vmr.model.retrieval.windows import Window

from .labelled import Span

SOFTNESS = 0.06
"""A span whose IoU is so much lower counts e times less as the truth."""
DECAY = 0.0005
RANKS = 20

Weights = dict[str, torch.Tensor]


class Example(NamedTuple):
    query: EmbeddedQuery
    truth: list[Span]
    within: list[Path]
    weight: float


def fit_spans(
    calibration: Calibration, index: Index, videos: list[Path], examples: Sequence[Example], likelihood: float
) -> Calibration:
    """Raises the expected IoU in the video that holds the truth, plus `likelihood` times the truth's log-likelihood.

    The second keeps the chances of spans from being too sure.
    """
    groups: dict[int, list] = {}
    for query, truth, _, weight in examples:
        footage = Footage(index[videos.index(truth[0].video)].picture)
        context = SearchContext(query, calibration, 0, True, Retriever.prior_share)
        evidence = Evidence(context, Window(0, footage.picture.end_s, footage, {}))
        generator = CandidateGenerator(evidence, query.event_numbers)
        spans, true = generator.spans, np.array([span[1:] for span in truth if span.video == truth[0].video]).T
        overlap = iou(spans.boundaries_s[:, None, None], spans.boundaries_s[:, None], *true).max(2)
        steps = [_padded(_table(calibration, "span", own, overlap.shape)) for own in generator.span_features()]
        gap = _table(calibration, "gap", spans.gap_features(), overlap.shape)
        groups.setdefault(len(steps), []).append((steps, *map(_padded, (gap, spans.is_span, overlap)), weight))
    batches = [[torch.tensor(np.array(column)) for column in zip(*group, strict=True)] for group in groups.values()]

    def loss(weights: Weights) -> torch.Tensor:
        total, same, miss = torch.zeros(()), torch.eye(MOST_BOUNDARIES), calibration.weights["choice"]["miss"]
        for steps, gap, is_span, overlap, weight in batches:
            chances = (steps @ weights["span"]).double().masked_fill(~is_span[:, None], -1e4).flatten(2).softmax(2)
            chain, *others = chances.view(steps.shape[:4]).unbind(1)
            for step in others:
                chain = chain @ ((gap @ weights["gap"]).double().exp() * is_span + same) @ (step + EMPTY_EVENT * same)
            chain = (chain + 1e-30) * is_span
            log_chance = (chain / chain.sum((1, 2), keepdim=True)).where(is_span, 1).log()
            target = (overlap / SOFTNESS).masked_fill(~is_span, -1e4).flatten(1).softmax(1)
            gain = likelihood * (target * log_chance.flatten(1)).sum(1) + (
                log_chance.exp() * (overlap - miss).clamp_min(0) / (1 - miss) * is_span
            ).sum((1, 2))
            total = total - gain @ weight / sum(each.weight for each in examples)
        return total

    return _minimised(calibration, {"span": 1.0, "gap": 1.0}, loss)


class Hit(NamedTuple):
    events: list[dict[str, Features]]
    is_right: bool
    iou: float


def judged_hits(calibration: Calibration, index: Index, videos: list[Path], example: Example) -> list[Hit]:
    """The hits that the present weights give. Each track also offers its own best, or it might never be heard."""
    within, retriever = (
        np.isin(np.arange(len(videos)), [videos.index(v) for v in example.within]),
        Retriever(calibration),
    )
    found: dict[tuple, Hit] = {}
    for kinds, count in [(None, RANKS), *(([track], 4) for track in index.lines)]:
        for hit in itertools.islice(retriever.candidates(index, example.query, within, kinds, count == RANKS), count):
            span = Span(videos[hit.video], hit.start_s, hit.end_s)
            if hit.log_score > ABSENT / 2:
                own = Hit(_features(hit), span.is_right(example.truth), span.iou(example.truth))
                found.setdefault((span, hit.source, len(own.events)), own)
    return list(found.values())


def fit_scores(calibration: Calibration, lists: list[tuple[list[Hit], float]]) -> Calibration:
    """Makes a score the probability that its hit is right, and puts the hit of the highest IoU first in its list."""
    lists = [(own, weight) for own, weight in lists if own]
    hits, weight = [hit for own, _ in lists for hit in own], torch.tensor([weight for _, weight in lists])
    events = [event for hit in hits for event in hit.events]
    owners = torch.tensor([number for number, hit in enumerate(hits) for _ in hit.events])
    numbers = torch.arange(len(hits)).split([len(own) for own, _ in lists])
    places = torch.nn.utils.rnn.pad_sequence(list(numbers), batch_first=True, padding_value=-1)
    real = places >= 0
    right, overlap = (torch.tensor([float(hit[column]) for hit in hits])[places] * real for column in (1, 2))
    gain = overlap / overlap.amax(1, keepdim=True).clamp_min(1e-6)

    parts = [part for part in calibration.weights if any(part in event for event in events)]
    has = {part: torch.tensor([part in event for event in events]) for part in parts}
    tables = {}
    for part in parts:
        names = calibration.weights[part]
        tables[part] = torch.tensor([[float(e[part][name]) if part in e else 0 for name in names] for e in events])

    def log_scores(weights: Weights) -> torch.Tensor:
        odds = {part: tables[part] @ weights[part] for part in parts}
        best = torch.stack([odds[part].where(has[part], ABSENT) for part in parts if part != "hit"]).amax(0)
        return torch.zeros(len(hits)).index_add(0, owners, F.logsigmoid(best + odds["hit"])).clamp_max(-1e-5)[places]

    def loss(weights: Weights) -> torch.Tensor:
        log_right = log_scores(weights)
        log_wrong = (-log_right.expm1()).log()
        surprise = -((right * log_right + (1 - right) * log_wrong) * attention).sum(1)
        first = (log_right - log_wrong).masked_fill(~real, -1e3).softmax(1)
        return (surprise - ((first * gain).sum(1) + 1e-3).log() * gain.any(1)) @ weight / weight.sum()

    # Standardised, so that the decay treats cosines and counts alike. The first weight of each kind is its bias.
    bases = {part: _standardising(table[has[part]], part != "hit") for part, table in tables.items()}
    for _ in range(2):  # People read the first hits, and which those are changes with the weights.
        present = log_scores({part: torch.tensor([*map(float, calibration.weights[part].values())]) for part in parts})
        attention = real / (1 + present.masked_fill(~real, -1e3).argsort(1, descending=True).argsort(1)) ** 1.5
        calibration = _minimised(calibration, bases, loss)
    return calibration


def _features(hit: Candidate) -> list[dict[str, Features]]:
    """For each event, the features of each part of the calibration that its score depends on."""
    generator = hit.generator
    evidence, texts = generator.evidence, generator.texts
    events = [{"hit": generator.hit_features} for _ in texts]
    if hit.source == Source.PICTURE and evidence.context.uses_picture:
        for part, features in evidence.picture.features(texts, hit.parts_s).items():
            for position, event in enumerate(events):
                event[part] = _pick(features, texts.shape, position)
    if hit.source == Source.PASSAGE or generator.is_chain:
        for passages in evidence.passages.values():
            for event, text, passage, log_odds in zip(
                events, texts, *passages.best_at(texts, hit.parts_s), strict=True
            ):
                if log_odds > ABSENT:
                    features = _pick(passages.features, passages.log_odds.shape, (text, passage))
                    event[passages.matching.calibration_part] = features
    return events


def _pick(features: Features, shape: tuple, position: int | tuple) -> Features:
    return {name: np.broadcast_to(values, shape)[position] for name, values in features.items()}


def _standardising(table: torch.Tensor, has_bias: bool) -> torch.Tensor:
    """The matrix from weights of standardised features to weights of `table`'s."""
    spread = table.std(0).where(table.std(0) > 1e-6, 1)
    basis = (1 / spread).diag()
    basis[0, 1:] -= has_bias * (table.mean(0) / spread)[1:]
    return basis


def _minimised(
    calibration: Calibration, bases: dict, loss: Callable[[Weights], torch.Tensor], decay: float = DECAY
) -> Calibration:
    free = {part: torch.zeros(len(calibration.weights[part]), requires_grad=True) for part in bases}
    optimizer = torch.optim.LBFGS(
        list(free.values()), max_iter=50, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def weights() -> Weights:
        return {p: bases[p] @ own if torch.is_tensor(bases[p]) else own for p, own in free.items()}

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        total = loss(weights()) + decay * sum(own.square().sum() for own in free.values())
        total.backward()
        return total.detach()

    optimizer.step(step)
    rounded = {part: [round(value, 3) for value in own.tolist()] for part, own in weights().items()}
    fitted = {part: dict(zip(calibration.weights[part], own, strict=True)) for part, own in rounded.items()}
    return dataclasses.replace(calibration, weights={**calibration.weights, **fitted})


def _table(calibration: Calibration, part: str, features: Features, shape: tuple) -> np.ndarray:
    return np.stack(
        [np.broadcast_to(features[name], shape) for name in calibration.weights[part]], -1, dtype=np.float32
    )


def _padded(matrix: np.ndarray) -> np.ndarray:
    return np.pad(matrix, [(0, MOST_BOUNDARIES - len(matrix))] * 2 + [(0, 0)] * (matrix.ndim - 2))
