"""Training curves in TensorBoard's format."""

import tempfile
import time
from pathlib import Path

from tensorboardX import SummaryWriter

from ...storage.workspace import Workspace


def save_curves(workspace: Workspace, folder: str, history: list[dict[str, float]]) -> None:
    """One file for all epochs so far, so that a resumed run has each epoch once."""
    clock = time.time() - sum(record["seconds"] for record in history)
    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for record in history:
                clock += record["seconds"]
                for name in record.keys() - {"epoch"}:
                    split = "train" if name in ("loss", "seconds") else "val"
                    writer.add_scalar(f"{split}/{name.replace('@', '_')}", record[name], int(record["epoch"]), clock)
        workspace.write(f"{folder}/events.out.tfevents.0", next(Path(scratch).iterdir()).read_bytes())
