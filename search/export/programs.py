"""The editing programs, and the ways in which they read the same format differently.

`docs/timelines.md` says what each of these facts rests on.
"""

from typing import NamedTuple


class Program(NamedTuple):
    title: str
    formats: tuple[str, ...]
    """Those that it opens, the best first."""
    reads_sony_timecode: bool = True
    """If not, it counts a Sony camera's file from 0, and rejects a timeline that counts from the camera's clock."""
    fits_pictures: bool = True
    """Whether it turns a clip upright and scales it to the sequence by itself."""


PROGRAMS = {
    "final-cut": Program("Final Cut Pro", ("fcpxml",), reads_sony_timecode=False),
    "premiere": Program("Premiere Pro", ("xml", "edl"), fits_pictures=False),
    "resolve": Program("DaVinci Resolve", ("fcpxml", "otio", "xml", "edl")),
    "shotcut": Program("Shotcut", ("mlt",)),
    "kdenlive": Program("Kdenlive", ("mlt", "otio")),
    "avid": Program("Avid Media Composer", ("edl",)),
}
