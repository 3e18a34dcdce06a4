"""Tiny videos of one colour, and a count of the videos that are decoded for their picture."""

import functools
from pathlib import Path

import numpy as np
from mamba_vmr.media.write import to_mp4
from mamba_vmr.search import Library
from mamba_vmr.search.catalog.garbage import library_use
from mamba_vmr.storage.collect import collect
from mamba_vmr.storage.workspace import Workspace
from mamba_vmr.tasks.engine.runner import Observer
from mamba_vmr.tasks.video import embed

CLIP = "encoder.model=timm/vit_base_patch32_clip_224.openai"
"""The small encoder, whose rows the pipeline's tests have stored already."""
COLOURS = {"red": (220, 0, 0), "blue": (0, 0, 220), "green": (0, 170, 0), "yellow": (240, 230, 0)}


class Notes(Observer):
    def __init__(self):
        self.notes = []

    def note(self, message):
        self.notes.append(message)


def small_library(workspace, *overrides, **options):
    """With the small encoder, and indexed in this process, where a test can patch it."""
    return default_library(workspace, CLIP, *overrides, **options)


def default_library(workspace, *overrides, workers=0, **options):
    """With the shipped default, SigLIP 2 by shots, and indexed in this process."""
    return Library(workspace, overrides=overrides, workers=workers, **options)


def gc(place):
    """As `gc --delete` does."""
    workspace = Workspace(place)
    return collect(workspace, delete=True, grace_s=0, library=lambda: library_use(workspace))


@functools.cache
def ball(colour, seconds=2):
    """An MP4 of a ball on grey."""
    picture = np.full((64, 64, 3), 128, np.uint8)
    picture[np.hypot(*np.ogrid[-32:32, -32:32]) < 24] = COLOURS[colour]
    return to_mp4([picture] * seconds, 1)


def watch_decoding(monkeypatch, before=lambda path: None):
    """A list that gains each file as its decoding begins."""
    decoded, embed_video = [], embed.embed_video

    def noting(source, *arguments):
        decoded.append(path := source if isinstance(source, Path) else Path(source.name))
        before(path)
        return embed_video(source, *arguments)

    monkeypatch.setattr(embed, "embed_video", noting)
    return decoded


def ranking(library):
    """All that two searches say of their hits, to compare two libraries by."""
    hits = (hit for colour in ("red", "green") for hit in library.search(f"a {colour} ball", top=50))
    return [(hit.video, hit.copies, hit.start_s, hit.end_s, hit.score, hit.offline) for hit in hits]
