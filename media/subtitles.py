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
BROKEN_TIMING = re.compile(r"\s*[\d:.,]*\d\s*-->|\s*-->\s*\d")
MICRODVD_CUE = re.compile(r"\s*\{(?:\d+|DEFAULT)\}\{\d*\}")
MICRODVD_RATE = re.compile(r"\s*\{([01])\}\{\1\}\s*([1-9]\d{0,2}(?:[.,]\d+)?)\s*\n")
"""A first cue that lasts no time may state the frame rate."""
LINE_BREAK = re.compile(r"<br\s*/?>", re.IGNORECASE)
MARKUP = re.compile(r"</?(?:[biusv]|c|font|span|ruby|rt|lang|em|strong)(?:[.\s][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}", re.I)
VOICE = re.compile(r"<v(?:\.[^\s>]*)?\s+([^<>]+)>")
CONTROL = re.compile(r"\x1b\[[\d;]*m|[\x00-\x08\x0e-\x1b\x7f]")
NUMBER = re.compile(r"\d+(?:\.\d+)?")
WORD = re.compile(r"[^\W\d]+")
POSITION = re.compile(r"\d\.\d{4,}\D{1,20}\d{1,3}\.\d{4,}")
"""A latitude and a longitude."""


class Line(NamedTuple):
    text: str
    start_s: float
    end_s: float


def read_subtitles(path: Path, frame_rate: float | None = None) -> list[Line]:
    """SRT, VTT, ASS or MicroDVD, whatever the suffix says. MicroDVD may need the video's `frame_rate`."""
    text = read_text(path, limits.SUBTITLE_BYTES)
    if not text.strip():
        raise UserError(f"{path}: the subtitle file is empty")
    if MICRODVD_CUE.match(text):
        return tidy(_microdvd_cues(text, path, frame_rate), str(path))
    is_ass = re.search(r"^\[(Script Info|Events)\]", text, re.MULTILINE | re.IGNORECASE)
    return tidy(_ass_cues(text, path) if is_ass else _timed_cues(text, path), str(path))


def read_tvqa(path: Path) -> dict[str, list[tuple[str, float, float]]]:
    """Each video's cues in TVQA's JSON Lines, still to be passed through `tidy`."""
    cues: dict[str, Any] = {}
    for where, row in json_records(read_text(path, limits.ANNOTATION_BYTES), path):
        try:
            video_cues = [(str(cue["text"]), float(cue["start"]), float(cue["end"])) for cue in row["sub"]]
            cues[str(row["vid_name"])] = video_cues
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{where}: expected `vid_name`, and `sub` as a list of text, start and end") from None
    return cues


def tidy(cues: Iterable[tuple[str, float, float]], origin: str) -> list[Line]:
    """Sort the cues, remove markup, and say once what a rolling caption shows several times. Telemetry has no lines."""
    cues = sorted(cues, key=lambda cue: cue[1])
    if is_telemetry([text for text, _, _ in cues]):
        return []
    lines: list[Line] = []
    previous_rows: list[str] = []
    for text, start_s, end_s in cues:
        if len(text) > limits.SUBTITLE_LINE_CHARACTERS:
            raise UserError(f"{origin}: the cue at {start_s:g} s is over {limits.SUBTITLE_LINE_CHARACTERS} characters")
        rows = _plain_rows(text)
        if not rows:
            continue
        follows_at_once = bool(lines) and start_s <= lines[-1].end_s + 0.05
        new_rows = _without_repeats(rows, previous_rows) if follows_at_once else rows
        if new_rows:
            lines.append(Line(" ".join(new_rows), start_s, max(start_s, end_s)))
        else:
            lines[-1] = lines[-1]._replace(end_s=max(end_s, lines[-1].end_s))
        previous_rows = rows
    return lines


def _plain_rows(text: str) -> list[str]:
    if "<" in text or "{" in text:
        text = LINE_BREAK.sub("\n", text)
        text = VOICE.sub(r"\1: ", text)
        text = MARKUP.sub("", text)
    text = CONTROL.sub("", html.unescape(text))
    rows = [" ".join(row.split()) for row in text.split("\n")]
    return [row for row in rows if row]


def _without_repeats(rows: list[str], previous_rows: list[str]) -> list[str]:
    """A rolling caption begins with the last rows of the one before."""
    for count in range(len(rows), 0, -1):
        if rows[:count] == previous_rows[-count:]:
            return rows[count:]
    return rows


