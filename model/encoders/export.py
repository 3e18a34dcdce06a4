"""Saves a model's text half for `Exported`: `python -m ...export ENCODER_CLASS MODEL_FOLDER EXPORT_FOLDER`."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from ...base import platform
from .exported import ABOUT, GRAPH, UNSUPPORTED, Exported
from .hub import Model
from .picture import PictureEncoder
from .sentences import SentenceEncoder
from .texts import TextEncoder
from .tokens import SavedTokenizer

TRIALS = [
    "",
    "A dog",
    " Zoë’s  café_bar: “closed” &amp; EMPTY, 42 times!",
    "Собака бежит 犬が走る 🐕",
    "very long " * 150,
]


def export(encoder: TextEncoder, target: Path) -> None:
    """An export that does not give the library's own vectors is not kept, and `UNSUPPORTED` says why."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(target.parent / "lock", blocking=False):
        if (target / ABOUT).exists():
            return
        for outdated in target.parent.glob("*/"):
            shutil.rmtree(outdated)
        (draft := target.with_name("unfinished")).mkdir()
        try:
            _write(encoder, draft)
            exported = Exported(draft)
            for texts in (TRIALS, TRIALS[1:2]):
                np.testing.assert_allclose(exported.embed(texts), encoder.loaded.embed(texts), atol=1e-4)
        except (OSError, MemoryError):
            shutil.rmtree(draft)
            raise
        except Exception as error:
            shutil.rmtree(draft)
            draft.mkdir()
            (draft / UNSUPPORTED).write_text(repr(error))
        draft.rename(target)


def _write(encoder: TextEncoder, folder: Path) -> None:
    loaded = encoder.loaded
    tokenizer, style = loaded.plain_tokenizer()
    SavedTokenizer.save(tokenizer, folder)
    ids = torch.ones(2, tokenizer.padding["length"] if tokenizer.padding else 8, dtype=torch.long)
    free = dict.fromkeys([0] if tokenizer.padding else [0, 1], torch.export.Dim.AUTO)
    program = torch.export.export(loaded.text, (ids, ids.clone()), dynamic_shapes=(free, free))
    torch.onnx.export(program, f=folder / GRAPH, input_names=["ids", "mask"], external_data=True, optimize=False)
    known = dict(zip(encoder.recurring, loaded.embed(encoder.recurring).tolist(), strict=True))
    (folder / ABOUT).write_text(json.dumps({"width": loaded.width, "clean": style, "known": known}))


if __name__ == "__main__":
    platform.lower_priority()
    kind = {kind.__name__: kind for kind in (PictureEncoder, SentenceEncoder)}[sys.argv[1]]
    export(kind(Model(sys.argv[2])), Path(sys.argv[3]))
