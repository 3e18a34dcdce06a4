"""How likely a video is to hold a query's moment at all. It is cheap enough to compare every query with every video."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .alignment import discounted, speech_evidence
from .batch import Batch, Queries, Videos
from .config import Inputs
from .expectations import FOLDS, Expectations, Expected
from .losses import corpus_loss

CLIP_LOGIT_SCALE = 100.0
RANK = 64
USUAL_WEIGHTS, PRIOR_WEIGHT = (1.0, 1.0, 0, 0, 0, 0, 0, 0), 5.0
"""What the regression starts from and, with few examples, stays near."""
RIVAL_BATCHES = 18


class Matcher(nn.Module):
    """CLIP's own opinion and the subtitles', plus, if `learned`, a low-rank correction that starts at zero.

    With `regression`, a logistic regression weighs those two opinions and what is expected of the query's video.
    """

    def __init__(self, inputs: Inputs, learned: bool, dropout: float, regression: bool = False) -> None:
        super().__init__()
        self.clip_space, self.learned, self.dropout = inputs.clip_space, learned, dropout
        self.expectations = Expectations(inputs) if regression else None
        if regression:
            self.weights = nn.Buffer(torch.tensor(USUAL_WEIGHTS))
        elif learned:
            self.log_weights = nn.Parameter(torch.zeros(2))
        if learned:
            self.clip_in = nn.Linear(inputs.clip_width, RANK, bias=False)
            self.query_in = nn.Linear(inputs.text_width, RANK)
            nn.init.zeros_(self.query_in.weight)
            nn.init.zeros_(self.query_in.bias)

    def forward(self, videos: Videos, queries: Queries) -> Tensor:
        """Logits, (queries, videos). Nothing in them depends on which video a query was written for."""
        if self.expectations:
            logits = (
                self._features(videos, queries, self.expectations(queries), self.expectations.mean_clip) @ self.weights
            )
        else:
            logits = (self._opinions(videos, queries) * (self.log_weights.exp() if self.learned else 1)).sum(2)
        if self.learned:
            # Where CLIP already knows, the correction learns slowly: it would otherwise memorise a small data set.
            scale = 1.0 if self.clip_space else videos.clips.shape[2] ** 0.5
            query = self.query_in(F.dropout(queries.query - queries.neutral, self.dropout, self.training))
            logits = logits + scale * _best(query, self.clip_in(videos.smoothed), videos)
        return logits

    def probe(self, queries: Queries) -> Tensor:
        """(queries, clip_width): its product with a clip is about what that clip would earn, in units of cosine."""
        events = queries.events.sum(1) / queries.event_counts[:, None]
        probe = discounted((queries.query + events)[:, None] / 2, queries)[:, 0]
        if not self.learned:
            return probe
        learned = self.query_in(queries.query - queries.neutral) @ self.clip_in.weight / CLIP_LOGIT_SCALE
        if self.expectations:
            expected, weights = self.expectations(queries), self.weights
            fitted = weights[2] * expected.said_scene + weights[3] * expected.scene + weights[5] * expected.look
            learned = learned * (1.0 if self.clip_space else learned.shape[1] ** 0.5) + fitted / CLIP_LOGIT_SCALE
            return learned + weights[0] * probe if self.clip_space else learned
        return probe + learned / self.log_weights[0].exp() if self.clip_space else learned * learned.shape[1] ** 0.5

    def fit(self, batches: Sequence[Batch], expected: Sequence[Expected], mean_clip: Tensor) -> None:
        """The weights that best tell each query's video from the others of its fold, which are as unseen as it is."""
        contests, folds = [], [int(batch[3][0]) % FOLDS for batch in batches]
        for fold in sorted(set(folds)):
            group = [number for number, own in enumerate(folds) if own == fold]
            group = group[:: math.ceil(len(group) / RIVAL_BATCHES)]
            rivals = [batches[number] for number in group]
            rows = [[self._features(b[0], batches[n][1], expected[n], mean_clip) for b in rivals] for n in group]
            contests.append((torch.cat([torch.cat(row, 1) for row in rows]), torch.cat([b[3] for b in rivals])))
        usual, weights = self.weights.clone(), self.weights.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([weights], max_iter=30, line_search_fn="strong_wolfe")

        def loss() -> Tensor:
            optimizer.zero_grad()
            total = PRIOR_WEIGHT * (weights - usual).square().sum()
            for features, numbers in contests:
                total = total + len(numbers) * corpus_loss(features @ weights, numbers)
            total.backward()
            return total.detach()

        optimizer.step(loss)
        self.weights.copy_(weights.detach())

    def _opinions(self, videos: Videos, queries: Queries) -> Tensor:
        """(queries, videos, 2): CLIP's and the subtitles'."""
        seen = said = videos.clips.new_zeros(len(queries.query), len(videos.clips))
        if self.clip_space:
            texts = discounted(torch.cat([queries.query[:, None], queries.events], 1), queries)
            best = torch.einsum("qed,vtd->qevt", texts, videos.smoothed).masked_fill(~videos.mask, -1).amax(3)
            real = torch.arange(queries.events.shape[1], device=texts.device) < queries.event_counts[:, None]
            events = (best[:, 1:] * real[..., None]).sum(1) / queries.event_counts[:, None]
            seen = CLIP_LOGIT_SCALE * (best[:, 0] + events) / 2
        if videos.lines.shape[1]:
            said = speech_evidence(torch.einsum("qed,vnd->qevn", queries.sentences, videos.line_sentences).amax((1, 3)))
        return torch.stack([seen, said], 2)

    def _features(self, videos: Videos, queries: Queries, expected: Expected, mean_clip: Tensor) -> Tensor:
        """(queries, videos, 8). The scene and what happens in it are matched apart, since the scene varies far more."""
        scenes = [vector @ (videos.mean - mean_clip).T for vector in (expected.said_scene, expected.scene)]
        single, lasting = _best(expected.said_look, videos.centred, videos), expected.look + expected.said_look
        lasting = _best(lasting, videos.smoothed - videos.mean[:, None], videos)
        # A longer or livelier video has a better best clip for any query.
        chances = [videos.lengths.log(), 30 * (1 - videos.mean.norm(dim=1))]
        features = [*scenes, single, lasting, *(chance.expand_as(single) for chance in chances)]
        return torch.cat([self._opinions(videos, queries), torch.stack(features, 2)], 2)


def _best(vectors: Tensor, clips: Tensor, videos: Videos) -> Tensor:
    """(vectors, videos): the best product with any of a video's `clips`."""
    return torch.einsum("qd,vtd->qvt", vectors, clips).masked_fill(~videos.mask, -1e4).amax(2)
