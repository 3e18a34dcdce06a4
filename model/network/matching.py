"""How likely a video is to hold a query's moment at all. It is cheap enough to compare every query with every video."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .alignment import discounted, speech_evidence
from .batch import Queries, Videos
from .config import Inputs

CLIP_LOGIT_SCALE = 100.0
RANK = 64


class Matcher(nn.Module):
    """CLIP's own opinion and the subtitles', plus, if `learned`, a low-rank correction that starts at zero."""

    def __init__(self, inputs: Inputs, learned: bool, dropout: float) -> None:
        super().__init__()
        self.clip_space, self.learned, self.dropout = inputs.clip_space, learned, dropout
        if learned:
            self.clip_in = nn.Linear(inputs.clip_width, RANK, bias=False)
            self.query_in = nn.Linear(inputs.text_width, RANK)
            self.log_weights = nn.Parameter(torch.zeros(2))
            nn.init.zeros_(self.query_in.weight)
            nn.init.zeros_(self.query_in.bias)

    def forward(self, videos: Videos, queries: Queries) -> Tensor:
        """Logits, (queries, videos). Nothing in them depends on which video a query was written for."""
        clips, absent = _smoothed(videos), ~videos.mask
        weights = self.log_weights.exp() if self.learned else (1.0, 1.0)
        logits = clips.new_zeros(len(queries.query), len(clips))
        if self.clip_space:
            texts = discounted(torch.cat([queries.query[:, None], queries.events], 1), queries)
            best = torch.einsum("qed,vtd->qevt", texts, clips).masked_fill(absent, -1).amax(3)
            real = torch.arange(queries.events.shape[1], device=clips.device) < queries.event_counts[:, None]
            events = (best[:, 1:] * real[..., None]).sum(1) / queries.event_counts[:, None]
            logits = weights[0] * CLIP_LOGIT_SCALE * (best[:, 0] + events) / 2
        if videos.lines.shape[1]:
            said = torch.einsum("qed,vnd->qevn", queries.sentences, videos.line_sentences).amax((1, 3))
            logits = logits + weights[1] * speech_evidence(said)
        if self.learned:
            # Where CLIP already knows, the correction learns slowly: it would otherwise memorise a small data set.
            scale = 1.0 if self.clip_space else clips.shape[2] ** 0.5
            query = self.query_in(F.dropout(queries.query - queries.neutral, self.dropout, self.training))
            logits = logits + scale * torch.einsum("qr,vtr->qvt", query, self.clip_in(clips)).masked_fill(
                absent, -1e4
            ).amax(2)
        return logits

    def probe(self, queries: Queries) -> Tensor:
        """(queries, clip_width): its product with a clip is about what that clip would earn, in units of cosine."""
        events = queries.events.sum(1) / queries.event_counts[:, None]
        probe = discounted((queries.query + events)[:, None] / 2, queries)[:, 0]
        if not self.learned:
            return probe
        learned = self.query_in(queries.query - queries.neutral) @ self.clip_in.weight / CLIP_LOGIT_SCALE
        return probe + learned / self.log_weights[0].exp() if self.clip_space else learned * learned.shape[1] ** 0.5


def _smoothed(videos: Videos) -> Tensor:
    """The mean of each clip and its two neighbours, so that one lucky frame does not decide."""
    clips, count = F.pad(videos.clips, (0, 0, 1, 1)), F.pad(videos.mask.float(), (1, 1))[..., None]
    return (clips[:, :-2] + clips[:, 1:-1] + clips[:, 2:]) / (count[:, :-2] + count[:, 1:-1] + count[:, 2:]).clamp_min(
        1
    )
