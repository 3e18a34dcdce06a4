"""A CSV file with a row for each clip."""

import csv
import io

from ...base.spreadsheets import as_cell
from .edl import event_timecodes
from .sequence import Sequence, as_text

COLUMNS = "number,name,file,start_s,end_s,frame_rate,start_frame,end_frame,source_in,source_out,record_in,record_out"
BYTE_ORDER_MARK = "\ufeff"
"""It tells Excel that the file is UTF-8."""


def write_csv(sequence: Sequence) -> str:
    text = io.StringIO()
    rows = csv.writer(text)
    rows.writerow(COLUMNS.split(","))
    for number, clip in enumerate(sequence.clips, 1):
        rate = float(clip.timebase.rate)
        names = [as_cell(clip.name), as_text(clip.master.path)]
        frames = [clip.source.start, clip.source.stop]
        seconds = [round(frame / rate, 3) for frame in frames]
        rows.writerow([number, *names, *seconds, f"{rate:.5g}", *frames, *event_timecodes(clip, sequence)])
    return BYTE_ORDER_MARK + text.getvalue()
