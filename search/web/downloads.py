"""The API's routes that give clips and timelines. `search/export` writes them."""

import asyncio
import contextlib
import json
import os
import re
import shutil
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from ...base import limits
from ...base.errors import UserError
from ..export.clips import ClipFile, plan_clip
from ..export.cuts import LeftOut, find_cuts
from ..export.programs import PROGRAMS
from ..export.selects import Seconds
from ..export.timelines import render_timeline
from ..library import Library
from .errors import as_not_found
from .queues import Queues
from .schemas import ClipsRequest, ProgramAnswer, TimelineRequest, described_as
from .videos import file_of

CHUNK_BYTES = 2**20
REASONS_IN_HEADER = 10


def routes(library: Library, queues: Queues) -> APIRouter:
    router = APIRouter()

    async def write(clip: ClipFile, file: IO[bytes], request: Request) -> None:
        """If the client disconnects, the caller closes the file. The next write then fails, which ends the work."""
        await queues.clips.run(request, lambda: clip.write(file))

    @router.get("/videos/{video_id}/clip", **described_as("video/mp4"))
    async def clip(
        request: Request, video_id: str, start: Annotated[Seconds, Query()], end: Annotated[Seconds, Query()]
    ) -> Response:
        """A part of the video at its full size, as H.264 and AAC."""
        if end <= start:
            raise UserError("end: it must be after `start`")
        planned = await queues.others.run(request, lambda: _plan_one_clip(library, video_id, start, end))
        with _download_file() as file:
            await write(planned, file, request)
        return _file_response(file, planned.name, "video/mp4" if planned.has_picture else "audio/mp4", [])

    @router.post("/clips", **described_as("application/zip"))
    async def clips(request: Request, asked: ClipsRequest) -> Response:
        """A ZIP with a clip of each cut. Those that cannot be used are named in the header `X-Left-Out`."""
        planned, left_out = await queues.others.run(request, lambda: _plan_clips(library, asked))
        with _download_file() as zip_file:
            for number, clip in planned.items():
                with tempfile.TemporaryFile() as clip_file:
                    try:
                        await write(clip, clip_file, request)
                    except UserError as error:
                        left_out.append(LeftOut(number, str(error)))
                        continue
                    await asyncio.to_thread(_add_to_zip, zip_file, clip_file, f"{number:02}-{clip.name}")
            _check_that_any_is_left(left_out, asked)
        return _file_response(zip_file, _file_name(asked.name, "zip"), "application/zip", left_out)

    @router.post("/timeline", **described_as("application/octet-stream"))
    async def timeline(request: Request, asked: TimelineRequest) -> Response:
        """The cuts end to end, as clips that point at their masters. `X-Left-Out` names any that cannot be used."""
        if not asked.format and not asked.program:
            raise UserError("format: give a `program`, a `format` or both")
        name = _file_name(asked.name, asked.format or PROGRAMS[str(asked.program)].formats[0])
        content, left_out = await queues.others.run(
            request, lambda: render_timeline(asked.cuts, library.cut, Path(name), asked.handles, asked.program)
        )
        _check_that_any_is_left(left_out, asked)
        return Response(content, headers=_headers(name, left_out), media_type="application/octet-stream")

    @router.get("/programs")
    async def programs() -> list[ProgramAnswer]:
        """The editing programs that a timeline can be written for."""
        return [ProgramAnswer(name, program.title, list(program.formats)) for name, program in PROGRAMS.items()]

    return router


def _plan_one_clip(library: Library, video_id: str, start_s: float, end_s: float) -> ClipFile:
    path = file_of(library, video_id)
    with as_not_found():
        cut = library.cut(video_id, start_s, end_s, "", path)
    clip = plan_clip(cut)
    _check_total_length([clip])
    return clip


def _plan_clips(library: Library, asked: ClipsRequest) -> tuple[dict[int, ClipFile], list[LeftOut]]:
    cuts, left_out = find_cuts(asked.cuts, library.cut)
    planned = {}
    for number, cut in cuts.items():
        try:
            planned[number] = plan_clip(cut, asked.handles)
        except UserError as error:
            left_out.append(LeftOut(number, str(error), is_gone=not cut.video.exists()))
    _check_total_length(list(planned.values()))
    return planned, left_out


def _check_total_length(clips: list[ClipFile]) -> None:
    seconds = sum(clip.cut.end_s - clip.cut.start_s for clip in clips)
    if seconds > limits.CLIP_SECONDS:
        raise UserError(f"from start to end, {seconds:.0f} s of clips is over the limit of {limits.CLIP_SECONDS}")


def _check_that_any_is_left(left_out: list[LeftOut], asked: ClipsRequest) -> None:
    if len(left_out) == len(asked.cuts):
        first = min(left_out)
        raise HTTPException(404 if first.is_gone else 400, f"nothing could be exported; {first.reason}")


def _add_to_zip(zip_file: IO[bytes], clip_file: IO[bytes], name: str) -> None:
    entry = zipfile.ZipInfo(name, time.localtime()[:6])
    entry.external_attr = 0o644 << 16
    entry.file_size = clip_file.seek(0, os.SEEK_END)
    clip_file.seek(0)
    with zipfile.ZipFile(zip_file, "a") as archive, archive.open(entry, "w") as member:
        shutil.copyfileobj(clip_file, member)


@contextlib.contextmanager
def _download_file() -> Iterator[IO[bytes]]:
    """A temporary file that is closed here only on a failure. Otherwise `_file_response` closes it once it is sent."""
    with contextlib.ExitStack() as on_failure:
        yield on_failure.enter_context(tempfile.TemporaryFile())
        on_failure.pop_all()


def _file_response(file: IO[bytes], name: str, media_type: str, left_out: list[LeftOut]) -> Response:
    headers = _headers(name, left_out) | {"Content-Length": str(file.seek(0, os.SEEK_END))}

    def chunks() -> Iterator[bytes]:
        with file:
            file.seek(0)
            yield from iter(lambda: file.read(CHUNK_BYTES), b"")

    return StreamingResponse(chunks(), headers=headers, media_type=media_type)


def _file_name(name: str, suffix: str) -> str:
    """One that every system allows."""
    stem = re.sub(r"[^\w -]+", "_", name)
    return f"{stem}.{suffix}"


def _headers(name: str, left_out: list[LeftOut]) -> dict[str, str]:
    headers = {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name)}"}
    if left_out:
        # Clients limit the size of a header, so only the first few have their reason.
        entries: list[dict] = [{"number": number} for number, *_ in sorted(left_out)]
        for entry, cut in zip(entries[:REASONS_IN_HEADER], sorted(left_out), strict=False):
            entry["reason"] = cut.reason[-300:]
        headers["X-Left-Out"] = json.dumps(entries)
    return headers
