"""A CMX 3600 edit decision list.

OpenTimelineIO's adapter writes no sound and no `FCM` line, and takes all 29.97 timecode for drop-frame.
"""

from ...media.timecodes import Timebase
from .sequence import Clip, Master, Sequence, as_text

LONGEST_TITLE = 70


def write_edl(sequence: Sequence) -> str:
    counting = _counting_line(sequence.timebase)
    lines = [f"TITLE: {sequence.name[:LONGEST_TITLE]}", counting]
    for number, clip in enumerate(sequence.clips, 1):
        lines.append("")
        if _counting_line(clip.timebase) != counting:
            counting = _counting_line(clip.timebase)
            lines.append(counting)
        lines += _event(number, clip, sequence)
    return "\r\n".join([*lines, ""])


def event_timecodes(clip: Clip, sequence: Sequence) -> list[str]:
    """Source in, source out, record in and record out.

    A clip that crosses midnight ends in hour 24, so that its out still comes after its in.
    """
    source_in = (clip.master.first_frame(clip.timebase) + clip.source.start) % clip.timebase.frames_per_day
    return [
        clip.timebase.to_label(source_in),
        clip.timebase.to_label(source_in + len(clip.source)),
        sequence.timebase.to_label(sequence.first_frame + clip.record.start),
        sequence.timebase.to_label(sequence.first_frame + clip.record.stop),
    ]


def _event(number: int, clip: Clip, sequence: Sequence) -> list[str]:
    path = clip.master.path
    timecodes = event_timecodes(clip, sequence)
    lines = [f"{number:03}  AX       {_channels(clip.master):5} C        {' '.join(timecodes)}"]
    if clip.timebase.rate != sequence.timebase.rate:
        lines.append(f"M2   AX       {float(clip.timebase.rate):05.1f}                {timecodes[0]}")
    lines.append(f"* FROM CLIP NAME: {as_text(path.name)}")
    lines.append(f"* FROM CLIP: {path.as_uri()}")
    if clip.name != path.name:
        lines.append(f"* COMMENT: {clip.name}")
    return lines


def _channels(master: Master) -> str:
    """`A` is one channel of sound, `AA` two, `V` the picture, and `B` the picture with one channel."""
    is_mono = sum(master.description.channels) == 1
    if not master.description.has_sound:
        return "V"
    if not master.description.has_picture:
        return "A" if is_mono else "AA"
    return "B" if is_mono else "AA/V"


def _counting_line(timebase: Timebase) -> str:
    return "FCM: DROP FRAME" if timebase.drop_frame else "FCM: NON-DROP FRAME"
