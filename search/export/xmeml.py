"""Final Cut Pro 7 XML, laid out as Premiere Pro exports it. Premiere and Resolve import it.

Both read a clip's `in` and `out` in the sequence's frames, whatever rate its file has.
"""

import collections
import math
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement

from ...media.timecodes import Timebase
from .markup import add_values, to_document
from .sequence import Clip, Master, Sequence, as_text


class Item(NamedTuple):
    """The part of a clip that lies on one track: its picture, or one channel of its sound."""

    media_type: str
    track_number: int
    """Among the sequence's tracks of this media type, from 1."""
    source_number: int = 1
    """Among the master's channels, from 1."""
    is_stereo: bool = False


def write_xmeml(sequence: Sequence) -> str:
    root = Element("xmeml", version="4")
    element = SubElement(root, "sequence", id="sequence-1", explodedTracks="true")
    add_values(element, duration=sequence.frame_count)
    _add_rate(element, sequence.timebase)
    add_values(element, name=sequence.name)
    media = SubElement(element, "media")
    _add_timecode(element, sequence.timebase, sequence.first_frame)

    video = SubElement(media, "video")
    _add_picture_format(SubElement(video, "format"), sequence.timebase, sequence.width, sequence.height)
    audio = SubElement(media, "audio")
    add_values(audio, numOutputChannels=2)
    _add_sound_format(SubElement(audio, "format"), 48000)

    items_by_clip = [_items(clip.master) for clip in sequence.clips]
    tracks = {("video", 1): SubElement(video, "track")}
    used = [item.track_number for items in items_by_clip for item in items if item.media_type == "audio"]
    pairs = math.ceil(max(used, default=0) / 2)
    for number in range(1, 2 * pairs + 1):
        tracks["audio", number] = _add_sound_track(audio, number)

    file_ids: dict[Master, str] = {}
    for clip_number, (clip, items) in enumerate(zip(sequence.clips, items_by_clip, strict=True), 1):
        file_ids.setdefault(clip.master, f"file-{len(file_ids) + 1}")
        elements = [
            _add_item(tracks[item.media_type, item.track_number], item, clip, clip_number, file_ids, sequence)
            for item in items
        ]
        _link(elements, items, tracks)
    _describe_files(root, file_ids)
    for (media_type, number), track in tracks.items():
        add_values(track, enabled="TRUE", locked="FALSE")
        if media_type == "audio":
            add_values(track, outputchannelindex=1 if number % 2 else 2)
    return to_document(root)


def _items(master: Master) -> list[Item]:
    """Sound tracks come in pairs. Stereo fills a pair, and any other channel takes the first track of one."""
    items = [Item("video", 1)] if master.description.has_picture else []
    track_number = source_number = 1
    for channels in master.description.channels:
        if channels == 2:
            items.append(Item("audio", track_number, source_number, is_stereo=True))
            items.append(Item("audio", track_number + 1, source_number + 1, is_stereo=True))
            track_number += 2
        else:
            for channel in range(channels):
                items.append(Item("audio", track_number, source_number + channel))
                track_number += 2
        source_number += channels
    return items


def _add_sound_track(audio: Element, number: int) -> Element:
    """Premiere joins each pair of these into one of its own tracks."""
    return SubElement(
        audio,
        "track",
        currentExplodedTrackIndex=str((number - 1) % 2),
        totalExplodedTrackCount="2",
        premiereTrackType="Stereo",
    )


def _add_item(
    track: Element, item: Item, clip: Clip, clip_number: int, file_ids: dict[Master, str], sequence: Sequence
) -> Element:
    file_id = file_ids[clip.master]
    element = SubElement(track, "clipitem", id=f"clipitem-{clip_number}-{item.media_type}-{item.track_number}")
    master_frames = max(clip.source.stop, int(clip.master.duration_s * sequence.timebase.rate))
    add_values(element, masterclipid=f"masterclip-{file_id}", name=clip.name, enabled="TRUE", duration=master_frames)
    _add_rate(element, sequence.timebase)
    add_values(element, start=clip.record.start, end=clip.record.stop)
    add_values(element, **{"in": clip.source.start, "out": clip.source.stop})
    SubElement(element, "file", id=file_id)
    if item.media_type == "audio":
        element.set("premiereChannelType", "stereo" if item.is_stereo else "mono")
        add_values(SubElement(element, "sourcetrack"), mediatype="audio", trackindex=item.source_number)
    elif not sequence.program.fits_pictures:
        _add_motion(element, clip.master, sequence)
    return element


