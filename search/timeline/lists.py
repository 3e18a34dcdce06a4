"""The formats with a row for each cut: a CMX 3600 EDL, and CSV.

OpenTimelineIO's EDL adapter writes no sound and no `FCM` line, and takes all 29.97 timecode for drop-frame.
"""

import csv
import io

from ...base.spreadsheets import as_cell
from .sequence import Edit, Event, as_text

COLUMNS = "number,name,file,start_s,end_s,frame_rate,start_frame,end_frame,source_in,source_out,record_in,record_out"


def edl(edit: Edit) -> str:
    lines, drop = [f"TITLE: {edit.name[:70]}", _counting(edit.base.drop)], edit.base.drop
    for number, event in enumerate(edit.events, 1):
        master, timecodes = event.master, _timecodes(event, edit)
        lines += ["", _counting(master.base.drop)] if master.base.drop != drop else [""]
        drop = master.base.drop
        lines.append(f"{number:03}  AX       {'AA/V' if master.has_sound else 'V':5} C        {' '.join(timecodes)}")
        if master.base.rate != edit.base.rate:
            lines.append(f"M2   AX       {float(master.base.rate):05.1f}                {timecodes[0]}")
        lines += [f"* FROM CLIP NAME: {as_text(master.path.name)}", f"* FROM CLIP: {master.path.as_uri()}"]
        lines += [f"* COMMENT: {event.name}"] * (event.name != master.path.name)
    return "\r\n".join([*lines, ""])


def table(edit: Edit) -> str:
    """The byte order mark tells Excel that it is UTF-8."""
    rows = csv.writer(text := io.StringIO())
    rows.writerow(COLUMNS.split(","))
    for number, event in enumerate(edit.events, 1):
        rate, frames = event.master.base.rate, [n - event.master.first for n in (event.source.start, event.source.stop)]
        numbers = [*(round(float(frame / rate), 3) for frame in frames), f"{float(rate):.5g}", *frames]
        rows.writerow([number, as_cell(event.name), as_text(event.master.path), *numbers, *_timecodes(event, edit)])
    return "\ufeff" + text.getvalue()


def _timecodes(event: Event, edit: Edit) -> list[str]:
    source = [event.master.base.timecode(frames) for frames in (event.source.start, event.source.stop)]
    return source + [edit.base.timecode(edit.first + frames) for frames in (event.record.start, event.record.stop)]


def _counting(drop: bool) -> str:
    return f"FCM: {'DROP' if drop else 'NON-DROP'} FRAME"
