"""A first search, and texts to vectors, against open_clip used the stock way, and the cost of the training input."""

import json
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from .measure import COMMAND, process, real_data, report, seconds


def main(work: Path) -> None:
    from mamba_vmr.tasks.engine.encoders import picture_encoder

    from .inputs import dataset, film

    stock, found = Stock(), {}
    clip = picture_encoder(dataset("reels"))
    video = film(work, 720, 600)
    with tempfile.TemporaryDirectory() as empty:
        ours, _ = process(COMMAND, "search", "a robot", video, "--workspace", empty)
    baseline = min(process(sys.executable, "-m", __name__, video, f"with_{name}")[0] for name in ("pyav", "decord"))
    report("a first search of 600 s of 720p, in seconds", ours=ours, stock_script=baseline, ratio=baseline / ours)

    lines = (real_data() / "tvr/tvr_val_release.jsonl").read_text().splitlines()[:512]
    texts = [json.loads(line)["desc"] for line in lines]
    ours = seconds(lambda: found.update(ours=clip.embed_texts(texts)), 3)
    baseline = seconds(lambda: found.update(stock=stock.texts(texts)), 1, False)
    difference = float(np.abs(found["ours"] - found["stock"]).max())
    report(
        "512 TVR queries, in seconds", ours=ours, stock=baseline, ratio=baseline / ours, largest_difference=difference
    )
    training_input(work)


def training_input(work: Path) -> None:
    from mamba_vmr.storage.workspace import Workspace
    from mamba_vmr.tasks.pipeline import graph
    from mamba_vmr.tasks.pipeline.run import Pipeline
    from mamba_vmr.tasks.training.loop import Job, Trainer

    from .inputs import dataset

    settings, workspace = dataset("charades", train__seed=99), Workspace(work / "workspace")
    Pipeline(settings, workspace, graph.with_ancestors(["train"])[:-1], kind="pilot").run()
    examples, _ = Pipeline(settings, workspace).tallies["train"].todo[0].input
    trainer = Trainer(
        Job(workspace, "", settings.model.network, settings.recipe, True, **examples, about={}), torch.device("cpu")
    )
    batches = []
    loading = seconds(lambda: batches.append(list(trainer.batches.epoch(0, trainer.device))), 1)

    def steps() -> None:
        for batch in batches.pop():
            trainer.model(*batch).backward()
            trainer.optimizer.step()

    stepping = seconds(steps, 1)
    report("an epoch of Charades, in seconds", input=loading, steps=stepping, percent_on_top=100 * loading / stepping)


class Stock:
    """open_clip's own preprocessing in a plain loop, in batches of 32, at one frame a second."""

    def __init__(self) -> None:
        import open_clip

        self.model, _, self.preprocess = open_clip.create_model_and_transforms(
            "ViT-B-32-quickgelu", pretrained="openai"
        )
        self.tokenizer = open_clip.get_tokenizer("ViT-B-32-quickgelu")
        self.model.eval()

    def with_pyav(self, path: Path) -> np.ndarray:
        import av

        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.thread_type, rate = "AUTO", round(stream.average_rate)
            return self._images(f.to_image() for i, f in enumerate(container.decode(stream)) if i % rate == rate // 2)

    def with_decord(self, path: Path) -> np.ndarray:
        import decord
        from PIL import Image

        reader = decord.VideoReader(str(path))
        rate = round(reader.get_avg_fps())
        return self._images(Image.fromarray(reader[index].asnumpy()) for index in range(rate // 2, len(reader), rate))

    @torch.inference_mode()
    def texts(self, texts: list[str]) -> np.ndarray:
        return torch.cat(
            [self.model.encode_text(part, normalize=True) for part in self.tokenizer(texts).split(32)]
        ).numpy()

    @torch.inference_mode()
    def _images(self, images: Iterator[Any]) -> np.ndarray:
        pixels = torch.stack([self.preprocess(image) for image in images])
        return torch.cat([self.model.encode_image(part, normalize=True) for part in pixels.split(32)]).numpy()


if __name__ == "__main__":
    script = Stock()
    print((getattr(script, sys.argv[2])(Path(sys.argv[1])) @ script.texts(["a robot"]).T).argmax())
