"""A GoPro divides a long recording into files, which it calls chapters."""

import re

CHAPTER_NAME = re.compile(r"(G[HXSP])(\d\d)(\d{4}\.\w+)")
"""The kind of recording, the chapter, and the recording's number with the suffix."""


def chapter_name(name: str, step: int) -> str | None:
    """The name of the chapter that is `step` after this one, or None if this is no chapter.

    `GX010042.MP4` is followed by `GX020042.MP4`. On cameras up to the HERO5, `GOPR0042.MP4` is by `GP010042.MP4`.
    """
    match = CHAPTER_NAME.fullmatch(name.replace("GOPR", "GP00"))
    if not match:
        return None
    kind, chapter, recording = match.groups()
    return f"{kind}{int(chapter) + step:02}{recording}".replace("GP00", "GOPR")
