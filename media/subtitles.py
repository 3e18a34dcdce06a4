"""Subtitle files as lines of plain text with their times."""

import html
import itertools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ..base import limits
from ..base.errors import UserError
from ..base.text import json_records, read_text

STAMP = r"(?:(\d+):)?(\d{1,2}):(\d{1,2})(?:[.,](\d{1,3}))?"
TIMING = re.compile(rf"\s*{STAMP}\s*-+>\s*{STAMP}(?:\s.*)?")
MARKUP = re.compile(r"</?(?:[biusv]|c|font|span|ruby|rt|lang|em|strong)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.I)
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>")
CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f]")
NUMBER = re.compile(r"\d+(?:\.\d+)?")
POSITION = re.compile(r"\d\.\d{4,}\D{1,20}\d{1,3}\.\d{4,}")


class Line(NamedTuple):
    text: str
    start_s: float
    end_s: float


def read_subtitles(path: Path) -> list[Line]:
    """SRT, VTT or ASS, whatever the suffix says."""
    text = read_text(path, limits.SUBTITLE_BYTES)
    if not text.strip():
        raise UserError(f"{path}: the subtitle file is empty")
    is_ass = re.search(r"^\[(Script Info|Events)\]", text, re.MULTILINE | re.IGNORECASE)
    return tidy(_ass_cues(text, path) if is_ass else _timed_cues(text, path), str(path))


def read_tvqa(path: Path) -> dict[str, list[tuple[str, float, float]]]:
    """Each video's cues in TVQA's JSON Lines, still to be passed through `tidy`."""
    cues: dict[str, Any] = {}
    for where, row in json_records(read_text(path, limits.ANNOTATION_BYTES), path):
        try:
            cues[str(row["vid_name"])] = [(str(c["text"]), float(c["start"]), float(c["end"])) for c in row["sub"]]
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{where}: expected `vid_name`, and `sub` as a list of text, start and end") from None
    return cues


def tidy(cues: Iterable[tuple[str, float, float]], origin: str) -> list[Line]:
    """Sort the cues, remove markup, and say once what a rolling caption shows several times. Telemetry has no lines."""
    cues = sorted(cues, key=lambda cue: cue[1])
    if is_telemetry([text for text, _, _ in cues]):
        return []
    lines: list[Line] = []
    shown: list[str] = []
    for text, start_s, end_s in cues:
        if len(text) > limits.SUBTITLE_LINE_CHARACTERS:
            raise UserError(f"{origin}: the cue at {start_s:g} s is over {limits.SUBTITLE_LINE_CHARACTERS} characters")
        if "<" in text or "{" in text:
            text = MARKUP.sub("", VOICE.sub(r"\1: ", re.sub(r"(?i)<br\s*/?>", "\n", text)))
        rows = [row for part in CONTROL.sub("", html.unescape(text)).split("\n") if (row := " ".join(part.split()))]
        if not rows:
            continue
        follows = bool(lines) and start_s <= lines[-1].end_s + 0.05
        repeated = max((n for n in range(1, len(rows) + 1) if follows and shown[-n:] == rows[:n]), default=0)
        if repeated < len(rows):
            lines.append(Line(" ".join(rows[repeated:]), start_s, max(start_s, end_s)))
        else:
            lines[-1] = lines[-1]._replace(end_s=max(end_s, lines[-1].end_s))
        shown = rows
    return lines


def is_telemetry(texts: Sequence[str]) -> bool:
    """Drones, dashcams and camcorders save their position, exposure or clock as cues that are mostly numbers."""
    texts = texts if any(NUMBER.search(text) for text in texts[:3]) else []
    sample = [MARKUP.sub("", text[:1000]) for text in texts[:: len(texts) // 20 + 1]]
    readings = [
        POSITION.search(text)
        or (len(texts) > 2 and len(NUMBER.findall(text)) >= max(4, len(re.findall(r"[^\W\d]+", text)) / 2))
        for text in sample
    ]
    return sum(map(bool, readings)) > len(sample) / 2


def write_subtitles(lines: Iterable[tuple[str, float, float]], format: Literal["srt", "vtt"]) -> str:
    """pysubs2 would take braces and backslashes in the text for commands."""
    from pysubs2.formats import get_format_class

    stamp: Any = get_format_class(format)
    blocks = ["WEBVTT\n"] if format == "vtt" else []
    for number, (text, *times) in enumerate(lines, 1):
        text = html.escape(text, quote=False) if format == "vtt" else text.replace("-->", "->")
        timing = " --> ".join(stamp.ms_to_timestamp(round(1000 * time_s)) for time_s in times)
        blocks.append(f"{number}\n{timing}\n{' '.join(text.split())}\n")
    return "\n".join(blocks)


def ass_text(text: str) -> str:
    """The words of an ASS event. A drawing has none."""
    import pysubs2

    event = pysubs2.SSAEvent(text=text)
    return "" if event.is_drawing else event.plaintext


def _ass_cues(text: str, path: Path) -> list[tuple[str, float, float]]:
    import pysubs2

    try:
        events = pysubs2.SSAFile.from_string(text, format_="ass")
    except (pysubs2.Pysubs2Error, ValueError, KeyError, IndexError) as error:
        raise UserError(f"{path}: malformed ASS subtitles ({error})") from error
    return [(ass_text(event.text), event.start / 1000, event.end / 1000) for event in events if not event.is_comment]


def _timed_cues(text: str, path: Path) -> list[tuple[str, float, float]]:
    """The cues of SRT or VTT. pysubs2 would take VTT's cue names and notes, and a cue with a broken time, for text."""
    rows = text.split("\n")
    is_vtt = text.lstrip().startswith("WEBVTT")
    timings = {index: match for index, row in enumerate(rows) if ">" in row and (match := TIMING.fullmatch(row))}
    for index, row in enumerate(rows):
        if index not in timings and re.match(r"\s*[\d:.,]*\d\s*-->|\s*-->\s*\d", row):
            raise UserError(f"{path}:{index + 1}: `{row.strip()[:60]}` is not a valid time range")
    if not timings and not is_vtt:
        raise UserError(f"{path}: no cue times found; subtitles must be SRT, VTT or ASS")
    cues = []
    for index, following in itertools.pairwise([*timings, len(rows)]):
        body = rows[index + 1 : following]
        if following < len(rows) and body and body[-1].strip().isdigit() and not is_vtt:
            body.pop()
        for offset, row in enumerate(body[1:-1], 1):
            if row.strip().isdigit() and not body[offset - 1].strip() and body[offset + 1].strip():
                raise UserError(f"{path}:{index + offset + 2}: cue {row.strip()} has no time range")
        if is_vtt:
            body = itertools.takewhile(bool, body)
        times = timings[index].groups()
        cues.append(("\n".join(body), _seconds(*times[:4]), _seconds(*times[4:])))
    return cues


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return float(f"{3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)}.{fraction or 0}")
