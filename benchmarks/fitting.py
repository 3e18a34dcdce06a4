"""Fits a Calibration's weights to queries with known answers, through the Retriever's own features."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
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
from mamba_vmr.model.retrieval.windows import Window

from .labelled import Span

TRUTH_TEMPERATURE = 0.06
"""Softmax temperature over the spans' IoUs, which makes a soft target of the truth."""
WEIGHT_DECAY = 0.0005
HITS_PER_SEARCH = 20
HITS_PER_TRACK = 4

Weights = dict[str, torch.Tensor]
"""For each part of the calibration, its weights in their order."""


class Example(NamedTuple):
    query: EmbeddedQuery
    truth: list[Span]
    within: list[Path]
    """The videos that are searched. The fit of spans looks only at the video of the truth."""
    weight: float


class SpanTables(NamedTuple):
    """One example's matrices over spans, or a batch of them with one more axis in front."""

    event_features: torch.Tensor
    """(events, boundaries, boundaries, features)"""
    gap_features: torch.Tensor
    is_span: torch.Tensor
    iou: torch.Tensor
    weight: torch.Tensor


class JudgedHit(NamedTuple):
    events: list[dict[str, Features]]
    is_right: bool
    iou: float


def fit_spans(
    calibration: Calibration, footage: Mapping[Path, Footage], examples: Sequence[Example], likelihood_weight: float
) -> Calibration:
    """Raises the expected IoU in the video that holds the truth, plus `likelihood_weight` times the log-likelihood.

    The second keeps the probabilities of spans from being too sure.
    """
    by_shape: dict[torch.Size, list[SpanTables]] = defaultdict(list)
    for example in examples:
        tables = _span_tables(calibration, footage[example.truth[0].video], example)
        by_shape[tables.event_features.shape].append(tables)
    batches = [SpanTables(*map(torch.stack, zip(*group, strict=True))) for group in by_shape.values()]
    total_weight = sum(example.weight for example in examples)
    miss_iou = calibration.weights["choice"]["miss"]

    def loss(weights: Weights) -> torch.Tensor:
        total_gain = torch.zeros(())
        for batch in batches:
            probability = _moment_probabilities(batch, weights).flatten(1)
            is_span, ious = batch.is_span.flatten(1), batch.iou.flatten(1)
            expected_iou = (probability * (ious - miss_iou).clamp_min(0)).sum(1) / (1 - miss_iou)
            target = (ious / TRUTH_TEMPERATURE).masked_fill(~is_span, -1e4).softmax(1)
            log_likelihood = (target * probability.where(is_span, 1).log()).sum(1)
            total_gain = total_gain + (expected_iou + likelihood_weight * log_likelihood) @ batch.weight
        return -total_gain / total_weight

    bases = {part: torch.eye(len(calibration.weights[part])) for part in ("span", "gap")}
    return _minimised(calibration, bases, loss)


def _span_tables(calibration: Calibration, footage: Footage, example: Example) -> SpanTables:
    frames = footage.picture
    context = SearchContext(example.query, calibration, 0, True, Retriever.prior_share)
    evidence = Evidence(context, Window(0, frames.end_s, Footage(frames), {}))
    generator = CandidateGenerator(evidence, example.query.event_numbers)
    spans = generator.spans

    def table(part: str, features: Features) -> torch.Tensor:
        columns = [np.broadcast_to(features[name], spans.is_span.shape) for name in calibration.weights[part]]
        return torch.tensor(np.stack(columns, axis=-1, dtype=np.float32))

    true_starts_s, true_ends_s = np.array(
        [span[1:] for span in example.truth if span.video == example.truth[0].video]
    ).T
    ious = iou(spans.times_s[..., :1], spans.times_s[..., 1:], true_starts_s, true_ends_s).max(axis=-1)
    return SpanTables(
        event_features=torch.stack([table("span", features) for features in generator.span_features()]),
        gap_features=table("gap", spans.gap_features()),
        is_span=torch.tensor(spans.is_span),
        iou=torch.tensor(ious),
        weight=torch.tensor(example.weight, dtype=torch.float64),
    )


def _moment_probabilities(batch: SpanTables, weights: Weights) -> torch.Tensor:
    """What `Chain` computes, with gradients: (batch, boundaries, boundaries)."""
    logits = (batch.event_features @ weights["span"]).double().masked_fill(~batch.is_span[:, None], -1e4)
    chain, *later_events = logits.flatten(2).softmax(2).view(logits.shape).unbind(1)
    no_time = torch.eye(chain.shape[-1])
    for event in later_events:
        gap_or_none = (batch.gap_features @ weights["gap"]).double().exp().triu(1) + no_time
        chain = chain @ gap_or_none @ (event + EMPTY_EVENT * no_time)
    chain = (chain + 1e-30) * batch.is_span
    return chain / chain.sum((1, 2), keepdim=True)


def judged_hits(calibration: Calibration, index: Index, videos: list[Path], example: Example) -> list[JudgedHit]:
    """The hits that the present weights give. Each track of lines adds its own best, or it might never be fitted."""
    retriever = Retriever(calibration)
    within = np.isin(np.arange(len(videos)), [videos.index(video) for video in example.within])
    candidates = list(itertools.islice(retriever.candidates(index, example.query, within), HITS_PER_SEARCH))
    for track in index.lines:
        of_track = retriever.candidates(index, example.query, within, [track], distinct=False)
        candidates += itertools.islice(of_track, HITS_PER_TRACK)

    hits: dict[tuple, JudgedHit] = {}
    for candidate in candidates:
        if candidate.log_score > ABSENT / 2:
            span = Span(videos[candidate.video], candidate.start_s, candidate.end_s)
            hit = JudgedHit(_features(candidate), span.is_right(example.truth), span.iou(example.truth))
            hits.setdefault((span, candidate.source, len(hit.events)), hit)
    return list(hits.values())


