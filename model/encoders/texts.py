"""Embeds texts with a model's library the first time, and from then on with an export that starts quickly.

`towers.py` runs the libraries, `export.py` writes the export, and `exported.py` runs it.
"""

import atexit
import contextlib
import hashlib
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from filelock import FileLock

from .exported import Exported, is_settled, lock_file
from .hub import Model, changed_ns

EXPORT_VERSION = 2
FEW_TEXTS = 32
"""A GPU repays loading the library only for more texts than this."""


class TextEncoder:
    """The model is loaded when it is first used. `device` is asked only then, because that may import torch."""

    recurring: ClassVar[Sequence[str]] = ()
    """Texts that every start needs. The export holds their vectors."""
    loaded: Any
    """The model as its library runs it."""

    def __init__(self, model: Model, folder: Path, device: Callable[[], str]) -> None:
        self.model = model
        self.folder = folder
        self.device = device
        self.export_folder = self._choose_export_folder()
        self._exported: Exported | None = None
        self._exporter: subprocess.Popen | None = None

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text."""
        if self.exported and (len(texts) <= FEW_TEXTS or self.device() == "cpu"):
            return self.exported.embed(texts)
        vectors = self.loaded.embed(texts)
        self.start_export()
        return vectors

    def start_export(self) -> None:
        """Have the export made in the background, unless it is there or some process is making it."""
        if not self._exporter and not is_settled(self.export_folder) and self._can_lock_export():
            self._exporter = self._start_exporter()

    def finish_export(self) -> None:
        """Wait for the export, whichever process makes it."""
        if not self._exporter and not is_settled(self.export_folder):
            self._exporter = self._start_exporter()
        if self._exporter:
            self._exporter.wait()

    @contextlib.contextmanager
    def exporting(self) -> Iterator[None]:
        """The export is made while the body runs, and is finished at its end. Ctrl-C abandons it."""
        self.start_export()
        try:
            yield
            self.finish_export()
        except KeyboardInterrupt:
            if self._exporter:
                self._exporter.terminate()
            raise

    @property
    def exported(self) -> Exported | None:
        if self._exported is None:
            self._exported = Exported.find(self.export_folder)
        return self._exported

    def _choose_export_folder(self) -> Path:
        """A folder for the model, and in it one for the present state of its files."""
        from huggingface_hub import constants

        if self.model.commit:
            source, files = self.model, []
        else:
            source, files = self.folder.resolve(), sorted(file for file in self.folder.rglob("*") if file.is_file())
        name = f"{Path(self.model.name).name}-{_short_hash([type(self).__name__, source])}"
        state = [EXPORT_VERSION, self.model.commit, [(file.name, changed_ns(file)) for file in files]]
        return Path(constants.HF_ASSETS_CACHE, "mamba-vmr", name, _short_hash(state))

    def _can_lock_export(self) -> bool:
        """False while another process is exporting, and where nothing can be written."""
        try:
            with FileLock(lock_file(self.export_folder), blocking=False):
                return True
        except OSError:
            return False

    def _start_exporter(self) -> subprocess.Popen:
        """Tracing a model patches PyTorch for every thread, so another process does it. It may fail unnoticed."""
        arguments = [type(self).__name__, self.folder, self.export_folder]
        exporter = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.export", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1"},
        )
        atexit.register(_wait_for_export, exporter, self.model.name)
        return exporter


def _wait_for_export(exporter: subprocess.Popen, name: str) -> None:
    if exporter.poll() is None and sys.stderr.isatty():
        print(f"Preparing {name} to start quickly from now on", file=sys.stderr)
    try:
        exporter.wait()
    except KeyboardInterrupt:
        exporter.terminate()


def _short_hash(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]
