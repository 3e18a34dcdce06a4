"""Pools the samples of a prior.

One clip mostly shows its own scene, so a sample counts only by how it differs from that scene. A pooled prior is the
query's storyboard, a vector for each event, plus those differences: few samples change it little, and many decide it.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from ...storage.arrow import Matrix, Numbers
from ...storage.workspace import Workspace
from ..engine.dataset import Dataset, Scope
from ..engine.demand import Upstream
from ..engine.settings import Settings
from ..language.events import Event
from .moments import RetrievedMoment

SAMPLE_WEIGHT = 0.1
"""The length that one sample adds to an event's text vector, which has length 1."""
MOST_ADDED = 1.25
"""The length that all samples together may add. With more, the model would take the prior for one clip's frames."""

S = TypeVar("S")


class Pooled(NamedTuple):
    source: str
    vectors: Matrix
    samples: int
    moments: list[RetrievedMoment] | None = None
    """The nearest few that `retrieved` took for each event."""
    timing: Numbers | None = None
    """The four arrays of a `Timing`, one after another."""


class Choice(NamedTuple, Generic[S]):
    """The samples that were chosen for one scope."""

    scope: Scope
    needs: Sequence[str]
    """The keys of the rows that must be stored first."""
    samples: S | None = None
    content: Any = None
    """What the samples add to the key."""


class Job(NamedTuple, Generic[S]):
    """One prior to make."""

    query: str
    events: list[Event]
    samples: S
    storyboard: np.ndarray | None = None
    """None if the samples lie outside the encoder's space, or are not pooled."""


class Sampler(ABC, Generic[S]):
    """What one kind of source does in the `pool-priors` stage. `S` describes the samples of one query."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self.settings, self.prior, self.workspace = settings, settings.prior, workspace

    @abstractmethod
    def choose(self, data: Dataset, upstream: Upstream) -> Iterator[Choice[S]]:
        """The samples of each scope that gets a prior. Raises `UserError` if the data set cannot provide any."""

    @abstractmethod
    def priors(self, jobs: list[Job[S]]) -> Iterator[Pooled]:
        """The prior of each job, in order."""


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)


def pool(storyboard: np.ndarray | None, differences: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """(events, width), from the samples' differences from their scenes, (events, samples, width)."""
    directions = unit(differences.astype(np.float32))
    if weights is not None:
        directions = directions * weights[..., None]
    total = directions.sum(axis=1)
    if storyboard is None:
        return unit(total)
    added_length = np.minimum(SAMPLE_WEIGHT * np.linalg.norm(total, axis=-1, keepdims=True), MOST_ADDED)
    return unit(storyboard + added_length * unit(total))


def pool_clips(job: Job, clips: Sequence[np.ndarray]) -> np.ndarray:
    """From clips of the whole query, (frames, width), less their scenes. Each event gets an equal share of a clip."""
    events = len(job.events)
    by_event = [np.repeat(frames, events, axis=0).reshape(events, len(frames), -1).mean(axis=1) for frames in clips]
    return pool(job.storyboard, np.stack(by_event, axis=1))
