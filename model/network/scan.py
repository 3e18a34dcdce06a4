"""The gated selective scan, `h = g * (exp(dt * A) * h + dt * B * x)` and `y = C h`, with one gate per head."""

import functools
import logging
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ...base.imports import import_alone

log = logging.getLogger(__name__)

CHUNK = 32
KERNELS = "mamba_ssm.ops.triton.ssd_combined"
"""Imported alone: its package needs a C++ extension that does not build against this torch."""


def gated_scan(x: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor, log_gate: Tensor) -> Tensor:
    """Scan `x` (batch, length, heads, head_dim) from left to right.

    `B` and `C` are (batch, length, d_state). `dt` is (batch, length, heads); `A`, which is negative, and `log_gate`
    broadcast to it.
    """
    # Decays are summed over many steps, which half precision turns into NaN.
    log_decay = dt.float() * A.float() + log_gate.float() if x.dtype != torch.float64 else dt * A + log_gate
    weight = dt * log_gate.exp()
    kernel = cuda_kernel() if x.is_cuda else None
    if kernel is not None:
        return folded_scan(kernel, x, weight, log_decay, B, C)
    with torch.autocast(x.device.type, enabled=False):
        dtype = log_decay.dtype
        return chunked_scan((x * weight[..., None]).to(dtype), log_decay, B.to(dtype), C.to(dtype)).to(x.dtype)


def folded_scan(
    kernel: Callable[..., Tensor], x: Tensor, weight: Tensor, log_decay: Tensor, B: Tensor, C: Tensor
) -> Tensor:
    """Run Mamba-2's ungated `kernel` with `A = -1`, so that its step size carries the whole gated decay."""
    step = (-log_decay).clamp_min(1e-12)
    scaled = (x * (weight / step)[..., None]).to(x.dtype)
    A = step.new_full((x.shape[2],), -1.0)
    return kernel(scaled, step, A, B[:, :, None].to(x.dtype), C[:, :, None].to(x.dtype), 64)


def chunked_scan(x: Tensor, log_decay: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """`h = exp(log_decay) * h + B x`: matrix products within chunks, and a recurrence over the chunks' states."""
    batch, length, heads, head_dim = x.shape
    chunks = -(-length // CHUNK)
    size = -(-length // chunks)
    pad = chunks * size - length
    x = F.pad(x, (0, 0, 0, 0, 0, pad)).view(batch, chunks, size, heads, head_dim)
    B, C = (F.pad(t, (0, 0, 0, pad)).view(batch, chunks, size, -1) for t in (B, C))
    total = F.pad(log_decay, (0, 0, 0, pad)).view(batch, chunks, size, heads).cumsum(2)

    by_head = total.transpose(2, 3)
    # The upper clamp keeps the masked half finite. The lower one avoids denormal numbers, which are slow on a CPU.
    decay = (by_head[..., :, None] - by_head[..., None, :]).clamp(-60, 0).exp()
    y = ((decay * (C @ B.mT).tril()[:, :, None]) @ x.transpose(2, 3)).transpose(2, 3)

    if chunks > 1:
        to_end = (total[:, :, -1:] - total).clamp_min(-60).exp()
        added = (B.mT @ (x * to_end[..., None]).flatten(3)).unflatten(3, (heads, head_dim))
        from_start = total.clamp_min(-60).exp()
        states = [torch.zeros_like(added[:, 0])]
        for kept, new in zip(from_start[:, :-1, -1, None, :, None].unbind(1), added[:, :-1].unbind(1), strict=True):
            states.append(torch.addcmul(new, kept, states[-1]))
        y = y + (C @ torch.stack(states, 1).flatten(3)).view_as(x) * from_start[..., None]
    return y.reshape(batch, chunks * size, heads, head_dim)[:, :length]


def largest_error(device: str) -> float:
    """How far the scan on `device` and its gradients are from those in float64, as a share of their largest value."""
    random = torch.Generator().manual_seed(0)
    x, dt, A, B, C, gate = (torch.randn(2, 200, *s, generator=random) for s in ([4, 32], [4], [4], [16], [16], [4]))

    def results(device: str, dtype: torch.dtype) -> list[Tensor]:
        inputs = [t.to(device, dtype).requires_grad_() for t in (x, dt.sigmoid(), -A.exp(), B, C, F.logsigmoid(gate))]
        y = gated_scan(*inputs)
        return [t.detach().cpu() for t in (y, *torch.autograd.grad(y.square().sum(), inputs))]

    pairs = zip(results("cpu", torch.float64), results(device, torch.float32), strict=True)
    return float(torch.stack([(found - exact).abs().max() / exact.abs().max() for exact, found in pairs]).max())


@functools.cache
def cuda_kernel() -> Callable[..., Tensor] | None:
    """mamba-ssm's Triton scan, or None if it cannot be loaded."""
    try:
        return import_alone(KERNELS).mamba_chunk_scan_combined
    except Exception as error:  # Its imports compile code and probe the driver, and may raise anything.
        log.warning("Using the PyTorch scan, because mamba-ssm did not load (`make mamba-ssm` installs it): %r", error)
        return None
