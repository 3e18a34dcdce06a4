"""Pools the samples of a prior.

One clip mostly shows its own scene, so a sample counts only by how it differs from that scene. A pooled prior is the
query's storyboard, a vector for each event, plus those differences: few samples change it little, and many decide it.
"""

import numpy as np

SAMPLE_WEIGHT = 0.075
"""What one sample adds to an event's text vector, which has length 1."""


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-6)


def by_event(frames: np.ndarray, events: int) -> np.ndarray:
    """(events, width): the mean of each event's equal share of a clip's `frames`, which are in order."""
    return np.repeat(frames, events, axis=0).reshape(events, len(frames), -1).mean(1)


def pool(storyboard: np.ndarray | None, differences: np.ndarray, weights: np.ndarray | float = 1.0) -> np.ndarray:
    """(events, width), from the (events, samples, width) differences of the samples from their scenes.

    Features from outside the encoder's space cannot be added to texts, and have no `storyboard`.
    """
    total = (unit(differences) * np.asarray(weights)[..., None]).sum(1)
    if storyboard is None:
        return unit(total)
    return unit(storyboard + SAMPLE_WEIGHT * total)
