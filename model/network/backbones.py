"""Sequence mixers. Each maps (batch, length, width) to the same shape, and ignores what lies on the padding."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...base.errors import UserError
from ...base.parts import blaming, load_part
from .config import NetworkConfig
from .scan import gated_scan

GATE_OFFSET = 3.0
"""Added to the gate's logit, so that it starts open. Half closed, it would forget within two clips."""


class GraphConvolution(nn.Module):
    """One GCN layer over edges between clips at most `radius` apart, weighted by how alike the clips are."""

    def __init__(self, width: int, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.project = nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = F.layer_norm(x, x.shape[-1:]) * mask[..., None]
        padded = F.pad(normed, (0, 0, self.radius, self.radius))
        neighbours = [padded[:, shift : shift + x.shape[1]] for shift in range(2 * self.radius + 1)]
        edges = [(normed * other).mean(2, keepdim=True).relu() for other in neighbours]
        mixed = torch.stack([edge * other for edge, other in zip(edges, neighbours, strict=True)]).sum(0)
        return x + F.silu(self.project(mixed / torch.stack(edges).sum(0).clamp_min(1e-3)))


class MambaLayer(nn.Module):
    """A Mamba-2 block that scans both ways, with `A` set by the query and each step's state gated."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        inner, self.directions = config.expand * config.width, 1 + config.bidirectional
        self.heads, self.config = inner // config.head_dim, config
        self.sizes = [inner, inner, *[self.directions * size for size in (config.d_state, config.d_state, self.heads)]]
        self.norm = nn.LayerNorm(config.width)
        self.in_proj = nn.Linear(config.width, sum(self.sizes))
        self.conv = nn.Parameter(torch.randn(3, inner) * 0.3 + torch.tensor([[0.0], [1.0], [0.0]]))
        dt = torch.logspace(math.log10(0.03), math.log10(0.5), self.heads)
        self.dt_bias = nn.Parameter(dt.expm1().log().repeat(self.directions))
        self.A_log = nn.Parameter(torch.zeros(self.directions * self.heads))
        self.select = nn.Linear(config.width, self.directions * self.heads, bias=False)
        self.gate = nn.Linear(config.width, self.directions * self.heads) if config.gate != "none" else None
        self.D = nn.Parameter(torch.ones(inner))
        self.out_norm = nn.LayerNorm(inner)
        self.out_proj = nn.Linear(inner, config.width)
        self.dropout = nn.Dropout(config.dropout)
        nn.init.zeros_(self.select.weight)
        if self.gate and config.gate == "matched":  # It starts by opening where the clip matches.
            self.gate.weight.data += 1 / config.width

    def log_gate(self, guide: Tensor) -> Tensor:
        """(batch, length or 1, directions * heads). Without a gate it is 0."""
        if self.gate is None:
            return guide.new_zeros(len(guide), 1, self.directions * self.heads, dtype=torch.float32)
        return F.logsigmoid(self.gate(guide).float() / self.config.gate_temperature + GATE_OFFSET)

    def forward(self, x: Tensor, mask: Tensor, query: Tensor, guide: Tensor) -> Tensor:
        """`query` is (batch, width). `guide`, the gate's input, is (batch, length or 1, width)."""
        z, u, B, C, dt = self.in_proj(self.norm(x)).split(self.sizes, 2)
        u = F.pad(u * mask[..., None], (0, 0, 2 - self.config.bidirectional, int(self.config.bidirectional)))
        u = F.silu(u[:, :-2] * self.conv[0] + u[:, 1:-1] * self.conv[1] + u[:, 2:] * self.conv[2])
        # With a step size of zero the padding adds nothing, so the backward scan enters each video with an empty state.
        dt = F.softplus(dt.float() + self.dt_bias) * mask[..., None]
        A = -(self.A_log + self.select(query).float()).exp()[:, None]
        log_gate = self.log_gate(guide)
        values = u.to(z.dtype).unflatten(2, (self.heads, -1))
        if self.config.bidirectional:
            both = map(_both_ways, (dt, A, B, C, log_gate))
            ahead, back = gated_scan(torch.cat([values, values.flip(1)]), *both).chunk(2)
            y = ahead + back.flip(1)
        else:
            y = gated_scan(values, dt, A, B, C, log_gate)
        return x + self.dropout(self.out_proj(self.out_norm(y.flatten(2) + u * self.D) * F.silu(z)))


def _both_ways(values: Tensor) -> Tensor:
    ahead, back = values.chunk(2, 2)
    return torch.cat([ahead, back.flip(1)])


class AttentionLayer(nn.Module):
    """A Transformer encoder layer, for comparison. As a `longformer`, a clip attends only within a sliding window."""

    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        width, self.heads = config.width, config.attention_heads
        self.window = config.attention_window if config.backbone == "longformer" else None
        self.position = nn.Conv1d(width, width, 3, padding=1, groups=width)
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out_proj = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, x: Tensor, mask: Tensor, query: Tensor, guide: Tensor) -> Tensor:
        placed = x + guide + self.position((x * mask[..., None]).mT).mT
        q, k, v = self.qkv(placed).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        if self.window:
            mixed = sliding_attention(q, k, v, mask, self.window)
        else:
            mixed = F.scaled_dot_product_attention(q, k, v, mask[:, None, None])
        x = x + self.dropout(self.out_proj(mixed.transpose(1, 2).flatten(2)))
        return x + self.dropout(self.mlp(x))


