"""Whether decoding keeps the library's encoder busy on a GPU."""

from pathlib import Path

import numpy as np
import torch
from mamba_vmr.tasks.engine.encoders import picture_encoder
from mamba_vmr.tasks.engine.settings import Settings
from mamba_vmr.tasks.video.embed import PIECE_CLIPS, embed_video

from .measure import report, seconds


def main(work: Path) -> None:
    from .inputs import film

    if not torch.cuda.is_available():
        return print("not measured: there is no GPU")
    compare("timm/ViT-B-16-SigLIP2", film(work, 720, 300))


def compare(model: str, video: Path) -> None:
    for sampling in ("clips", "shots"):
        sections = {"dataset": {"name": "film"}, "encoder": {"model": model}, "video": {"sampling": sampling}}
        _compare(Settings.model_validate(sections), video)


def _compare(settings: Settings, video: Path) -> None:
    encoder, pieces = picture_encoder(settings), []
    batch = np.random.default_rng(0).integers(
        0, 256, (PIECE_CLIPS, encoder.image_size, encoder.image_size, 3), np.uint8
    )
    alone = PIECE_CLIPS / seconds(lambda: encoder.embed_images(batch), 5)
    took = seconds(lambda: pieces.extend(piece for _, piece in embed_video(video, encoder, settings)), 1, False)
    fed = sum(len(piece["vectors"]) for piece in pieces) / took
    report(
        f"720p by {settings.video.sampling}, frames a second",
        encoder_alone=alone,
        indexing=fed,
        busy_percent=100 * fed / alone,
        times_real_time=pieces[-1]["until_s"] / took,
    )
