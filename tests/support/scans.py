"""The scan's reference, and mamba-ssm's real kernels without a GPU: `python -m support.scans interpret|compile`."""

import contextlib
import json
import sys
import types

import torch
from mamba_vmr.model.network import scan


def inputs(length, dtype=torch.float64, heads=3, head_dim=4, device="cpu"):
    random = torch.Generator().manual_seed(length)

    def draw(*shape):
        return torch.randn(2, *shape, generator=random, dtype=torch.float64)

    values = [draw(length, heads, head_dim), draw(length, heads).sigmoid(), -draw(1, heads).exp()]
    values += [draw(length, 16), draw(length, 16), torch.nn.functional.logsigmoid(2 + 2 * draw(length, heads))]
    return [value.to(device, dtype).requires_grad_() for value in values]


def step_by_step(x, dt, A, B, C, log_gate):
    """The paper's equation, one clip at a time."""
    state, outputs = 0, []
    for t in range(x.shape[1]):
        decay, added = (dt[:, t] * A[:, 0]).exp(), dt[:, t, :, None, None] * x[:, t, ..., None] * B[:, t, None, None]
        state = log_gate[:, t, :, None, None].exp() * (decay[..., None, None] * state + added)
        outputs.append((state * C[:, t, None, None]).sum(3))
    return torch.stack(outputs, 1)


def with_gradients(function, values):
    output = function(*values)
    weights = torch.linspace(-1, 1, output.numel()).view(output.shape).to(output)
    return [tensor.double().cpu() for tensor in (output, *torch.autograd.grad((output * weights).sum(), values))]


def by_kernel(x, dt, A, B, C, log_gate):
    log_decay = dt.float() * A.float() + log_gate.float()
    return scan.folded_scan(scan.cuda_kernel(), x, dt * log_gate.exp(), log_decay, B, C)


def without_a_card():
    """Tuning times each configuration on a card, so only the last, which is the smallest, is kept."""
    import triton

    tune = triton.autotune
    triton.autotune = lambda configs, **options: tune(configs[-1:], **options)
    torch.cuda.device = lambda _: contextlib.nullcontext()
    torch.cuda.get_device_properties = lambda _: types.SimpleNamespace(multi_processor_count=1)


def interpret():
    """For each length, the largest error of the output and of each gradient, as a share of the largest value."""
    errors = {}
    for length in (1, 70):
        found = with_gradients(by_kernel, inputs(length, torch.float32, heads=2))
        expected = with_gradients(step_by_step, inputs(length, heads=2))
        errors[length] = [
            float((a - b).abs().max() / b.abs().max().clamp_min(1)) for a, b in zip(found, expected, strict=True)
        ]
    return errors


def compile():
    """The architecture of each kernel that a training step in bfloat16 launches."""
    import triton
    from triton.backends.compiler import GPUTarget

    h100 = types.SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", 90, 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda _: 0,
    )
    triton.runtime.driver.set_active(h100)
    run, built = triton.JITFunction.run, {}

    def only_compile(self, *arguments, **options):
        kernel = run(self, *arguments, **options | {"warmup": True})
        built[kernel.name] = kernel.asm["cubin"] and kernel.asm["ptx"].split(".target ")[1].split()[0]

    triton.JITFunction.run = only_compile
    with_gradients(by_kernel, inputs(70, torch.bfloat16, head_dim=32))
    return built


if __name__ == "__main__":
    without_a_card()
    print(json.dumps(globals()[sys.argv[1]]()))
