"""PyTorch's answers are stood in for, in the form that its source gives them."""

import subprocess
import sys
import warnings
from types import SimpleNamespace

import pytest
import torch
from mamba_vmr.base import platform
from mamba_vmr.base.errors import UserError
from mamba_vmr.tasks.engine import cards, devices

OLD_DRIVER = (
    "CUDA initialization: The NVIDIA driver on your system is too old (found version 12040). Please update your GPU "
    "driver by downloading and installing a new version."
)
CAPABILITIES = {"V100": (7, 0), "A10": (8, 6), "H100": (9, 0), "Future": (13, 0)}


def settings(device="auto"):
    return SimpleNamespace(run=SimpleNamespace(device=device, scheduler=None))


@pytest.fixture
def machine(monkeypatch):
    def forget():
        for function in (devices.nvidia_cards, devices.apple_gpu, devices._best_device):
            function.cache_clear()

    def equip(*names, cuda_starts=True, warning=None):
        def is_available():
            if warning:
                warnings.warn(warning, stacklevel=1)
            return cuda_starts and bool(names)

        def properties(number):
            major, minor = CAPABILITIES[names[number]]
            return SimpleNamespace(name=names[number], major=major, minor=minor, uuid=f"id-{number}")

        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.version, "cuda", "13.0")
        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(names))
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_90", "sm_120", "compute_120"])
        monkeypatch.setattr(platform, "MAY_HAVE_APPLE_GPU", False)

    forget()
    yield equip
    forget()


@pytest.fixture
def said(monkeypatch):
    lines = []
    monkeypatch.setattr(devices.log, "warning", lambda text, *values: lines.append(text % values))
    return lines


@pytest.mark.parametrize(
    ("card", "options", "cause"),
    [
        ("H100", {"cuda_starts": False, "warning": OLD_DRIVER}, "driver on your system is too old"),
        ("H100", {"cuda_starts": False}, "check its driver"),
        ("V100", {}, "no kernels for the V100"),
    ],
)
def test_a_card_that_cuda_cannot_use_gives_the_cpu_and_one_line(machine, said, card, options, cause):
    machine(card, **options)
    assert [devices.device(settings()) for _ in range(2)] == ["cpu", "cpu"]
    assert devices.gpu_count() == 0 and cards.visible(settings()) == []
    assert len(said) == 1 and cause in said[0] and "\n" not in said[0]
    with pytest.raises(UserError, match=cause):
        devices.device(settings("cuda"))


def test_only_the_cards_with_kernels_are_used(machine, said):
    machine("Future", "H100", "A10", "V100")
    assert devices.device(settings()) == "cuda" and said == []
    assert cards.visible(settings()) == ["id-0", "id-1", "id-2"]


def test_apples_gpu_encodes_but_trains_only_when_it_is_named(machine, monkeypatch):
    machine()
    ones = torch.ones
    monkeypatch.setattr(platform, "MAY_HAVE_APPLE_GPU", True)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", lambda size, device: ones(size))
    assert (devices.device(settings()), devices.training_device(settings())) == ("mps", "cpu")
    assert devices.training_device(settings("mps")) == "mps" and cards.visible(settings()) == []


@pytest.mark.skipif(platform.has_cuda_driver() or platform.MAY_HAVE_APPLE_GPU, reason="needs a machine without a GPU")
def test_a_machine_without_a_gpu_does_not_import_torch_to_find_out():
    script = (
        "import sys; from mamba_vmr.tasks.engine import devices; print(devices._best_device(), 'torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["cpu", "False"]
