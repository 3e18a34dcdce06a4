"""The API's routes that give clips and timelines."""

import asyncio
import os
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Annotated
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import StreamingResponse

from ...base import limits
from ...base.errors import UserError
from ...media.clips import write_clip
from ..exporting import clip_name
from ..library import Library
from ..timeline import Cut, render_timeline
from .lanes import Lanes
from .schemas import Seconds, Select, Selects, Timeline
from .videos import content, file_of

CHUNK_BYTES = 2**20


def routes(library: Library, lanes: Lanes) -> APIRouter:
    router = APIRouter()

    def cuts_of(selects: Selects) -> list[Cut]:
        """With a message that says which of them cannot be had."""
        cuts = []
        for number, select in enumerate(selects.cuts, 1):
            which = f"select {number}: " * (len(selects.cuts) > 1)
            try:
                cuts.append(cut := library.cut(select.video_id, select.start_s, select.end_s, select.name))
            except UserError as error:
                raise HTTPException(404, f"{which}{error}") from error
            if select.start_s >= length_of(cut, select.video_id):
                raise UserError(f"{which}`start_s` is past the end of {cut.video.name}")
        return cuts

    def length_of(cut: Cut, video_id: str) -> float:
        return max(library.duration(video_id), cut.description.duration_s if cut.description else 0)

    def spans_of(selects: Selects) -> list[tuple[Cut, float]]:
        """Each with its handles, within its video, and that video's duration as it was indexed."""
        spans = []
        for select, cut in zip(selects.cuts, cuts_of(selects), strict=True):
            end_s = min(cut.end_s + selects.handles, length_of(cut, select.video_id))
            longer = Cut(file_of(library, select.video_id), max(0.0, cut.start_s - selects.handles), end_s)
            spans.append((longer, library.duration(select.video_id)))
        if (seconds := sum(cut.end_s - cut.start_s for cut, _ in spans)) > limits.CLIP_SECONDS:
            raise UserError(f"from start to end, {seconds:.0f} s of clips is over the limit of {limits.CLIP_SECONDS}")
        return spans

    async def cut_into(file: IO[bytes], request: Request, cut: Cut, duration_s: float) -> None:
        """Writing to a closed file fails, which ends the work once the client has left."""
        await lanes.exports.run(request, lambda: write_clip(*cut[:3], file, duration_s=duration_s))

    @router.get("/videos/{video_id}/clip", response_class=Response, responses=content("video/mp4"))
    async def clip(
        request: Request, video_id: str, start: Annotated[Seconds, Query()], end: Annotated[Seconds, Query()]
    ) -> Response:
        """A stretch of the video at its full size, as H.264 and AAC."""
        if end <= start:
            raise UserError("end: it must be after `start`")
        selects = Selects(cuts=[Select(video_id=video_id, start_s=start, end_s=end, name="")], handles=0)
        ((cut, duration_s),) = await lanes.facts.run(request, lambda: spans_of(selects))
        with tempfile.TemporaryFile() as file:
            await cut_into(file, request, cut, duration_s)
            return _sent(file, f"{clip_name(*cut[:3])}.mp4", "video/mp4")

    @router.post("/clips", response_class=Response, responses=content("application/zip"))
    async def clips(request: Request, selects: Selects) -> Response:
        """A ZIP with a clip of each select."""
        spans = await lanes.facts.run(request, lambda: spans_of(selects))
        with tempfile.TemporaryFile() as whole:
            for number, (cut, duration_s) in enumerate(spans, 1):
                with tempfile.NamedTemporaryFile() as file:
                    await cut_into(file, request, cut, duration_s)
                    await asyncio.to_thread(_add, whole, file, f"{number:02}-{clip_name(*cut[:3])}.mp4")
            return _sent(whole, "selects.zip", "application/zip")

    @router.post("/timeline", response_class=Response, responses=content("application/octet-stream"))
    async def timeline(request: Request, asked: Timeline) -> Response:
        """The selects end to end, as clips that point at their masters."""
        name = f"selects.{asked.format}"
        text = await lanes.facts.run(request, lambda: render_timeline(cuts_of(asked), Path(name), asked.handles))
        return Response(text, headers=_attachment(name), media_type="application/octet-stream")

    return router


def _attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f"attachment; filename*=utf-8''{quote(name)}"}


def _add(whole: IO[bytes], file: IO[bytes], name: str) -> None:
    file.flush()
    with zipfile.ZipFile(whole, "a") as archive:
        archive.write(file.name, name)


def _sent(file: IO[bytes], name: str, media_type: str) -> Response:
    """The answer holds the file open for itself."""
    file.flush()
    own = os.fdopen(os.dup(file.fileno()), "rb")
    headers = _attachment(name) | {"Content-Length": str(own.seek(0, os.SEEK_END))}

    def chunks() -> Iterator[bytes]:
        with own:
            own.seek(0)
            yield from iter(lambda: own.read(CHUNK_BYTES), b"")

    return StreamingResponse(chunks(), headers=headers, media_type=media_type)
