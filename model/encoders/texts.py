"""Embeds texts with a model's library the first time, and from then on with a copy that starts quickly."""

import atexit
import hashlib
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from .exported import UNSUPPORTED, Exported
from .hub import Model

EXPORT_VERSION = 1
FEW = 32
"""A GPU repays loading the library only for more texts than this."""


class TextEncoder:
    """The model is loaded when it is first used. `device` is asked only then, because that imports torch."""

    recurring: ClassVar[Sequence[str]] = ()
    """Texts that every start needs. The export holds their vectors."""
    loaded: Any
    """The model as its library runs it."""

    def __init__(self, model: Model, folder: Path, device: Callable[[], str]) -> None:
        from huggingface_hub import constants

        self.model, self.folder, self.device = model, folder, device
        files = [] if model.commit else sorted(file for file in folder.rglob("*") if file.is_file())
        state = [EXPORT_VERSION, model.commit, [(file.name, file.stat().st_ctime_ns) for file in files]]
        place = _short([type(self).__name__, model if model.commit else folder.resolve()])
        self.export_folder = Path(
            constants.HF_ASSETS_CACHE, "mamba-vmr", f"{Path(model.name).name}-{place}", _short(state)
        )
        self._exported: Exported | None = None
        self._exporter: subprocess.Popen | None = None

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """A unit vector for each text."""
        if self.exported and (len(texts) <= FEW or self.device() == "cpu"):
            return self.exported.embed(texts)
        vectors = self.loaded.embed(texts)
        if not (self.exported or self._exporter or (self.export_folder / UNSUPPORTED).exists()):
            # Tracing a model patches PyTorch for every thread, so another process does it.
            command = [sys.executable, "-P", "-m", f"{__package__}.export", type(self).__name__, self.folder]
            quiet = subprocess.DEVNULL
            self._exporter = subprocess.Popen([*command, self.export_folder], stdin=quiet, stdout=quiet, stderr=quiet)
            atexit.register(_finish, self._exporter, self.model.name)
        return vectors

    @property
    def exported(self) -> Exported | None:
        self._exported = self._exported or Exported.find(self.export_folder)
        return self._exported


def _finish(exporter: subprocess.Popen, name: str) -> None:
    if exporter.poll() is None and sys.stderr.isatty():
        print(f"Preparing {name} to start quickly from now on", file=sys.stderr)
    try:
        exporter.wait()
    except KeyboardInterrupt:
        exporter.terminate()


def _short(content: object) -> str:
    return hashlib.sha256(repr(content).encode()).hexdigest()[:12]
