"""FCPXML 1.8, for Final Cut Pro and Resolve.

OpenTimelineIO's adapter leaves the frame duration empty at 23.976 and 29.97, and knows no drop-frame.
"""

from fractions import Fraction
from xml.etree.ElementTree import Element, SubElement

from ...media.timecodes import Timebase
from .markup import to_document
from .sequence import STANDARD_RATES, Clip, Master, Sequence, as_text


def write_fcpxml(sequence: Sequence) -> str:
    root = Element("fcpxml", version="1.8")
    resources = SubElement(root, "resources")
    rate = sequence.timebase.rate

    # Resolve refuses a project that lies outside a library's event.
    event = SubElement(SubElement(root, "library"), "event", name=sequence.name)
    sequence_element = SubElement(
        SubElement(event, "project", name=sequence.name),
        "sequence",
        format=_add_format(resources, sequence.timebase, sequence.width, sequence.height),
        duration=_time(sequence.frame_count / rate),
        tcStart=_time(sequence.first_frame / rate),
        tcFormat=_timecode_format(sequence.timebase),
        audioLayout="stereo",
        audioRate="48k",
    )
    spine = SubElement(sequence_element, "spine")
    assets: dict[Master, Element] = {}
    for clip in sequence.clips:
        if clip.master not in assets:
            assets[clip.master] = _add_asset(resources, clip.master)
        _add_clip(spine, clip, assets[clip.master], sequence)
    return to_document(root)


def _add_resource(resources: Element, tag: str, attributes: dict[str, str]) -> Element:
    return SubElement(resources, tag, {"id": f"r{len(resources) + 1}", **attributes})


def _add_format(resources: Element, timebase: Timebase, width: int, height: int) -> str:
    """Returns its id. Pictures that are alike share one format."""
    frame_s = 1 / timebase.rate
    attributes = {
        "frameDuration": f"{frame_s.numerator}/{frame_s.denominator}s",
        "width": str(width),
        "height": str(height),
    }
    for existing in resources.iter("format"):
        if attributes.items() <= existing.attrib.items():
            return existing.attrib["id"]
    return _add_resource(resources, "format", attributes).attrib["id"]


def _add_asset(resources: Element, master: Master) -> Element:
    description = master.description
    attributes = {
        "name": as_text(master.path.stem),
        "src": master.path.as_uri(),
        "start": _time(master.origin_s),
        "duration": _time(master.duration_s),
        "hasVideo": "1" if description.has_picture else "0",
        "hasAudio": "1" if description.has_sound else "0",
    }
    if description.has_picture:
        attributes["format"] = _add_format(resources, master.timebase, description.width, description.height)
    if description.has_sound:
        attributes["audioSources"] = str(len(description.channels))
        attributes["audioChannels"] = str(sum(description.channels))
        attributes["audioRate"] = str(description.sample_rate)
    return _add_resource(resources, "asset", attributes)


def _add_clip(spine: Element, clip: Clip, asset: Element, sequence: Sequence) -> None:
    """`start` lies on the master's frames, and `offset` and `duration` on the sequence's."""
    master_rate = clip.timebase.rate
    sequence_rate = sequence.timebase.rate
    element = SubElement(
        spine,
        "asset-clip",
        name=clip.name,
        ref=asset.attrib["id"],
        offset=_time((sequence.first_frame + clip.record.start) / sequence_rate),
        start=_time(clip.master.origin_s + clip.source.start / master_rate),
        duration=_time(len(clip.record) / sequence_rate),
        tcFormat=_timecode_format(clip.timebase),
    )
    if "format" in asset.attrib:
        element.set("format", asset.attrib["format"])
    if master_rate != sequence_rate and master_rate in STANDARD_RATES:  # Or Final Cut would change its speed to fit.
        SubElement(element, "conform-rate", scaleEnabled="0", srcFrameRate=f"{float(master_rate):.4g}")


def _time(seconds: Fraction) -> str:
    return f"{seconds}s"


def _timecode_format(timebase: Timebase) -> str:
    return "DF" if timebase.drop_frame else "NDF"
