"""Tries graphs of a model against its library, for `Engine`: `python -m ...trials FOLDER TRIAL ARGUMENT...`."""

import contextlib
import copy
import json
import math
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock
from PIL import Image, ImageDraw

from ...base.errors import UserError
from .engines import VERDICT, Run, read_verdict
from .graphs import Graph, import_openvino

LEAST_COSINE = {"float": 0.995, "int8": 0.99}
"""Between a graph's output and the float32 reference's, for each of the trial's inputs."""
ROUNDS = 3


class Trial(NamedTuple):
    inputs: np.ndarray
    expected: np.ndarray
    """The library's outputs in float32."""
    plain: Run
    """The library as it runs where no graph is chosen."""
    graphs: dict[str, Any]
    """The candidates, by their names in `LEAST_COSINE`."""


def judge(trial: Trial, folder: Path) -> dict:
    """Keeps the fastest graph that agrees with the reference, unless the plain path is faster still."""
    runs = {"plain": trial.plain}
    cosines = {}
    errors = {}
    for name, graph in trial.graphs.items():
        _delete_graph(folder, name)  # Another process may have mapped a damaged one, so it is not overwritten.
        file = folder / f"{name}.xml"
        import_openvino().save_model(graph, file, compress_to_fp16=False)
        run = Graph(file)
        try:
            cosines[name] = _least_cosine(run(trial.inputs), trial.expected)
        except RuntimeError as error:
            errors[name] = str(error)
            continue
        if cosines[name] >= LEAST_COSINE[name]:
            runs[name] = run

    seconds = _cpu_seconds(runs, trial.inputs)
    fastest = min(seconds, key=lambda name: seconds[name])
    for name in trial.graphs.keys() - {fastest}:
        with contextlib.suppress(PermissionError):  # Windows keeps a file that is mapped.
            _delete_graph(folder, name)
    chosen = None if fastest == "plain" else fastest
    return {"chosen": chosen, "least_cosine": cosines, "cpu_seconds": seconds, "errors": errors}


def _delete_graph(folder: Path, name: str) -> None:
    for file in folder.glob(f"{name}.*"):
        file.unlink()


def _least_cosine(found: np.ndarray, expected: np.ndarray) -> float:
    found, expected = (outputs.reshape(len(outputs), -1) for outputs in (found, expected))
    lengths = np.linalg.norm(found, axis=1) * np.linalg.norm(expected, axis=1)
    return float(((found * expected).sum(1) / lengths).min())


def _cpu_seconds(runs: dict[str, Run], inputs: np.ndarray) -> dict[str, float]:
    """The best of several rounds. Unlike the time that passes, it hardly depends on what else the machine does."""
    seconds = dict.fromkeys(runs, math.inf)
    for _ in range(ROUNDS):
        for name, run in runs.items():
            started = time.process_time()
            run(inputs)
            seconds[name] = min(seconds[name], time.process_time() - started)
    return seconds


def trial_pictures(count: int) -> list[Image.Image]:
    """Clouds with a title and shapes on them. The last is nearly black, where rounding matters most."""
    random = np.random.default_rng(0)
    pictures = []
    for number in range(count):
        grids = [random.integers(0, 256, (side, side, 3), np.uint8) for side in (2, 4, 12, 60)]
        layers = [Image.fromarray(grid).resize((640, 384), Image.Resampling.BICUBIC) for grid in grids]
        picture = Image.fromarray(np.average(np.array(layers), 0, weights=[4, 3, 2, 1]).astype(np.uint8))
        draw = ImageDraw.Draw(picture)
        draw.circle((200 + 30 * number, 220), 70, ("red", "navy", "gold")[number % 3])
        draw.rectangle((380, 160, 460, 330), "white")
        draw.text((150, 40), f"Chapter {number + 1}: the harbour", "white", font_size=32)
        pictures.append(picture)
    pictures[-1] = pictures[-1].point(lambda level: level // 6)
    return pictures


def picture_encoder(model_folder: str, precision: str) -> Trial:
    """With the `precision` `int8`, the graph in float is tried too: it is the faster one on a CPU without VNNI."""
    import torch

    from .conversion import to_graph, with_int8_weights
    from .hub import Model
    from .picture import PictureEncoder

    encoder = PictureEncoder(Model(model_folder))
    in_float32 = PictureEncoder(encoder.model).loaded.pictures
    black = torch.zeros(2, encoder.prepare.height, encoder.prepare.width, 3, dtype=torch.uint8)
    graphs = {"float": to_graph(in_float32, black)}
    if precision == "int8":
        graphs["int8"] = with_int8_weights(graphs["float"])
    batch_size = graphs["float"].input().shape[0]
    pictures = np.stack([encoder.prepare(picture) for picture in trial_pictures(max(3, batch_size))])
    return Trial(pictures, in_float32(torch.tensor(pictures)).numpy(), encoder.embed_images, graphs)


def speech_encoder(model_folder: str) -> Trial:
    """On a rising tone in noise."""
    import torch
    import transformers

    from .conversion import to_graph
    from .speech import SoundEncoder
    from .towers import half_precision
    from .voice import RATE

    times_s = np.arange(20 * RATE) / RATE
    sound = 0.3 * np.sin(500 * times_s**2) + np.random.default_rng(0).normal(0, 0.02, len(times_s))
    extractor: Any = transformers.WhisperFeatureExtractor.from_pretrained(model_folder)
    features = extractor(sound, sampling_rate=RATE, return_tensors="pt").input_features
    in_float32 = SoundEncoder(transformers.WhisperModel.from_pretrained(model_folder, dtype=torch.float32).encoder)
    plain = copy.deepcopy(in_float32).to(half_precision("cpu") or torch.float32)
    inputs = features.numpy()
    return Trial(inputs, in_float32.run(inputs), plain.run, {"float": to_graph(in_float32, features)})


def text_detector() -> Trial:
    from .screen import load_rapidocr

    detector, _ = load_rapidocr(threads=1)
    picture, _ = trial_pictures(2)
    pictures = detector.get_preprocess()(np.asarray(picture))
    graph = import_openvino().Core().read_model(detector.session.session._model_path)
    return Trial(pictures, detector.session(pictures), detector.session, {"float": graph})


TRIALS: dict[str, Callable[..., Trial]] = {
    trial.__name__: trial for trial in (picture_encoder, speech_encoder, text_detector)
}


def main(folder: Path, name: str, arguments: list[str]) -> None:
    # A process that waits here polls so often that a worker's watchdog does not take it for hung.
    with FileLock(folder / "lock", poll_interval=0.01):
        if read_verdict(folder):
            return
        try:
            trial = TRIALS[name](*arguments)
        except (OSError, MemoryError, UserError):  # These may pass.
            raise
        except Exception as error:  # A model may do what cannot be traced or converted.
            verdict = {"chosen": None, "errors": {"conversion": repr(error)}}
        else:
            verdict = judge(trial, folder)
        (folder / VERDICT).write_text(json.dumps(verdict, indent=2), "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3:])
