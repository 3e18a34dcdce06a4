"""Trains in this process, or in one process for each GPU through PyTorch's DistributedDataParallel."""

import contextlib
import json
import os
import pickle
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed
import torch.utils.deterministic

from ...base import platform
from ...base.errors import RowError
from ...storage.files import write_atomically
from ..engine.children import Child
from .loop import Job, Progress, Trainer


def train(job: Job, device: str, processes: int, progress: Progress) -> dict[str, Any]:
    if processes == 1:
        with _reproducible(device):
            return Trainer(job, torch.device(device)).run(progress)
    with tempfile.TemporaryDirectory() as name:  # Only this user can read or write it.
        folder = Path(name)
        (folder / "job").write_bytes(pickle.dumps(job))
        loopback = platform.LOOPBACK_INTERFACE
        environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
        environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // processes))
        command = [sys.executable, "-P", "-m", __name__, name, device, str(processes)]
        children = [Child([*command, str(rank)], None, environment) for rank in range(processes)]
        told = None
        try:
            while children[0].running and all(c.running or (folder / str(r)).exists() for r, c in enumerate(children)):
                time.sleep(0.1)
                if (folder / "progress").exists() and told != (told := (folder / "progress").read_bytes()):
                    progress(*json.loads(told))
        finally:
            for child in children:
                child.close()
        if not (folder / "0").exists():
            raise RuntimeError("a training process died; its output is above")
        result = json.loads((folder / "0").read_text())
    if "reason" in result:
        raise RowError(**result)
    return result


@contextlib.contextmanager
def _reproducible(device: str) -> Iterator[None]:
    """Otherwise a CPU's threads add up the gradients of an index in any order. CUDA lacks some of the kernels."""
    before = torch.are_deterministic_algorithms_enabled()
    torch.use_deterministic_algorithms(before or device == "cpu")
    torch.utils.deterministic.fill_uninitialized_memory = False  # pyright: ignore[reportAttributeAccessIssue]
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(before)


def _work(folder: Path, device: str, processes: int, rank: int) -> None:
    def progress(share: float, doing: str) -> None:
        write_atomically(folder / "progress", json.dumps([share, doing]).encode())

    place = torch.device(device, rank) if device == "cuda" else torch.device(device)
    if device == "cuda":
        torch.cuda.set_device(place)
    store = torch.distributed.FileStore(os.fspath(folder / "store"), processes)
    backend = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=store, rank=rank, world_size=processes)
    try:
        with _reproducible(device):
            result = Trainer(pickle.loads((folder / "job").read_bytes()), place, rank, processes).run(progress)
    except RowError as error:
        result = {"reason": error.reason, "message": str(error)}
    (folder / str(rank)).write_text(json.dumps(result))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    import logging

    logging.basicConfig(format="%(message)s")
    logging.getLogger("mamba_vmr").setLevel(logging.INFO)
    _work(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
