"""The moment model: its networks, the matcher that compares videos, and the decoding of their outputs."""

from collections.abc import Iterable, Sequence
from typing import cast

import torch
from torch import Tensor, nn

from . import decode, losses, signals
from .alignment import align, comparable
from .batch import Batch, Queries, Videos
from .config import Inputs, NetworkConfig
from .decode import Moments
from .linear import LinearSpans, evidence
from .matching import Matcher
from .network import Network, Output, Prepared
from .spans import IMPOSSIBLE, Spans

CLIP_GAIN = 0.5
"""Clip features enter more quietly than the signals, which generalise better, and so are learned more slowly."""
LINEAR_EXAMPLES = 5000
"""With more training examples than this, the networks outvote the linear model."""


class MomentModel(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: Inputs) -> None:
        super().__init__()
        self.config, self.inputs = config, inputs
        trained = config.head != "alignment"
        self.members = nn.ModuleList(Network(config, inputs) for _ in range(config.members * trained))
        regression = config.regression and config.head == "spans"
        self.matcher = Matcher(inputs, trained, config.input_dropout / 2, regression)
        self.linear = LinearSpans() if regression else None
        if regression:
            self.linear_share = nn.Buffer(torch.tensor(0.5))
        self.clip_scale = nn.Buffer(torch.ones(inputs.clip_width))
        self.texts = nn.Buffer(torch.stack([torch.zeros(2, inputs.text_width), torch.ones(2, inputs.text_width)]))
        """The mean and the spread, of queries and of pooled priors."""

    @torch.no_grad()
    def fit_statistics(self, batches: Iterable[tuple[Videos, Queries]]) -> None:
        """Measure the spread of the training inputs, before any step."""
        squares, count, texts = torch.zeros_like(self.clip_scale), 0, []
        for videos, queries in batches:
            squares += videos.centred.square().sum((0, 1))
            count += int(videos.lengths.sum())
            texts.append(self._query_and_prior(queries))
        spread, mean = torch.std_mean(torch.cat(texts), 0, correction=0)
        self.clip_scale.copy_(_floored((squares / count).sqrt()))
        self.texts.copy_(torch.stack([mean, _floored(spread)]))

    @torch.no_grad()
    def fit_regressions(self, batches: Sequence[Batch], examples: int) -> None:
        """After `fit_statistics`. `batches` are a sample of so many `examples`, without augmentation."""
        if self.linear and (expectations := self.matcher.expectations):
            expected = expectations.fit(batches)
            pairs = zip(batches, expected, strict=True)
            self.linear.fit([(evidence(self._prepare(*batch[:2]), own), batch[2]) for batch, own in pairs])
            self.matcher.fit(batches, expected, expectations.mean_clip)
            self.linear_share.fill_(min(0.5, LINEAR_EXAMPLES / (LINEAR_EXAMPLES + examples)))

    def forward(
        self, videos: Videos, queries: Queries, truth: Tensor, video_numbers: Tensor, share: slice = slice(None)
    ) -> Tensor:
        """The training loss. `truth` is (batch, moments, 2), in clips.

        The networks see only this process's `share` of the batch. The matcher needs all of it, as negatives.
        """
        given = self._prepare(videos.rows(share), queries.rows(share))
        spans, mask = given.alignment.spans, given.videos.mask
        each = [losses.network_loss(member(given), spans, mask, truth[share], self.config) for member in self.members]
        with torch.autocast(truth.device.type, enabled=False):  # It compares cosines that differ by thousandths.
            return torch.stack(each).mean() + losses.corpus_loss(self.matcher(videos, queries), video_numbers)

    @torch.no_grad()
    def locate(self, videos: Videos, queries: Queries, count: int) -> tuple[Moments, Tensor]:
        """Each query's best moments in the video of its own row, and each clip's relevance, from 0 to 1."""
        if not self.members:
            alignment = align(videos, queries, self.inputs)
            padding = torch.arange(queries.prior.shape[1], device=queries.prior.device) >= queries.step_counts[:, None]
            relevance = (alignment.shared[:, 1:].masked_fill(padding[..., None], -9).amax(1) - 1).mul(2).sigmoid()
            return _ranked(alignment.spans, alignment.logits, count), relevance
        given = self._prepare(videos, queries)
        outputs = [vars(member(given)) for member in self.members]
        output = Output(**{name: torch.stack([each[name] for each in outputs]).mean(0) for name in outputs[0]})
        if self.linear and self.matcher.expectations:
            linear = self.linear(evidence(given, self.matcher.expectations(queries)))
            logits, relevance = (
                a.lerp(b, self.linear_share) for a, b in zip((output.logits, output.relevance), linear, strict=True)
            )
            return _ranked(given.alignment.spans, logits, count), relevance.sigmoid()
        if self.config.head == "spans":
            return _ranked(given.alignment.spans, output.logits, count), output.relevance.sigmoid()
        return self._from_boundaries(given.alignment.spans, output, videos.lengths, count), output.relevance.sigmoid()

    @torch.no_grad()
    def gate(self, videos: Videos, queries: Queries) -> Tensor | None:
        """(batch, length): how far the gate is open at each clip, as the mean over members, layers and heads."""
        given = self._prepare(videos, queries)
        gates = [cast(Network, member).gate(given) for member in self.members]
        gates = [gate.expand_as(videos.mask) for gate in gates if gate is not None]
        return torch.stack(gates).mean(0) if gates else None

    def _prepare(self, videos: Videos, queries: Queries) -> Prepared:
        with torch.no_grad(), torch.autocast(videos.clips.device.type, enabled=False):
            alignment = align(videos, queries, self.inputs)
            if self.config.head == "spans":
                clips = videos.centred * (CLIP_GAIN / self.clip_scale)
            else:
                clips = videos.clips * videos.clips.shape[2] ** 0.5
            mean, spread = self.texts
            query, prior = ((self._query_and_prior(queries) - mean) / spread).unbind(1)
            compared = comparable(queries, queries.pooled_prior[:, None], self.inputs)
            curves = signals.signals(videos, queries, alignment, self.config.fusion_weight)
        return Prepared(videos, alignment, clips, query, prior, compared, curves)

    def _query_and_prior(self, queries: Queries) -> Tensor:
        """(batch, 2, text_width). The query stands in for a prior that is not in the texts' space."""
        prior = queries.query if self.inputs.prior_like_clips else queries.pooled_prior
        return torch.stack([queries.query, prior], 1)

    def _from_boundaries(self, spans: Spans, output: Output, lengths: Tensor, count: int) -> Moments:
        """The paper's decoding: threshold, NMS, beam search over the best spans, and refinement."""
        config, chosen = self.config, decode.shortlist(spans, output.logits)
        logits = output.logits.log_softmax(1).gather(1, chosen)
        chance = (logits / 2).exp().clamp_min(decode.TINY) * (logits > IMPOSSIBLE / 2)
        chance = chance * ((chance >= config.boundary_threshold) | (chance == chance.amax(1, keepdim=True)))
        kept = decode.by_suppression(
            spans.start[chosen].float(), spans.end.gather(1, chosen).float(), chance, count, config.nms_iou
        )
        start, end, beam = kept.start.long(), kept.end.long(), slice(config.beam_width)
        start = torch.minimum(start, end - 1)  # Only in places past the last moment.
        if config.beam_width:
            logits = (output.start, output.end, output.relevance)
            start[:, beam], end[:, beam] = decode.beam_search(start[:, beam], end[:, beam], logits, lengths)
        first = start + output.offsets[..., 0].gather(1, start)
        last = end - 1 + output.offsets[..., 1].gather(1, end - 1)
        ordered = last > first + 0.25
        # The beam may have moved two spans to the same place.
        twin = ((start[:, :, None] == start[:, None]) & (end[:, :, None] == end[:, None])).tril(-1).any(2)
        return Moments(torch.where(ordered, first, start), torch.where(ordered, last, end), kept.score * ~twin)


def _ranked(spans: Spans, logits: Tensor, count: int) -> Moments:
    chosen = decode.shortlist(spans, logits)
    chance = logits.softmax(1).clamp_min(decode.TINY) * (spans.log_area > IMPOSSIBLE / 2)
    start, end = spans.start[chosen].float(), spans.end.gather(1, chosen).float()
    return decode.by_expected_overlap(start, end, chance.gather(1, chosen), count)


def _floored(spread: Tensor) -> Tensor:
    """A dimension that barely varies in the training data must not be blown up."""
    return spread.clamp_min(0.1 * spread.shape[-1] ** -0.5)
