"""Saves a model's text half for `Exported`: `python -m ...export ENCODER_CLASS MODEL_FOLDER EXPORT_FOLDER`."""

import gc
import json
import shutil
import sys
from pathlib import Path

import numpy as np
from filelock import FileLock

from .exported import ABOUT, GRAPH, UNSUPPORTED, Exported, is_settled, lock_file
from .hub import Model
from .picture import PictureEncoder
from .saved_tokenizer import SavedTokenizer
from .sentences import SentenceEncoder
from .texts import TextEncoder

ENCODERS = {"PictureEncoder": PictureEncoder, "SentenceEncoder": SentenceEncoder}
TRIAL_TEXTS = [
    "",
    "A dog",
    " Zoë’s  café_bar: “closed” &amp; EMPTY, 42 times!",
    "Собака бежит 犬が走る 🐕",
    "very long " * 150,
]


def export(encoder: TextEncoder, target: Path) -> None:
    """An export that does not give the library's own vectors is not kept, and `UNSUPPORTED` says why."""
    with FileLock(lock_file(target)):
        if is_settled(target):
            return
        for outdated in target.parent.glob("*/"):
            shutil.rmtree(outdated)
        draft = target.with_name("unfinished")
        draft.mkdir()
        try:
            problem = _try_export(encoder, draft)
            if problem:
                target.mkdir()
                (target / UNSUPPORTED).write_text(problem, "utf-8")
            else:
                draft.rename(target)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _try_export(encoder: TextEncoder, folder: Path) -> str | None:
    """Why this model cannot be exported, or None. No file is open afterwards, so Windows can rename the folder."""
    try:
        _write(encoder, folder)
        exported = Exported(folder)
        for texts in (TRIAL_TEXTS, ["A dog"]):
            np.testing.assert_allclose(exported.embed(texts), encoder.loaded.embed(texts), atol=1e-4)
    except (OSError, MemoryError):  # These may pass.
        raise
    except Exception as error:
        return repr(error)
    return None


def _write(encoder: TextEncoder, folder: Path) -> None:
    import torch  # Only now, so that a process which finds the export made has cost nothing.

    loaded = encoder.loaded
    tokenizer, cleaning_style = loaded.plain_tokenizer()
    SavedTokenizer.save(tokenizer, folder)

    any_size = torch.export.Dim.AUTO
    if tokenizer.padding:
        ids = torch.ones(2, tokenizer.padding["length"], dtype=torch.long)
        shape = {0: any_size}
    else:
        ids = torch.ones(2, 8, dtype=torch.long)
        shape = {0: any_size, 1: any_size}
    program = torch.export.export(loaded.text, (ids, ids.clone()), dynamic_shapes=(shape, shape))
    torch.onnx.export(
        program, f=folder / GRAPH, input_names=["ids", "mask"], external_data=True, optimize=False, verbose=False
    )

    known = dict(zip(encoder.recurring, loaded.embed(encoder.recurring).tolist(), strict=True))
    (folder / ABOUT).write_text(json.dumps({"width": loaded.width, "clean": cleaning_style, "known": known}), "utf-8")


if __name__ == "__main__":
    gc.disable()  # The imports and the vocabulary make millions of objects that all stay.
    encoder_class, model_folder, export_folder = sys.argv[1:]
    export(ENCODERS[encoder_class](Model(model_folder)), Path(export_folder))