def _link(elements: list[Element], items: list[Item], tracks: dict[tuple[str, int], Element]) -> None:
    """Make the items of one clip, which are now the last on their tracks, move together."""
    if len(items) == 1:
        return
    for element in elements:
        for partner, item in zip(elements, items, strict=True):
            link = SubElement(element, "link")
            add_values(link, linkclipref=partner.attrib["id"], mediatype=item.media_type, trackindex=item.track_number)
            add_values(link, clipindex=len(tracks[item.media_type, item.track_number]))
            if item.is_stereo:
                add_values(link, groupindex=(item.track_number + 1) // 2)


def _add_motion(item: Element, master: Master, sequence: Sequence) -> None:
    """Turn the picture upright and fit it into the sequence."""
    description = master.description
    scale = round(100 * min(sequence.width / description.width, sequence.height / description.height), 4)
    rotation = description.rotation - 360 if description.rotation > 180 else description.rotation
    if scale == 100 and rotation == 0:
        return
    effect = SubElement(SubElement(item, "filter"), "effect")
    add_values(effect, name="Basic Motion", effectid="basic", effectcategory="motion", effecttype="motion")
    add_values(effect, mediatype="video")
    for name, least, most, value in (("Scale", 0, max(1000, scale), scale), ("Rotation", -8640, 8640, rotation)):
        parameter = SubElement(effect, "parameter")
        add_values(parameter, parameterid=name.lower(), name=name, valuemin=least, valuemax=most, value=value)


def _describe_files(root: Element, file_ids: dict[Master, str]) -> None:
    """A file is described where the document first names it, and later only referred to."""
    mentions = collections.defaultdict(list)
    for file in root.iter("file"):
        mentions[file.attrib["id"]].append(file)
    for master, file_id in file_ids.items():
        _describe_file(mentions[file_id][0], master)


def _describe_file(file: Element, master: Master) -> None:
    description = master.description
    add_values(file, name=as_text(master.path.name), pathurl=master.path.as_uri())
    _add_rate(file, master.timebase)
    add_values(file, duration=master.frame_count)
    _add_timecode(file, master.timebase, master.first_frame(master.timebase))
    media = SubElement(file, "media")
    if description.has_picture:
        stored_size = (description.width, description.height)
        if description.rotation in (90, 270):
            stored_size = (description.height, description.width)
        _add_picture_format(SubElement(media, "video"), master.timebase, *stored_size)
    if description.has_sound:
        audio = SubElement(media, "audio")
        _add_sound_format(audio, description.sample_rate)
        add_values(audio, channelcount=sum(description.channels))


def _add_rate(parent: Element, timebase: Timebase) -> None:
    is_ntsc = abs(timebase.nominal_rate / timebase.rate - 1.001) < 1e-4
    add_values(SubElement(parent, "rate"), timebase=timebase.nominal_rate, ntsc="TRUE" if is_ntsc else "FALSE")


def _add_timecode(parent: Element, timebase: Timebase, frame: int) -> None:
    timecode = SubElement(parent, "timecode")
    _add_rate(timecode, timebase)
    display_format = "DF" if timebase.drop_frame else "NDF"
    add_values(timecode, string=timebase.to_label(frame), frame=frame, displayformat=display_format)


def _add_picture_format(parent: Element, timebase: Timebase, width: int, height: int) -> None:
    characteristics = SubElement(parent, "samplecharacteristics")
    _add_rate(characteristics, timebase)
    add_values(characteristics, width=width, height=height, anamorphic="FALSE", pixelaspectratio="square")


def _add_sound_format(parent: Element, sample_rate: int) -> None:
    add_values(SubElement(parent, "samplecharacteristics"), depth=16, samplerate=sample_rate)
