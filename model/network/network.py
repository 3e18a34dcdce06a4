"""The network: inputs, a GCN, the gated backbone, and a head. `paper` and `default` differ in its settings."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import signals
from .alignment import Alignment
from .backbones import Backbone, GraphConvolution
from .batch import Videos
from .config import Inputs, NetworkConfig
from .decode import above_mean
from .guides import MatchedGuide
from .spans import Spans

LENGTH_KNOTS = 16


@dataclass(frozen=True)
class Prepared:
    """The inputs after everything that has no weights. The members of an ensemble share it."""

    videos: Videos
    alignment: Alignment
    clips: Tensor  # (batch, length, clip_width), at unit variance
    query: Tensor  # (batch, text_width), standardised
    pooled_prior: Tensor  # (batch, text_width), standardised
    query_and_steps: Tensor  # (batch, 1 + steps, clip_width): the query and the prior, as they compare with clips
    step_counts: Tensor  # (batch,)
    signals: Tensor  # (batch, length, signals.COUNT)


class Projected(NamedTuple):
    """The inputs at the network's width."""

    clips: Tensor  # (batch, length, width)
    query: Tensor  # (batch, width)
    prior: Tensor  # (batch, width)
    signals: Tensor  # (batch, length, width), or zero in a network that reads none


class Output(NamedTuple):
    logits: Tensor  # (batch, spans)
    start: Tensor  # (batch, length): logits, like the next two
    end: Tensor
    relevance: Tensor
    offsets: Tensor  # (batch, length, 2): where in a clip a moment that starts or ends there does so, in clips
    prior_cosines: Tensor  # (batch, length): between the prior and each clip, after learned projections


def length_term(knots: Tensor, spans: Spans) -> Tensor:
    """(batch, spans): a piecewise-linear function of the log length, through `knots` (batch, LENGTH_KNOTS)."""
    knot = (1.5 * spans.length.log2()).clamp_max(LENGTH_KNOTS - 1.001)
    return torch.lerp(knots.gather(1, knot.long()), knots.gather(1, knot.long() + 1), knot.frac())


class Network(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: Inputs) -> None:
        super().__init__()
        self.config = config
        self.compares_features = inputs.clip_space or inputs.prior_like_clips
        width = config.width
        self.clip_in = nn.Linear(inputs.clip_width, width)
        self.query_in = nn.Linear(inputs.text_width, width)
        self.prior_in = nn.Linear(inputs.text_width, width)
        adds_subtitles = config.subtitle_vectors and inputs.sentence_width > 0
        self.line_in = nn.Linear(inputs.text_width, width, bias=False) if adds_subtitles else None
        self.signals_in = nn.Linear(signals.COUNT, width) if config.head == "spans" or config.gate == "timed" else None
        if config.gate == "matched":
            compared_width = inputs.clip_width if self.compares_features else width
            self.matched = MatchedGuide(compared_width, width, config.fusion_weight)
        self.graph = GraphConvolution(width, config.graph_radius) if config.graph_radius else None
        self.backbone = Backbone(config)
        self.heads = nn.Linear(width, 3)
        if config.head == "spans":
            self.mix, self.query_bias = nn.Linear(2 * width, width), nn.Linear(width, width)
            self.lengths = nn.Linear(width, LENGTH_KNOTS)
            self.term_weights, self.inside_weight = nn.Parameter(torch.full((4,), 0.5)), nn.Parameter(torch.ones(()))
            nn.init.zeros_(self.lengths.weight)
            nn.init.zeros_(self.lengths.bias)
        else:
            self.refine = nn.Sequential(nn.Linear(width, width // 4), nn.SiLU(), nn.Linear(width // 4, 2))

    def forward(self, given: Prepared) -> Output:
        config, videos, spans = self.config, given.videos, given.alignment.spans
        projected = self._project(given)
        clips, query, prior, timed = projected
        x = clips
        if self.line_in:
            spoken = (videos.clip_lines > 0).sum(2, keepdim=True).clamp_min(1)
            lines = self.line_in(self._dropped(videos.lines * videos.lines.shape[2] ** 0.5))
            x = x + videos.at_clips(lines).sum(2) / spoken
        if config.head == "spans":
            x = self.mix(torch.cat([x, x * query[:, None]], 2)) + timed + self.query_bias(query)[:, None]
        if self.graph:
            x = self.graph(x, videos.mask)
        x = self.backbone(x, videos.mask, query, self._guide(given, projected))

        start, end, relevance = self.heads(x).float().unbind(2)
        cosines = (F.normalize(clips.float(), dim=2) * F.normalize(prior.float(), dim=1)[:, None]).sum(2)
        if config.head == "boundaries":
            # Starts and ends alone would often pair the video's first clip with its last.
            logits = spans.edges(F.logsigmoid(start), F.logsigmoid(end)) + spans.log_area.clamp_max(0)
            logits = logits + spans.total(above_mean(relevance, videos.lengths)) / spans.length.sqrt()
            return Output(logits, start, end, relevance, self.refine(x).float().sigmoid(), cosines)
        length = length_term(self.lengths(query).float(), spans)  # Some actions take longer than others.
        inside = spans.total(relevance) / spans.length.sqrt()
        aligned = (given.alignment.terms * self.term_weights).sum(2)
        logits = spans.edges(start, end) + aligned + self.inside_weight * inside
        whole_clips = start.new_tensor([0.0, 1.0]).expand(*start.shape, 2)
        return Output(logits + length + spans.log_area, start, end, relevance, whole_clips, cosines)

    def gate(self, given: Prepared) -> Tensor | None:
        """(batch, length or 1): how far the gate is open, from 0 to 1. None without a gate."""
        return self.backbone.gate(self._guide(given, self._project(given)))

    def _project(self, given: Prepared) -> Projected:
        clips = self.clip_in(self._dropped(given.clips))
        query = self.query_in(self._dropped(given.query))
        prior = self.prior_in(self._dropped(given.pooled_prior))
        timed = self.signals_in(given.signals) if self.signals_in else clips.new_zeros(())
        return Projected(clips, query, prior, timed)

    def _guide(self, given: Prepared, projected: Projected) -> Tensor:
        """The gate's input, (batch, length or 1, width)."""
        match self.config.gate:
            case "timed":
                return projected.signals
            case "matched" if self.compares_features:
                return self.matched(given.videos.clips, given.videos.mask, given.query_and_steps, given.step_counts)
            case "matched":  # Features of another encoder can be compared only after the learned projections.
                query_and_prior = torch.stack([projected.query, projected.prior], 1)
                one_step = torch.ones_like(given.step_counts)
                return self.matched(projected.clips, given.videos.mask, query_and_prior, one_step)
            case "pooled":
                return 2 * torch.lerp(projected.query, projected.prior, self.config.fusion_weight)[:, None]
            case "none":
                return torch.zeros_like(projected.query)[:, None]

    def _dropped(self, x: Tensor) -> Tensor:
        rate = self.config.input_dropout
        # On a CPU, this takes a third of the time of `F.dropout`.
        return x * (torch.rand_like(x) >= rate) / (1 - rate) if self.training and rate else x
