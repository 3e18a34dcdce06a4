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
MOST_LINEAR_SHARE = 0.75


class MomentModel(nn.Module):
    def __init__(self, config: NetworkConfig, inputs: Inputs) -> None:
        super().__init__()
        self.config, self.inputs = config, inputs
        trained = config.head != "alignment"
        member_count = config.members if trained else 0
        self.members = nn.ModuleList(Network(config, inputs) for _ in range(member_count))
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
        expectations = self.matcher.expectations
        if self.linear is None or expectations is None:
            return
        expected_by_batch = expectations.fit(batches)
        evidence_and_truth = [
            (evidence(self._prepare(videos, queries), expected), truth)
            for (videos, queries, truth, _), expected in zip(batches, expected_by_batch, strict=True)
        ]
        self.linear.fit(evidence_and_truth)
        self.matcher.fit(batches, expected_by_batch, expectations.mean_clip)
        self.linear_share.fill_(min(MOST_LINEAR_SHARE, LINEAR_EXAMPLES / (LINEAR_EXAMPLES + examples)))

    def forward(
        self, videos: Videos, queries: Queries, truth: Tensor, video_numbers: Tensor, share: slice = slice(None)
    ) -> Tensor:
        """The training loss. `truth` is (batch, moments, 2), in clips.

        The networks see only this process's `share` of the batch. The matcher needs all of it, as negatives.
        """
        given = self._prepare(videos.rows(share), queries.rows(share))
        spans, mask = given.alignment.spans, given.videos.mask
        member_losses = [
            losses.network_loss(member(given), spans, mask, truth[share], self.config) for member in self.members
        ]
        with torch.autocast(truth.device.type, enabled=False):  # It compares cosines that differ by thousandths.
            corpus_loss = losses.corpus_loss(self.matcher(videos, queries), video_numbers)
        return torch.stack(member_losses).mean() + corpus_loss

    @torch.no_grad()
    def locate(self, videos: Videos, queries: Queries, count: int) -> tuple[Moments, Tensor]:
        """Each query's best moments in the video of its own row, and each clip's relevance, from 0 to 1."""
        if not self.members:
            return self._locate_untrained(videos, queries, count)
        given = self._prepare(videos, queries)
        spans = given.alignment.spans
        output = _mean_output([member(given) for member in self.members])
        if self.config.head == "boundaries":
            return self._from_boundaries(spans, output, videos.lengths, count), output.relevance.sigmoid()
        logits, relevance = output.logits, output.relevance
        if self.linear and self.matcher.expectations:
            linear_logits, linear_relevance = self.linear(evidence(given, self.matcher.expectations(queries)))
            logits = logits.lerp(linear_logits, self.linear_share)
            relevance = relevance.lerp(linear_relevance, self.linear_share)
        return _ranked(spans, logits, count), relevance.sigmoid()

    def _locate_untrained(self, videos: Videos, queries: Queries, count: int) -> tuple[Moments, Tensor]:
        alignment = align(videos, queries, self.inputs)
        is_padding = torch.arange(queries.prior.shape[1], device=queries.prior.device) >= queries.step_counts[:, None]
        best_step = alignment.shared[:, 1:].masked_fill(is_padding[..., None], -9).amax(1)
        return _ranked(alignment.spans, alignment.logits, count), (2 * (best_step - 1)).sigmoid()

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
            query_and_steps = comparable(queries, self.inputs)
            curves = signals.signals(videos, queries, alignment, self.config.fusion_weight)
        return Prepared(videos, alignment, clips, query, prior, query_and_steps, queries.step_counts, curves)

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


def _mean_output(outputs: Sequence[Output]) -> Output:
    return Output(*(torch.stack(tensors).mean(0) for tensors in zip(*outputs, strict=True)))


def _ranked(spans: Spans, logits: Tensor, count: int) -> Moments:
    chosen = decode.shortlist(spans, logits)
    chance = logits.softmax(1).clamp_min(decode.TINY) * (spans.log_area > IMPOSSIBLE / 2)
    start, end = spans.start[chosen].float(), spans.end.gather(1, chosen).float()
    return decode.by_expected_overlap(start, end, chance.gather(1, chosen), count)


def _floored(spread: Tensor) -> Tensor:
    """A dimension that barely varies in the training data must not be blown up."""
    return spread.clamp_min(0.1 * spread.shape[-1] ** -0.5)
