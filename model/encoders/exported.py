"""A text model as `export.py` saved it. Its weights are memory-mapped, and neither its library nor torch is needed."""

import json
import os
import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np

GRAPH, ABOUT, UNSUPPORTED = "model.onnx", "about.json", "unsupported.txt"


class Exported:
    def __init__(self, folder: Path) -> None:
        import onnxruntime

        from .tokens import SavedTokenizer

        about = json.loads((folder / ABOUT).read_bytes())
        self._width, self._style, self._known = about["width"], about["clean"], about["known"]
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
        except Exception:  # The errors of ONNX Runtime and of tokenizers have no narrower class in common.
            shutil.rmtree(folder, ignore_errors=True)
            return None

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        from .tokens import in_batches

        new = [text for text in texts if text not in self._known]
        vectors = in_batches([row.ids for row in self._encode(new)], self._run, self._width)
        found = self._known | dict(zip(new, vectors, strict=True))
        return np.array([found[text] for text in texts], np.float32).reshape(-1, self._width)

    def are_cut(self, texts: Sequence[str]) -> list[bool]:
        return [bool(row.overflowing) for row in self._encode(texts)]

    def _encode(self, texts: Sequence[str]) -> list:
        from .tokens import cleaned

        return self._tokenizer.encode([cleaned(text, self._style) for text in texts]) if texts else []

    def _run(self, ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        given = {"ids": ids, "mask": mask}
        return np.asarray(self._session.run(None, {i.name: given[i.name] for i in self._session.get_inputs()})[0])
