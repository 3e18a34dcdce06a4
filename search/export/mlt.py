"""MLT XML, laid out as Shotcut saves a project. Kdenlive and `melt` read it too.

MLT counts every file in the sequence's frames, from 0, and an `out` is the last frame that is shown.
"""

from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement

from .markup import to_document
from .sequence import Clip, Sequence


def write_mlt(sequence: Sequence) -> str:
    root = Element("mlt", LC_NUMERIC="C", version="7.0.0", title=sequence.name)
    _add_profile(root, sequence)
    whole = _span(range(sequence.frame_count))

    black = SubElement(root, "producer", {"id": "black", **whole})
    _add_properties(black, {"length": sequence.frame_count, "resource": "black", "mlt_service": "color"})
    _add_properties(black, {"mlt_image_format": "rgba", "set.test_audio": 0})
    SubElement(SubElement(root, "playlist", id="background"), "entry", {"producer": "black", **whole})

    track = Element("playlist", id="playlist0")
    _add_properties(track, {"shotcut:video": 1, "shotcut:name": "V1"})
    for number, clip in enumerate(sequence.clips):
        _add_producer(root, f"producer{number}", clip)
        SubElement(track, "entry", {"producer": f"producer{number}", **_span(clip.source)})
    root.append(track)  # A playlist may name only producers that come before it.

    tractor = SubElement(root, "tractor", {"id": "tractor0", "title": sequence.name, **whole})
    # Without `shotcut`, Shotcut opens the file as one clip and not as a timeline.
    _add_properties(tractor, {"shotcut": 1, "shotcut:projectAudioChannels": 2})
    SubElement(tractor, "track", producer="background")
    SubElement(tractor, "track", producer="playlist0")
    mix = SubElement(tractor, "transition", id="transition0")
    _add_properties(mix, {"a_track": 0, "b_track": 1, "mlt_service": "mix", "always_active": 1, "sum": 1})
    return to_document(root)


def _add_profile(root: Element, sequence: Sequence) -> None:
    # MLT needs an even width, and its encoders an even height.
    width = sequence.width + sequence.width % 2
    height = sequence.height + sequence.height % 2
    aspect = Fraction(width, height)
    profile = {
        "description": "automatic",
        "width": width,
        "height": height,
        "progressive": 1,
        "sample_aspect_num": 1,
        "sample_aspect_den": 1,
        "display_aspect_num": aspect.numerator,
        "display_aspect_den": aspect.denominator,
        "frame_rate_num": sequence.timebase.rate.numerator,
        "frame_rate_den": sequence.timebase.rate.denominator,
        "colorspace": 709,
    }
    SubElement(root, "profile", {name: str(value) for name, value in profile.items()})


def _add_producer(root: Element, producer_id: str, clip: Clip) -> None:
    """Each clip has its own, as in Shotcut, so that a filter on one does not change another."""
    master = clip.master
    length = max(clip.source.stop, int(master.duration_s * clip.timebase.rate))
    producer = SubElement(root, "producer", {"id": producer_id, **_span(range(length))})
    _add_properties(producer, {"length": length, "resource": master.path.as_posix(), "mlt_service": "avformat"})
    _add_properties(producer, {"shotcut:caption": clip.name, "kdenlive:clipname": clip.name})
    if not master.description.has_picture:
        _add_properties(producer, {"video_index": -1})


def _add_properties(parent: Element, properties: dict[str, object]) -> None:
    for name, value in properties.items():
        SubElement(parent, "property", name=name).text = str(value)


def _span(frames: range) -> dict[str, str]:
    return {"in": str(frames.start), "out": str(frames.stop - 1)}
