"""FCPXML 1.8, for Final Cut Pro and Resolve.

OpenTimelineIO's adapter leaves the frame duration empty at 24000/1001 and 30000/1001, and knows no drop-frame.
"""

from xml.etree.ElementTree import Element, SubElement

from .otio import document
from .sequence import SMPTE_RATES, Edit, Master, Timebase, as_text


def fcpxml(edit: Edit) -> str:
    root = Element("fcpxml", version="1.8")
    resources = SubElement(root, "resources")

    def resource(tag: str, **attributes: str) -> str:
        return SubElement(resources, tag, id=f"r{len(resources) + 1}", attrib=attributes).attrib["id"]

    def format_of(of: Edit | Master) -> str:
        frame = 1 / of.base.rate
        duration = f"{frame.numerator}/{frame.denominator}s"
        return resource("format", frameDuration=duration, width=str(of.width), height=str(of.height))

    timing = {"duration": _time(edit.events[-1].record.stop, edit.base), "tcStart": _time(edit.first, edit.base)}
    project = SubElement(root, "project", name=edit.name)
    sequence = SubElement(project, "sequence", timing, format=format_of(edit), tcFormat=_display(edit.base))
    spine, assets = SubElement(sequence, "spine"), {}
    for event in edit.events:
        master, base = event.master, event.master.base
        if master not in assets:
            assets[master] = resource(
                "asset",
                name=as_text(master.path.stem),
                src=master.path.as_uri(),
                format=format_of(master),
                start=_time(master.first, base),
                duration=_time(master.length, base),
                hasVideo="1",
                hasAudio=str(int(master.has_sound)),
            )
        clip = SubElement(
            spine,
            "asset-clip",
            name=event.name,
            ref=assets[master],
            offset=_time(edit.first + event.record.start, edit.base),
            start=_time(event.source.start, base),
            duration=_time(len(event.record), edit.base),
            tcFormat=_display(base),
        )
        if base.rate != edit.base.rate and base.rate in SMPTE_RATES:  # Or Final Cut would change its speed to fit.
            SubElement(clip, "conform-rate", scaleEnabled="0", srcFrameRate=f"{float(base.rate):.4g}")
    return document(root)


def _time(frames: int, base: Timebase) -> str:
    return f"{frames / base.rate}s"


def _display(base: Timebase) -> str:
    return "DF" if base.drop else "NDF"
