import importlib.util
import logging
import sys
import types

import pytest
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


@pytest.mark.parametrize("length", [1, 2, 31, 32, 33, 100, 257])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 3e-4)])
def test_equals_the_papers_equation_with_gradients(length, dtype, tolerance):
    found, expected = (
        with_gradients(scan.gated_scan, inputs(length, dtype)),
        with_gradients(step_by_step, inputs(length)),
    )
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


def test_the_fold_into_mamba_ssms_reference_gives_the_same_values_and_gradients(monkeypatch):
    if not importlib.util.find_spec("mamba_ssm"):
        pytest.skip("needs mamba-ssm's source")
    # Only its pure PyTorch reference runs here, so the package's own start-up, which wants CUDA, is passed over.
    package = types.ModuleType("mamba_ssm")
    package.__path__ = importlib.util.find_spec("mamba_ssm").submodule_search_locations
    monkeypatch.setitem(sys.modules, "mamba_ssm", package)
    from mamba_ssm.ops.triton.ssd_combined import ssd_chunk_scan_combined_ref

    def folded(x, dt, A, B, C, log_gate):
        return scan.folded_scan(ssd_chunk_scan_combined_ref, x, dt * log_gate.exp(), dt * A + log_gate, B, C)

    # The reference's own gradients overflow once a chunk's decay is large.
    values = inputs(128, torch.float32)
    values[2], values[5] = (values[index].detach().div(8).requires_grad_() for index in (2, 5))
    torch.testing.assert_close(
        with_gradients(folded, values), with_gradients(scan.gated_scan, values), atol=1e-3, rtol=1e-3
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_cuda_equals_the_papers_equation():
    found = with_gradients(scan.gated_scan, inputs(200, torch.float32, head_dim=32, device="cuda"))
    torch.testing.assert_close(found, with_gradients(step_by_step, inputs(200, head_dim=32)), atol=0.1, rtol=0.03)


def test_half_precision_and_a_closed_gate_stay_finite():
    x, dt, A, B, C, log_gate = inputs(300, torch.float16)
    assert scan.gated_scan(x, 100 * dt, 100 * A, B / 100, C, 1000 * log_gate).isfinite().all()


def test_a_broken_mamba_ssm_is_passed_over_and_the_log_says_why(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, "mamba_ssm.ops.triton.ssd_combined", None)
    with caplog.at_level(logging.WARNING):
        assert scan.cuda_kernel.__wrapped__() is None
    assert "mamba-ssm did not load" in caplog.text
