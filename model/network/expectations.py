"""What the training set says a query's moment looks like, where in its video it lies and how long it lasts.

One ridge regression from the query's vector. With a few thousand examples it learns this better than a network does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batch import Batch, Queries
from .config import Inputs
from .spans import covered

RIDGE = 15.0
FOLDS = 5
WAVES = 8
LOOK_SHRINKAGE, SCENE_SHRINKAGE = 3.0, 5.0
"""Added to a covariance before it is inverted, in units of its mean eigenvalue."""


@dataclass(frozen=True)
class Expected:
    """A row for each query. The first four are scaled so that their products with clips have a spread of about 1."""

    look: Tensor  # (batch, clip_width): the moment's centred clips
    scene: Tensor  # (batch, clip_width): its video's mean clip, less the mean of all videos
    said_look: Tensor  # (batch, clip_width): the query less the mean query, or zeros outside the encoder's space
    said_scene: Tensor  # (batch, clip_width): the same, on the scale of `scene`
    place: Tensor  # (batch, 3, WAVES): the densities of the moment, its start and its end, as a cosine series
    length: Tensor  # (batch,): the log of its length in clips, less the mean of that


def waves(position: Tensor) -> Tensor:
    """Adds an axis of WAVES to positions from 0 to 1."""
    return torch.cos(position[..., None] * math.pi * torch.arange(1, WAVES + 1, device=position.device))


class Expectations(nn.Module):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        self.clip_space, self.sizes = inputs.clip_space, [inputs.clip_width, inputs.clip_width, 3 * WAVES, 1]
        self.mean_query = nn.Buffer(torch.zeros(inputs.text_width))
        self.mean_clip = nn.Buffer(torch.zeros(inputs.clip_width))
        self.weights = nn.Buffer(torch.zeros(inputs.text_width + 1, sum(self.sizes)))
        self.scales = nn.Buffer(torch.ones(4))

    def forward(self, queries: Queries) -> Expected:
        return self._expected(queries, self._inputs(queries.query) @ self.weights)

    @torch.no_grad()
    def fit(self, batches: Sequence[Batch]) -> list[Expected]:
        """Returns what is expected of each batch by a fit that left out its videos, as of queries never seen."""
        rows, within = [], 0
        for videos, _, truth, _ in batches:
            clips = videos.centred[videos.mask]
            rows.append(_targets(videos.centred, videos.mean, videos.lengths, truth))
            within = within + clips.T @ clips / sum(int(batch[0].lengths.sum()) for batch in batches)
        look, scene, place, length = (torch.cat(column) for column in zip(*rows, strict=True))
        query = torch.cat([batch[1].query for batch in batches])
        self.mean_query.copy_(query.mean(0))
        self.mean_clip.copy_(scene.mean(0))
        scene = scene - self.mean_clip
        covariances = [torch.as_tensor(within), scene.T @ scene / len(scene)]
        look, scene = map(_whitened, (look, scene), covariances, (LOOK_SHRINKAGE, SCENE_SHRINKAGE))
        x, y = self._inputs(query), torch.cat([look, scene, place, length - length.mean()], 1)
        self.weights.copy_(_ridge(x, y))
        folds, predicted = torch.cat([batch[3] for batch in batches]) % FOLDS, torch.zeros_like(y)
        for fold in folds.unique():
            predicted[folds == fold] = x[folds == fold] @ _ridge(x[folds != fold], y[folds != fold])
        said = query - self.mean_query if self.clip_space else look
        # With a single video, nothing can be expected of an unseen one, and nothing must be blown up.
        vectors = [*predicted.split(self.sizes, 1)[:2], said, said]
        spreads = torch.stack(
            [((v @ c) * v).sum(1).mean().sqrt() for v, c in zip(vectors, covariances * 2, strict=True)]
        )
        self.scales.copy_(torch.where(spreads > 1e-5, 1 / spreads, 0))
        parts = predicted.split([len(batch[3]) for batch in batches])
        return [self._expected(batch[1], part) for batch, part in zip(batches, parts, strict=True)]

    def _inputs(self, query: Tensor) -> Tensor:
        return F.pad(F.normalize(query - self.mean_query, dim=1), (0, 1), value=1)

    def _expected(self, queries: Queries, predicted: Tensor) -> Expected:
        look, scene, place, length = predicted.split(self.sizes, 1)
        said = queries.query - self.mean_query if self.clip_space else torch.zeros_like(look)
        scaled = (vector * scale for vector, scale in zip((look, scene, said, said), self.scales, strict=True))
        return Expected(*scaled, place=place.unflatten(1, (3, WAVES)), length=length[:, 0])


def _targets(centred: Tensor, mean: Tensor, lengths: Tensor, truth: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    share = F.normalize(covered(truth, centred.shape[1]), 1, dim=1)[:, None]
    position = (torch.arange(centred.shape[1], device=truth.device) + 0.5) / lengths[:, None]
    place = torch.cat([share @ waves(position), waves(truth / lengths[:, None, None]).mean(1)], 1)
    return (share @ centred)[:, 0], mean, place.flatten(1), truth.diff(dim=2).log().mean(1)


def _whitened(vectors: Tensor, covariance: Tensor, shrinkage: float) -> Tensor:
    """Directions in which all clips vary say less about any one moment."""
    unit = torch.eye(len(covariance), device=covariance.device)
    return torch.linalg.solve(covariance / covariance.diag().mean().clamp_min(1e-12) + shrinkage * unit, vectors.T).T


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """The last column of `x` is the intercept's, which is hardly penalised."""
    penalty = F.pad(x.new_full((x.shape[1] - 1,), RIDGE), (0, 1), value=1).diag()
    return torch.linalg.solve(x.T @ x + penalty, x.T @ y)
