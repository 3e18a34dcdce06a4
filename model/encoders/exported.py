"""A text model as `export.py` saved it. Its weights are memory-mapped, and neither its library nor torch is needed."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...base.errors import is_our_bug

GRAPH = "model.onnx"
ABOUT = "about.json"
"""The vectors' width, how texts are cleaned, and the vectors of the encoder's recurring texts."""
UNSUPPORTED = "unsupported.txt"
"""It stands in place of an export that failed, and says why."""


def is_settled(folder: Path) -> bool:
    """Whether the export is there, or is known to be impossible."""
    return (folder / ABOUT).exists() or (folder / UNSUPPORTED).exists()


def lock_file(folder: Path) -> Path:
    """It is held by the one process that is exporting the model."""
    return folder.parent / "lock"


class Exported:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        from .saved_tokenizer import SavedTokenizer

        about = json.loads((folder / ABOUT).read_bytes())
        self._width = about["width"]
        self._cleaning_style = about["clean"]
        self._known_vectors = about["known"]
        self._tokenizer = SavedTokenizer(folder)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        options.log_severity_level = 4
        options.add_session_config_entry("session.disable_prepacking", "1")  # It would copy all of the weights.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(folder / GRAPH, options, ["CPUExecutionProvider"])

    @staticmethod
    def find(folder: Path) -> "Exported | None":
        """A damaged export is deleted, to be made again."""
        if not (folder / ABOUT).exists():
            return None
        try:
            return Exported(folder)
        except Exception as error:  # The errors of ONNX Runtime and of tokenizers have no narrower class in common.
            if is_our_bug(error):
                raise
        shutil.rmtree(folder, ignore_errors=True)
        return None

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        from .tokens import in_batches

        new_texts = [text for text in texts if text not in self._known_vectors]
        new_vectors = in_batches([encoding.ids for encoding in self._encode(new_texts)], self._run, self._width)
        vectors = self._known_vectors | dict(zip(new_texts, new_vectors, strict=True))
        return np.array([vectors[text] for text in texts], np.float32).reshape(-1, self._width)

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        return [bool(encoding.overflowing) for encoding in self._encode(texts)]

    def _encode(self, texts: Sequence[str]) -> list:
        from .tokens import cleaned

        return self._tokenizer.encode([cleaned(text, self._cleaning_style) for text in texts]) if texts else []

    def _run(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        available = {"ids": ids, "mask": mask}
        inputs = {graph_input.name: available[graph_input.name] for graph_input in self._session.get_inputs()}
        return np.asarray(self._session.run(None, inputs)[0])