def is_telemetry(texts: Sequence[str]) -> bool:
    """Drones, dashcams and camcorders save their position, exposure or clock as cues that are mostly numbers."""
    if not any(NUMBER.search(text) for text in texts[:3]):
        return False

    def is_measurement(text: str) -> bool:
        numbers, words = len(NUMBER.findall(text)), len(WORD.findall(text))
        return bool(POSITION.search(text)) or (len(texts) > 2 and numbers >= max(4, words / 2))

    sample = [MARKUP.sub("", text[:1000]) for text in texts[:: len(texts) // 20 + 1]]
    return sum(is_measurement(text) for text in sample) > len(sample) / 2


def write_subtitles(lines: Iterable[tuple[str, float, float]], format: Literal["srt", "vtt"]) -> str:
    """pysubs2 would take braces and backslashes in the text for commands."""
    from pysubs2.formats import get_format_class

    writer: Any = get_format_class(format)
    blocks = ["WEBVTT\n"] if format == "vtt" else []
    for number, (text, *times) in enumerate(lines, 1):
        text = html.escape(text, quote=False) if format == "vtt" else text.replace("-->", "->")
        timing = " --> ".join(writer.ms_to_timestamp(round(1000 * time_s)) for time_s in times)
        blocks.append(f"{number}\n{timing}\n{' '.join(text.split())}\n")
    return "\n".join(blocks)


def event_text(subtitle: Any) -> str:
    """Of a subtitle that FFmpeg has decoded. Every text format becomes an ASS event, whose ninth field is text."""
    return ass_text(subtitle.ass.decode(errors="replace").split(",", 8)[-1])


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


def _microdvd_cues(text: str, path: Path, frame_rate: float | None) -> list[tuple[str, float, float]]:
    """Its times are frame numbers. The rate that the file states beats the video's."""
    import pysubs2

    stated = MICRODVD_RATE.match(text)
    if stated:
        frame_rate = float(stated[2].replace(",", "."))
        text = text[stated.end() :]
    if not frame_rate:
        raise UserError(f"{path}: MicroDVD counts frames, and its first line states no rate such as {{1}}{{1}}25")
    try:
        events = pysubs2.SSAFile.from_string(text, format_="microdvd", fps=frame_rate)
    except (ValueError, OverflowError) as error:
        raise UserError(f"{path}: malformed MicroDVD subtitles ({error})") from error
    return [(event.plaintext, event.start / 1000, event.end / 1000) for event in events]


def _timed_cues(text: str, path: Path) -> list[tuple[str, float, float]]:
    """The cues of SRT or VTT. pysubs2 would take VTT's cue names and notes, and a cue with a broken time, for text."""
    rows = text.split("\n")
    is_vtt = text.lstrip().startswith("WEBVTT")
    timings = {}
    for index, row in enumerate(rows):
        if ">" not in row:
            continue
        if match := TIMING.fullmatch(row):
            timings[index] = match.groups()
        elif BROKEN_TIMING.match(row):
            raise UserError(f"{path}:{index + 1}: `{row.strip()[:60]}` is not a valid time range")
    if not timings and not is_vtt:
        raise UserError(f"{path}: no cue times found; subtitles must be SRT, VTT, ASS or MicroDVD")

    cues = []
    for index, next_index in itertools.pairwise([*timings, len(rows)]):
        body = rows[index + 1 : next_index]
        ends_in_next_number = next_index < len(rows) and body and body[-1].strip().isdigit()
        if ends_in_next_number and not is_vtt:
            body.pop()
        _check_for_untimed_cue(body, path, first_line=index + 2)
        if is_vtt and "" in body:  # Notes and the next cue's name follow an empty row.
            body = body[: body.index("")]
        times = timings[index]
        cues.append(("\n".join(body), _seconds(*times[:4]), _seconds(*times[4:])))
    return cues


def _check_for_untimed_cue(body: list[str], path: Path, first_line: int) -> None:
    """A number between an empty row and a text begins a cue that has lost its times."""
    for index in range(1, len(body) - 1):
        before, row, after = (text.strip() for text in body[index - 1 : index + 2])
        if row.isdigit() and not before and after:
            raise UserError(f"{path}:{first_line + index}: cue {row} has no time range")


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return float(f"{3600 * int(hours or 0) + 60 * int(minutes) + int(seconds)}.{fraction or 0}")
