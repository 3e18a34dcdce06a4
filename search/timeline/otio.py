"""OpenTimelineIO's own format, and the Final Cut Pro 7 XML that Premiere imports."""

from typing import Any
from xml.etree.ElementTree import Element, SubElement, fromstring, indent, tostring

from .sequence import Edit, Event, Timebase, as_text


def otio(edit: Edit) -> str:
    from opentimelineio import adapters

    return adapters.write_to_string(_timeline(edit), "otio_json")


def premiere(edit: Edit) -> str:
    """The adapter takes frame sizes and drop-frame only from metadata."""
    from opentimelineio import adapters

    timeline = _timeline(edit)
    picture = {"samplecharacteristics": {"width": edit.width, "height": edit.height, "pixelaspectratio": "square"}}
    timeline.metadata["fcp_xml"] = {"media": {"video": {"format": picture}}, "timecode": _display(edit.base)}
    for track in timeline.tracks:
        for number, (item, event) in enumerate(zip(track, edit.events, strict=True), 1):
            if (kind := track.kind.lower()) == "video" or event.master.has_sound:
                source = {"mediatype": kind, "trackindex": 1}
                item.metadata["fcp_xml"] = {"@id": f"clipitem-{2 * number + (kind == 'audio')}", "sourcetrack": source}
                item.media_reference.metadata["fcp_xml"] = _file(event)
    root = fromstring(adapters.write_to_string(timeline, "fcp_xml"))
    items = {int(item.attrib["id"].removeprefix("clipitem-")): item for item in root.iter("clipitem")}
    for number, item in items.items():
        for partner in sorted({number, number ^ 1}) if number ^ 1 in items else ():  # Picture and sound move as one.
            SubElement(SubElement(item, "link"), "linkclipref").text = items[partner].attrib["id"]
    return document(root)


def document(root: Element) -> str:
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<!DOCTYPE {root.tag}>\n{tostring(root, "unicode")}\n'


def _timeline(edit: Edit) -> Any:
    from opentimelineio import opentime, schema

    def span(start: int, length: int, base: Timebase) -> Any:
        return opentime.TimeRange(*(opentime.RationalTime(frames, float(base.rate)) for frames in (start, length)))

    def clip(event: Event) -> Any:
        master = event.master
        file = schema.ExternalReference(master.path.as_uri(), span(master.first, master.length, master.base))
        file.name = as_text(master.path.name)
        return schema.Clip(event.name, file, span(event.source.start, len(event.source), master.base))

    def silence(event: Event) -> Any:
        return schema.Gap(source_range=span(0, len(event.source), event.master.base))

    tracks = [schema.Track("Picture", [clip(event) for event in edit.events], kind="Video")]
    if any(event.master.has_sound for event in edit.events):
        sounds = [clip(event) if event.master.has_sound else silence(event) for event in edit.events]
        tracks.append(schema.Track("Sound", sounds, kind="Audio"))
    start = opentime.RationalTime(edit.first, float(edit.base.rate))
    return schema.Timeline(edit.name, tracks, start)


def _file(event: Event) -> dict[str, Any]:
    master = event.master
    media: dict[str, Any] = {"video": {"samplecharacteristics": {"width": master.width, "height": master.height}}}
    if master.has_sound:
        media["audio"] = {"channelcount": 2}
    return {"media": media, "timecode": _display(master.base)}


def _display(base: Timebase) -> dict[str, str]:
    return {"displayformat": "DF" if base.drop else "NDF"}
