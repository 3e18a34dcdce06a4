"""Tiny videos of one colour, and a count of the videos that are decoded for their picture."""

import functools
from pathlib import Path

import numpy as np
from mamba_vmr.media.write import to_mp4
from mamba_vmr.search import Library
from mamba_vmr.tasks.video import embed

CLIP = "encoder.model=timm/vit_base_patch32_clip_224.openai"
"""The small encoder, whose rows the pipeline's tests have stored already."""
COLOURS = {"red": (220, 0, 0), "blue": (0, 0, 220), "green": (0, 170, 0), "yellow": (240, 230, 0)}


def small_library(workspace, *overrides, **options):
    return Library(workspace, overrides=[CLIP, *overrides], **options)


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