def fit_scores(calibration: Calibration, searches: list[tuple[list[JudgedHit], float]]) -> Calibration:
    """Makes a score the probability that its hit is right, and puts the hit of the highest IoU first in its list.

    `searches` holds each search's hits and its weight.
    """
    hit_lists = [hits for hits, _ in searches if hits]
    search_weights = torch.tensor([weight for hits, weight in searches if hits])
    all_hits = [hit for hits in hit_lists for hit in hits]
    events = [event for hit in all_hits for event in hit.events]
    hit_of_event = torch.tensor([number for number, hit in enumerate(all_hits) for _ in hit.events])

    # These are (searches, ranks), padded.
    numbers_by_search = torch.arange(len(all_hits)).split([len(hits) for hits in hit_lists])
    hit_numbers = torch.nn.utils.rnn.pad_sequence(list(numbers_by_search), batch_first=True, padding_value=-1)
    is_real = hit_numbers >= 0
    is_right = torch.tensor([float(hit.is_right) for hit in all_hits])[hit_numbers] * is_real
    ious = torch.tensor([float(hit.iou) for hit in all_hits])[hit_numbers] * is_real
    gain = ious / ious.amax(1, keepdim=True).clamp_min(1e-6)

    parts = [part for part in calibration.weights if any(part in event for event in events)]
    has_part = {part: torch.tensor([part in event for event in events]) for part in parts}
    tables = {}
    for part in parts:
        names = calibration.weights[part]
        rows = [[float(event[part][name]) if part in event else 0 for name in names] for event in events]
        tables[part] = torch.tensor(rows)

    def log_scores(weights: Weights) -> torch.Tensor:
        log_odds = {part: tables[part] @ weights[part] for part in parts}
        by_track = torch.stack([log_odds[part].where(has_part[part], ABSENT) for part in parts if part != "hit"])
        event_log_scores = F.logsigmoid(by_track.amax(0) + log_odds["hit"])
        return torch.zeros(len(all_hits)).index_add(0, hit_of_event, event_log_scores).clamp_max(-1e-5)[hit_numbers]

    def loss(weights: Weights) -> torch.Tensor:
        log_right = log_scores(weights)
        log_wrong = (-log_right.expm1()).log()
        cross_entropy = -((is_right * log_right + (1 - is_right) * log_wrong) * attention).sum(1)
        comes_first = (log_right - log_wrong).masked_fill(~is_real, -1e3).softmax(1)
        ranking_loss = -((comes_first * gain).sum(1) + 1e-3).log() * gain.any(1)
        return (cross_entropy + ranking_loss) @ search_weights / search_weights.sum()

    bases = {part: _standardising(table[has_part[part]], has_bias=part != "hit") for part, table in tables.items()}
    for _ in range(2):  # People read the first hits, and which those are changes with the weights.
        present = {part: torch.tensor(list(map(float, calibration.weights[part].values()))) for part in parts}
        ranks = log_scores(present).masked_fill(~is_real, -1e3).argsort(1, descending=True).argsort(1)
        attention = is_real / (1 + ranks) ** 1.5
        calibration = _minimised(calibration, bases, loss)
    return calibration


def _features(hit: Candidate) -> list[dict[str, Features]]:
    """For each event, the features of each part of the calibration that its score depends on."""
    generator = hit.generator
    evidence, texts = generator.evidence, generator.texts
    events = [{"hit": generator.hit_features} for _ in texts]
    if hit.source == Source.PICTURE and evidence.context.uses_picture:
        features = evidence.picture.features(texts, hit.parts_s)
        for position, event in enumerate(events):
            event[evidence.picture.calibration_part] = _pick(features, texts.shape, position)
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
    """The matrix from weights of standardised features to weights of `table`'s. A bias is the first feature.

    In those terms, weight decay treats cosines and counts alike.
    """
    spread = table.std(0).where(table.std(0) > 1e-6, 1)
    basis = (1 / spread).diag()
    if has_bias:
        basis[0, 1:] -= (table.mean(0) / spread)[1:]
    return basis


def _minimised(calibration: Calibration, bases: Weights, loss: Callable[[Weights], torch.Tensor]) -> Calibration:
    """With the parts that `bases` names fitted from zero. A part's weights are its basis times its parameters."""
    parameters = {part: torch.zeros(len(basis), requires_grad=True) for part, basis in bases.items()}
    optimizer = torch.optim.LBFGS(
        list(parameters.values()), max_iter=50, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def weights() -> Weights:
        return {part: bases[part] @ parameters[part] for part in bases}

    def step() -> torch.Tensor:
        optimizer.zero_grad()
        total = loss(weights()) + WEIGHT_DECAY * sum(values.square().sum() for values in parameters.values())
        total.backward()
        return total.detach()

    optimizer.step(step)
    fitted = {}
    for part, values in weights().items():
        fitted[part] = {
            name: round(value, 3) for name, value in zip(calibration.weights[part], values.tolist(), strict=True)
        }
    return dataclasses.replace(calibration, weights={**calibration.weights, **fitted})
