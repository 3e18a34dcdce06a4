"""Indexing the picture by shots with SigLIP 2, against a plain PyAV and open_clip loop at a frame a second.

Both run on one core. `MAMBA_VMR_BENCHMARK_INSTRUCTIONS` lists some of `INSTRUCTIONS`, with commas, and
`MAMBA_VMR_BENCHMARK_INPUTS` is a pattern for the names of `INPUTS`.
"""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import torch

from .measure import real_data, report

MODEL = "timm/ViT-B-16-SigLIP2"
INSTRUCTIONS = ["all", "AVX512_CORE_VNNI", "AVX2_VNNI", "AVX2"]
"""What the models' kernels are held to, in oneDNN's names."""
ONLY = os.environ.get("MAMBA_VMR_BENCHMARK_INPUTS", "")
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
    """The libraries read their limits when they start, so each instruction set gets a process."""
    for instructions in os.environ.get("MAMBA_VMR_BENCHMARK_INSTRUCTIONS", ",".join(INSTRUCTIONS)).split(","):
        limits = {} if instructions == "all" else dict.fromkeys(["ONEDNN_MAX_CPU_ISA", "OV_CPU_MAX_ISA"], instructions)
        if instructions.startswith("AVX2"):
            limits |= {"ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
        environment = os.environ | limits | {"OMP_NUM_THREADS": "1"}
        subprocess.run([sys.executable, "-m", __name__, work, instructions], env=environment, check=True)


def measure(work: Path, instructions: str) -> None:
    from mamba_vmr.tasks.engine.encoders import picture_encoder
    from mamba_vmr.tasks.video.embed import embed_video

    from .inputs import dataset

    videos = {name: inputs(work, name) for name in INPUTS if re.search(ONLY, name)}
    if sys.platform == "linux":  # Otherwise FFmpeg would start a thread for each core.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    settings = dataset("reels", encoder__model=MODEL, video__sampling="shots", run__device="cpu")
    encoder = picture_encoder(settings, None)
    stock = Stock(encoder.folder)
    encoder.embed_images(np.zeros((1, 224, 224, 3), np.uint8), "int8")
    report(f"with {instructions} instructions", engine=encoder.engine("int8").chosen)

    def ours(video: Path) -> np.ndarray:
        """The vector that stands for the middle of each second."""
        pieces = [piece for _, piece in embed_video(video, encoder, settings)]
        vectors, starts_s = (np.concatenate([piece[name] for piece in pieces]) for name in ("vectors", "starts_s"))
        return vectors[np.searchsorted(starts_s, np.arange(0.5, pieces[-1]["until_s"]), "right") - 1]

    for name, files in videos.items():
        took = {"stock": 0.0, "ours": 0.0}
        cosines = []
        for video in files:
            found = {}
            for run, embed in {"stock": stock, "ours": ours}.items():
                started = time.process_time()
                found[run] = embed(video)
                took[run] += time.process_time() - started
            cosines += [float(one @ other) for one, other in zip(found["ours"], found["stock"], strict=False)]
        ratio = took["stock"] / took["ours"]
        report(f"{len(cosines)} s of {name}, in CPU seconds", **took, ratio=ratio, mean_cosine=float(np.mean(cosines)))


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


if __name__ == "__main__":
    measure(Path(sys.argv[1]), sys.argv[2])
