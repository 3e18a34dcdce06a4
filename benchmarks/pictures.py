"""Indexing the picture by shots with SigLIP 2, against a plain PyAV and open_clip loop at a frame a second."""

import subprocess
import time
from pathlib import Path
from unittest import mock

import av
import numpy as np
import torch

from .measure import real_data, report

MODEL = "timm/ViT-B-16-SigLIP2"
H264 = "-vf scale=1280:720,setsar=1 -c:v libx264 -preset veryfast"
# Grain keeps the bit rate of upscaled footage near a camera's.
HEVC = "-vf scale=3840:2160,setsar=1,noise=alls=6:allf=t -r 30 -c:v libx265 -preset ultrafast -b:v 25M -x265-params"
INPUTS = {
    "720p, edited": [("films/tears_of_steel.webm", f"-ss 24 -t 32 {H264}"), ("talks/w3c_keyboard.mp4", "-c copy")],
    "720p, unedited": [(f"uncut/videos/{name}.mp4", H264) for name in ("001YG", "TJZ0P")],
    "4K HEVC, a key frame each second": [("uncut/videos/3MSZA.mp4", f"-t 8 {HEVC} keyint=30:log-level=error")],
    "4K HEVC, one key frame": [("uncut/videos/3MSZA.mp4", f"-t 4 {HEVC} log-level=error")],
}


def inputs(work: Path, name: str) -> list[Path]:
    files = [work / f"{name} {number}.mp4" for number in range(len(INPUTS[name]))]
    for file, (source, options) in zip(files, INPUTS[name], strict=True):
        if not file.exists():
            command = ["ffmpeg", "-v", "error", "-y", "-i", real_data() / source, "-an", *options.split()]
            subprocess.run([*command, work / "unfinished.mp4"], check=True)
            (work / "unfinished.mp4").rename(file)
    return files


def main(work: Path) -> None:
    from mamba_vmr.model.encoders import towers
    from mamba_vmr.model.encoders.picture import PictureEncoder
    from mamba_vmr.tasks.engine.encoders import picture_encoder
    from mamba_vmr.tasks.video.embed import embed_video

    from .inputs import dataset

    settings = dataset("reels", encoder__model=MODEL, video__sampling="shots")
    encoder = picture_encoder(settings, None)
    plain, stock, black = PictureEncoder(encoder.model), Stock(encoder.folder), np.zeros((1, 224, 224, 3), np.uint8)
    encoder.embed_images(black)
    with mock.patch.object(towers, "half_precision", lambda _: None):
        plain.embed_images(black)

    def ours(video: Path, encoder: PictureEncoder) -> np.ndarray:
        """The vector that stands for the middle of each second."""
        pieces = [piece for _, piece in embed_video(video, encoder, settings)]
        vectors, starts_s = (np.concatenate([piece[name] for piece in pieces]) for name in ("vectors", "starts_s"))
        return vectors[np.searchsorted(starts_s, np.arange(0.5, pieces[-1]["until_s"]), "right") - 1]

    runs = {"stock": stock, "ours": lambda video: ours(video, encoder), "float32": lambda video: ours(video, plain)}
    for name in INPUTS:
        wall, cpu, cosines = dict.fromkeys(runs, 0.0), dict.fromkeys(runs, 0.0), []
        for video in inputs(work, name):
            found = {}
            for run, embed in runs.items():
                started = time.perf_counter(), time.process_time()
                found[run] = embed(video)
                wall[run] += time.perf_counter() - started[0]
                cpu[run] += time.process_time() - started[1]
            cosines += [float(own @ other) for own, other in zip(found["ours"], found["stock"], strict=False)]
        for clock, took in (("seconds", wall), ("CPU seconds", cpu)):
            ratios = {"ratio": took["stock"] / took["ours"], "float32_ratio": took["stock"] / took["float32"]}
            report(f"{len(cosines)} s of {name}, in {clock}", **took, **ratios, mean_cosine=float(np.mean(cosines)))


class Stock:
    """open_clip's own preprocessing in a plain loop, in batches of 16, at one frame a second."""

    def __init__(self, folder: Path) -> None:
        import open_clip

        self.model, _, self.preprocess = open_clip.create_model_and_transforms(f"local-dir:{folder}")
        self.model.eval()

    @torch.inference_mode()
    def __call__(self, path: Path) -> np.ndarray:
        with av.open(str(path)) as container:
            stream = container.streams.video[0]
            stream.thread_type, rate = "AUTO", round(stream.average_rate)
            images = (frame.to_image() for n, frame in enumerate(container.decode(stream)) if n % rate == rate // 2)
            pixels = torch.stack([self.preprocess(image) for image in images])
        return torch.cat([self.model.encode_image(part, normalize=True) for part in pixels.split(16)]).numpy()
