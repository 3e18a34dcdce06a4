"""The settings of the network. The presets are values of these, not separate networks."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class NetworkConfig:
    # The parts of the model, in moments.py.
    head: Literal["spans", "boundaries", "alignment"] = "spans"
    """`spans` scores whole spans, `boundaries` is the paper's head, and `alignment` has no weights."""
    members: int = 1
    """Networks trained side by side, whose span logits are averaged."""
    regression: bool = True
    """Whether linear models, fitted before the networks are trained, share in ranking spans and videos."""

    # The network's inputs, in network.py.
    width: int = 96
    input_dropout: float = 0.6
    subtitle_vectors: bool = True
    """Whether the vectors of the subtitles that are spoken during a clip are added to it."""
    events_as_steps: bool = True
    """Whether a query without a prior has its events as the prior's steps. Otherwise it is the only step."""

    # The layers, in backbones.py.
    layers: int = 2
    backbone: str = "mamba"
    """A name in `BACKBONES`, or a user's `package.module:Class`."""
    graph_radius: int = 2
    """The GCN joins clips at most this far apart. At 0 there is no GCN."""
    dropout: float = 0.2

    # The Mamba block, in backbones.py.
    bidirectional: bool = True
    expand: int = 1
    """The width of its inner stream, as a multiple of `width`."""
    d_state: int = 16
    head_dim: int = 32

    # The Transformer and the Longformer that it is compared with, in backbones.py.
    attention_heads: int = 8
    attention_window: int = 64

    # The gate on Mamba's state. network.py chooses its input.
    gate: Literal["timed", "matched", "pooled", "none"] = "timed"
    """What the gate reads.

    `timed`: each clip's signals, from signals.py.
    `matched`: the query and the prior as they match each clip, from guides.py.
    `pooled`: the query and the prior's mean, which are the same at every clip.
    `none`: there is no gate.
    """
    gate_temperature: float = 1.0
    fusion_weight: float = 0.5
    """The prior's share of the gate's input, against the query's."""

    # The losses' weights, in losses.py.
    boundary_loss: float = 1.0
    relevance_loss: float = 2.0
    contrastive_loss: float = 0.1
    contrastive_temperature: float = 0.07

    # The decoding of the paper's head, in moments.py.
    boundary_threshold: float = 0.001
    nms_iou: float = 0.7
    beam_width: int = 5


@dataclass(frozen=True)
class Inputs:
    """What the data gives a network. A width of 0 means that the data has no such input."""

    clip_width: int
    text_width: int
    sentence_width: int
    clip_space: bool
    """Whether clips can be compared with text and priors by their cosine."""
    clip_seconds: float
    prior_like_clips: bool = False
    """When `clip_space` is false: whether priors are made of the clips' own features, and so can still be compared."""
