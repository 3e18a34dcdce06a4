"""What the training set says a query's moment looks like, where in its video it lies and how long it lasts.

One ridge regression from the query's vector. With a few thousand examples it learns this better than a network does.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .batch import Batch, Queries, Videos
from .config import Inputs
from .spans import covered

RIDGE = 20.0
FOLDS = 5
WAVES = 8
"""The terms of the cosine series that describes a place in a video."""
CHANGES = 3
"""The picture changes into a moment, out of it, and from its first half to its second."""
SURROUNDING_CLIPS = 5
"""How much of the video before and after a moment those changes are measured against."""
LOOK_SHRINKAGE = 3.0
"""Added to the clips' covariance before it is inverted, in units of its mean eigenvalue."""
SCENE_SHRINKAGE = 5.0
"""The same for the covariance of videos' mean clips."""


@dataclass(frozen=True)
class Expected:
    """A row for each query. The vectors are scaled so that their products with clips have a spread of about 1."""

    look: Tensor  # (batch, clip_width): the moment's centred clips
    scene: Tensor  # (batch, clip_width): its video's mean clip, less the mean of all videos
    said_look: Tensor  # (batch, clip_width): the query less the mean query, or zeros outside the encoder's space
    said_scene: Tensor  # (batch, clip_width): the same, on the scale of `scene`
    changes: Tensor  # (batch, CHANGES, clip_width)
    place: Tensor  # (batch, 3, WAVES): the densities of the moment, its start and its end, as a cosine series
    length: Tensor  # (batch,): the log of its length in clips, less the mean of that


def waves(position: Tensor) -> Tensor:
    """Adds an axis of WAVES to positions from 0 to 1."""
    return torch.cos(position[..., None] * math.pi * torch.arange(1, WAVES + 1, device=position.device))


class Expectations(nn.Module):
    def __init__(self, inputs: Inputs) -> None:
        super().__init__()
        width = inputs.clip_width
        self.clip_space = inputs.clip_space
        self.sizes = [width, width, 3 * WAVES, 1, CHANGES * width]
        """The columns of the regression's output: look, scene, place, length and changes."""
        self.mean_query = nn.Buffer(torch.zeros(inputs.text_width))
        self.mean_clip = nn.Buffer(torch.zeros(width))
        self.weights = nn.Buffer(torch.zeros(inputs.text_width + 1, sum(self.sizes)))
        self.scales = nn.Buffer(torch.ones(4 + CHANGES))
        """Of look, scene, said_look, said_scene and each change."""

    def forward(self, queries: Queries) -> Expected:
        return self._expected(queries, self._inputs(queries.query) @ self.weights)

    @torch.no_grad()
    def fit(self, batches: Sequence[Batch]) -> list[Expected]:
        """Returns what is expected of each batch by a fit that left out its videos, as of queries never seen.

        The weights are shrunk towards their present values, so a fine-tuned model keeps what it knew.
        """
        query = torch.cat([queries.query for _, queries, _, _ in batches])
        if not self.weights.any():
            self.mean_query.copy_(query.mean(0))
        clip_covariance = _clip_covariance([videos for videos, _, _, _ in batches])
        targets, scene_covariance = self._targets(batches, clip_covariance)

        inputs = self._inputs(query)
        predicted = inputs @ self.weights
        residuals = targets - predicted
        self.weights += _ridge(inputs, residuals)
        folds = torch.cat([video_numbers for _, _, _, video_numbers in batches]) % FOLDS
        for fold in folds.unique():
            left_out = folds == fold
            predicted[left_out] += inputs[left_out] @ _ridge(inputs[~left_out], residuals[~left_out])

        self._fit_scales(query, predicted, clip_covariance, scene_covariance)
        by_batch = predicted.split([len(truth) for _, _, truth, _ in batches])
        return [self._expected(queries, rows) for (_, queries, _, _), rows in zip(batches, by_batch, strict=True)]

    def _targets(self, batches: Sequence[Batch], clip_covariance: Tensor) -> tuple[Tensor, Tensor]:
        """A row for each example, in the columns of `sizes`, and the scenes' covariance. It sets `mean_clip`."""
        described = [_describe(videos, truth) for videos, _, truth, _ in batches]
        look, scene, place, length, changes = (torch.cat(column) for column in zip(*described, strict=True))
        self.mean_clip.copy_(scene.mean(0))
        scene = scene - self.mean_clip
        scene_covariance = scene.T @ scene / len(scene)
        columns = [
            look @ _whitening(clip_covariance, LOOK_SHRINKAGE),
            scene @ _whitening(scene_covariance, SCENE_SHRINKAGE),
            place.flatten(1),
            length - length.mean(),
            (changes @ _whitening(clip_covariance, LOOK_SHRINKAGE)).flatten(1),
        ]
        return torch.cat(columns, 1), scene_covariance

    def _fit_scales(self, query: Tensor, predicted: Tensor, clip_covariance: Tensor, scene_covariance: Tensor) -> None:
        look, scene, _, _, changes = predicted.split(self.sizes, 1)
        said = query - self.mean_query if self.clip_space else look
        pairs = [(look, clip_covariance), (scene, scene_covariance), (said, clip_covariance), (said, scene_covariance)]
        pairs += [(change, clip_covariance) for change in changes.chunk(CHANGES, 1)]
        variances = [((vectors @ covariance) * vectors).sum(1).mean() for vectors, covariance in pairs]
        spreads = torch.stack(variances).sqrt()
        # With a single video, nothing can be expected of an unseen one, and nothing must be blown up.
        self.scales.copy_(torch.where(spreads > 1e-5, 1 / spreads, 0))

    def _inputs(self, query: Tensor) -> Tensor:
        return F.pad(F.normalize(query - self.mean_query, dim=1), (0, 1), value=1)

    def _expected(self, queries: Queries, predicted: Tensor) -> Expected:
        look, scene, place, length, changes = predicted.split(self.sizes, 1)
        said = queries.query - self.mean_query if self.clip_space else torch.zeros_like(look)
        return Expected(
            look=look * self.scales[0],
            scene=scene * self.scales[1],
            said_look=said * self.scales[2],
            said_scene=said * self.scales[3],
            changes=changes.unflatten(1, (CHANGES, -1)) * self.scales[4:, None],
            place=place.unflatten(1, (3, WAVES)),
            length=length[:, 0],
        )


