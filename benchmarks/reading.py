"""What reading on-screen text adds to indexing the picture, on footage that has no text."""

import subprocess
import time
from pathlib import Path

from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.demand import Row
from mamba_vmr.tasks.tracks.read_screen import ReadScreen
from mamba_vmr.tasks.video.embed_videos import EmbedVideos

from .inputs import dataset
from .measure import real_data, report
from .pictures import MODEL

UPSCALED = "-an -vf scale=-2:1080,setsar=1,noise=alls=4:allf=t -r 30 -c:v libx264"
KINDS = {
    "1080p, a key frame a second": (["001YG", "TJZ0P"], "-preset ultrafast -b:v 15M -g 30"),
    "1080p, a key frame in 8 s": (["TJZ0P"], "-preset superfast -b:v 6M -g 250"),
}


def main(work: Path) -> None:
    (workspace := Workspace(work / "reading")).create()
    settings = dataset("reels", encoder__model=MODEL, video__sampling="shots", run__device="cpu")
    pictures, screen = EmbedVideos(settings, workspace), ReadScreen(settings, workspace)
    # The two from ActivityNet are left out: one shows banners.
    home = sorted((real_data() / "uncut/videos").glob("[!v]*.mp4"))
    groups = {"home videos, 360p, key frames up to 18 s apart": home[::2]}
    for kind, (names, options) in KINDS.items():
        groups[kind] = [work / f"{kind} {name}.mp4" for name in names]
        for name, file in zip(names, groups[kind], strict=True):
            if not file.exists():
                source = ["-i", real_data() / f"uncut/videos/{name}.mp4"]
                subprocess.run(["ffmpeg", "-v", "error", *source, *f"{UPSCALED} {options}".split(), file], check=True)
    for stage in (pictures, screen):
        list(stage.compute([Row("", "", home[-1])]))
    for name, videos in groups.items():
        picture_s = reading_s = lines = 0
        for video in videos:
            started = time.process_time()
            list(pictures.compute([Row("", "", video)]))
            between = time.process_time()
            lines += screen.read(video).lines
            picture_s, reading_s = picture_s + between - started, reading_s + time.process_time() - between
        report(
            f"{name}, in CPU seconds", picture=picture_s, reading=reading_s, share=reading_s / picture_s, lines=lines
        )