def sliding_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, window: int, scale: float | None = None) -> Tensor:
    """Attention to clips at most `window` away: each block of that many attends to itself and its two neighbours."""
    length = q.shape[2]
    if length <= 3 * window:
        apart = torch.arange(length, device=q.device) - torch.arange(length, device=q.device)[:, None]
        return _attend(q, k, v, (mask[:, None, None] & (apart.abs() <= window)) | (apart == 0), scale)
    pad = -length % window
    q = F.pad(q, (0, 0, 0, pad)).unflatten(2, (-1, window))
    k, v = (F.pad(t, (0, 0, window, window + pad)).unfold(2, 3 * window, window).mT for t in (k, v))
    real = F.pad(mask, (window, window + pad)).unfold(1, 3 * window, window)[:, None, :, None]
    apart = torch.arange(3 * window, device=q.device) - window - torch.arange(window, device=q.device)[:, None]
    allowed = (real & (apart.abs() <= window)) | (apart == 0)
    return _attend(q, k, v, allowed, scale).flatten(2, 3)[:, :, :length]


def _attend(q: Tensor, k: Tensor, v: Tensor, allowed: Tensor, scale: float | None) -> Tensor:
    return (q @ k.mT * (scale or q.shape[-1] ** -0.5)).masked_fill(~allowed, -torch.inf).softmax(-1) @ v


BACKBONES = {"mamba": MambaLayer, "transformer": AttentionLayer, "longformer": AttentionLayer}


def _layer(config: NetworkConfig) -> nn.Module:
    if config.backbone in BACKBONES:
        return BACKBONES[config.backbone](config)
    with blaming("model.backbone", config.backbone):
        if not issubclass(kind := load_part(config.backbone), nn.Module):
            raise UserError("it is not a torch.nn.Module")
        return kind(config)


def try_layer(config: NetworkConfig) -> None:
    """Raises unless one layer of the backbone takes a padded batch forwards and backwards."""
    x, query = torch.randn(2, 7, config.width, requires_grad=True), torch.randn(2, config.width)
    mask = torch.arange(7) < torch.tensor([[7], [3]])
    guide = torch.randn(2, 7 if config.gate in ("timed", "matched") else 1, config.width)
    layer = _layer(config)
    with blaming("model.backbone", config.backbone):
        y = layer(x, mask, query, guide)
        returned = tuple(y.shape) if isinstance(y, Tensor) else f"a {type(y).__name__}"
        if returned != x.shape:
            raise UserError(f"it returned {returned} for {tuple(x.shape)}; a layer keeps (batch, length, width)")
        y.sum().backward()


class Backbone(nn.Module):
    def __init__(self, config: NetworkConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_layer(config) for _ in range(config.layers))
        self.norm = nn.LayerNorm(config.width)

    def forward(self, x: Tensor, mask: Tensor, query: Tensor, guide: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, mask, query, guide)
        return self.norm(x)

    def gate(self, guide: Tensor) -> Tensor | None:
        """(batch, length or 1): the mean of all layers' and heads' gates, or None if no layer has one."""
        gated = [layer for layer in self.layers if isinstance(layer, MambaLayer) and layer.gate]
        if not gated:
            return None
        return torch.cat([layer.log_gate(guide).exp() for layer in gated], 2).mean(2)