def _describe(videos: Videos, truth: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The look, scene, place, length and changes of the true moments, before any whitening."""
    padded_length = videos.clips.shape[1]

    def shares(start: Tensor, end: Tensor) -> Tensor:
        """(batch, 1, length): weights that average the clips between those times, or zeros if there are none."""
        inside = covered(torch.stack([start, end], 2), padded_length) * videos.mask
        return F.normalize(inside, p=1, dim=1)[:, None]

    start, end = truth.unbind(2)
    middle = (start + end) / 2
    whole = shares(start, end)
    before = shares(start - SURROUNDING_CLIPS, start)
    first_half = shares(start, middle)
    second_half = shares(middle, end)
    after = shares(end, end + SURROUNDING_CLIPS)
    look = (whole @ videos.centred)[:, 0]
    changes = torch.cat([first_half - before, after - second_half, second_half - first_half], 1) @ videos.centred

    position = (torch.arange(padded_length, device=truth.device) + 0.5) / videos.lengths[:, None]
    edges = waves(truth / videos.lengths[:, None, None]).mean(1)
    place = torch.cat([whole @ waves(position), edges], 1)
    length = (end - start).log().mean(1, keepdim=True)
    return look, videos.mean, place, length, changes


def _clip_covariance(batches: Sequence[Videos]) -> Tensor:
    """Of the centred clips."""
    clips = batches[0].clips
    total = clips.new_zeros(clips.shape[2], clips.shape[2])
    for videos in batches:
        centred = videos.centred[videos.mask]
        total += centred.T @ centred
    return total / sum(int(videos.lengths.sum()) for videos in batches)


def _whitening(covariance: Tensor, shrinkage: float) -> Tensor:
    """A matrix that damps the directions in which all clips vary, since they say less about any one moment."""
    identity = torch.eye(len(covariance), device=covariance.device)
    return torch.linalg.inv(covariance / covariance.diag().mean().clamp_min(1e-12) + shrinkage * identity)


def _ridge(x: Tensor, y: Tensor) -> Tensor:
    """The last column of `x` is the intercept's, which is hardly penalised."""
    penalty = F.pad(x.new_full((x.shape[1] - 1,), RIDGE), (0, 1), value=1).diag()
    return torch.linalg.solve(x.T @ x + penalty, x.T @ y)
