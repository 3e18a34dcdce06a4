import importlib.util
import json
import logging
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from mamba_vmr.model.network import scan
from support.scans import inputs, step_by_step, with_gradients

needs_mamba_ssm = pytest.mark.skipif(not importlib.util.find_spec("mamba_ssm"), reason="needs `make mamba-ssm`")


def on_the_cpu(task, **environment):
    command, tests = [sys.executable, "-m", "support.scans", task], Path(__file__).parents[1]
    return json.loads(subprocess.check_output(command, cwd=tests, env=os.environ | environment))


@pytest.mark.parametrize("length", [1, 2, 31, 32, 33, 100, 257])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 3e-4)])
def test_equals_the_papers_equation_with_gradients(length, dtype, tolerance):
    found, expected = (
        with_gradients(scan.gated_scan, inputs(length, dtype)),
        with_gradients(step_by_step, inputs(length)),
    )
    torch.testing.assert_close(found, expected, atol=tolerance, rtol=tolerance)


@needs_mamba_ssm
def test_the_triton_kernel_in_tritons_interpreter_equals_the_papers_equation_with_gradients():
    errors = on_the_cpu("interpret", TRITON_INTERPRET="1")
    assert len(errors["70"]) == 7 and max(errors["1"] + errors["70"]) < 1e-3, errors


@needs_mamba_ssm
def test_the_triton_kernels_compile_for_an_h100():
    built = on_the_cpu("compile")
    assert {"_chunk_scan_fwd_kernel", "_chunk_cumsum_bwd_kernel"} <= set(built) and set(built.values()) == {"sm_90a"}


@needs_mamba_ssm
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("length", [1, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 0.02), (torch.bfloat16, 0.1)])
def test_on_cuda_the_triton_kernel_equals_the_papers_equation(length, dtype, tolerance):
    assert scan.cuda_kernel()
    found = with_gradients(scan.gated_scan, inputs(length, dtype, head_dim=32, device="cuda"))
    for own, expected in zip(found, with_gradients(step_by_step, inputs(length, head_dim=32)), strict=True):
        assert (own - expected).abs().max() < tolerance * expected.abs().max().clamp_min(1)


def test_half_precision_and_a_closed_gate_stay_finite():
    x, dt, A, B, C, log_gate = inputs(300, torch.float16)
    assert scan.gated_scan(x, 100 * dt, 100 * A, B / 100, C, 1000 * log_gate).isfinite().all()


@pytest.mark.parametrize("error", ["ImportError", "AttributeError", "AssertionError"])
def test_a_broken_mamba_ssm_is_passed_over_and_the_log_says_why(tmp_path, monkeypatch, caplog, error):
    (tmp_path / "mamba_ssm").mkdir()
    (tmp_path / "mamba_ssm/__init__.py").touch()
    (tmp_path / "mamba_ssm/ops.py").write_text(f"raise {error}('built for another torch')")
    monkeypatch.syspath_prepend(tmp_path)
    for name in [name for name in sys.modules if name.startswith("mamba_ssm")]:
        monkeypatch.delitem(sys.modules, name)
    scan.import_alone.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert scan.cuda_kernel.__wrapped__() is None
    assert "built for another torch" in caplog.text and "mamba_ssm" not in sys.modules
