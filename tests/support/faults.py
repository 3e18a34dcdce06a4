"""Worker processes that start quickly, note what they decode, and crash or hang on the files that a test names."""

import contextlib
import dataclasses
import faulthandler
import hashlib
import os
import time
import zlib
from collections import Counter
from pathlib import Path

import av
import numpy as np
from mamba_vmr.model.encoders.picture import PictureEncoder
from mamba_vmr.tasks.engine import pieces
from mamba_vmr.tasks.tracks.table import TRACKS
from mamba_vmr.tasks.video import embed
from mamba_vmr.tasks.video.embed_videos import EmbedVideos

FOLDER_VARIABLE = "MAMBA_VMR_TEST_FAULTS"


class Faults:
    """The test's side. It talks to the workers through files."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        folder.mkdir()
        monkeypatch.setenv(FOLDER_VARIABLE, str(folder))
        monkeypatch.setitem(TRACKS, "picture", dataclasses.replace(TRACKS["picture"], stage=QuickPictures))
        _patch(monkeypatch.setattr)

    def set(self, name, fault):
        """`crash`, `block`, `spin` or `raise` when a file of this name is opened; or `kill` once, or `slow`, later."""
        (self.folder / f"{name}.fault").write_text(fault)

    def clear(self):
        for file in self.folder.glob("*.fault"):
            file.unlink()

    def log(self, event):
        """For `open` and `decode`: the file's name, its hash, the time from which it was decoded, and the process."""
        file = self.folder / f"{event}.log"
        return [line.split("\t") for line in file.read_text().splitlines()] if file.exists() else []

    def names(self, event):
        return [name for name, *_ in self.log(event)]

    def decodings_from_the_start(self):
        return Counter(content for _, content, from_s, _ in self.log("decode") if float(from_s) == 0)


class QuickPictures(EmbedVideos):
    """Unpickling it prepares a worker."""

    def __setstate__(self, state):
        self.__dict__.update(state)
        if av.open.__module__ != __name__:
            _patch(setattr)
            pieces.SAVE_EVERY_S = 0


def content_of(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _patch(set_attribute):
    folder, open_container, embed_video = Path(os.environ[FOLDER_VARIABLE]), av.open, embed.embed_video

    def fault_of(path):
        file = folder / f"{path.name}.fault"
        return file.read_text() if file.exists() else None

    def note(event, path, from_s=0.0):
        with contextlib.suppress(OSError), (folder / f"{event}.log").open("a") as log:  # A test may fill the disk.
            log.write(f"{path.name}\t{content_of(path)}\t{from_s}\t{os.getpid()}\n")

    def open_with_faults(source, *arguments, **options):
        if isinstance(source, str) and Path(source.removeprefix("file:")).is_file():
            path = Path(source.removeprefix("file:"))
            note("open", path)
            match fault_of(path):
                case "crash":
                    faulthandler._sigsegv()
                case "block":
                    os.read(os.pipe()[0], 1)
                case "spin":
                    while True:
                        pass
                case "raise":
                    raise TypeError("open() got an unexpected keyword argument")
        return open_container(source, *arguments, **options)

    def embed_with_faults(source, encoder, settings, from_s=0.0):
        path = source if isinstance(source, Path) else Path(source.name)
        note("decode", path, from_s)
        for number, piece in enumerate(embed_video(source, encoder, settings, from_s)):
            if number == 2 and fault_of(path) == "kill":
                (folder / f"{path.name}.fault").unlink()
                os.kill(os.getpid(), 9)
            if fault_of(path) == "slow":
                time.sleep(0.3)
            yield piece

    set_attribute(av, "open", open_with_faults)
    set_attribute(embed, "embed_video", embed_with_faults)
    set_attribute(PictureEncoder, "embed_images", _embed_images)


def _embed_images(encoder, images, precision=None):
    """A stand-in that needs no PyTorch, with a different vector for each picture."""
    seeds = [zlib.crc32(image.tobytes()) for image in images]
    vectors = np.array([np.random.default_rng(seed).normal(size=encoder.width) for seed in seeds])
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
