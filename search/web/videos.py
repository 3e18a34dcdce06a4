"""The API's routes that show and play a video. It is named by its `video_id`, so no request reaches another file."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.responses import FileResponse

from ...base.errors import UserError
from ...media.clips import plays_in_browsers, thumbnail
from ...media.probe import describe
from ...media.stream import CODECS, Stream
from ...model.retrieval.hits import TimedText
from ..library import Library
from .lanes import Lanes, Streamed
from .schemas import Seconds, Video, answer

FOR_GOOD = {"Cache-Control": "private, max-age=31536000, immutable"}
"""A video's id follows its content."""


def routes(library: Library, lanes: Lanes) -> APIRouter:
    router = APIRouter(prefix="/videos/{video_id}")

    @router.get("", response_model=Video)
    async def video(request: Request, video_id: str) -> Response:
        """Where the video is now, and what a player needs to know of it."""

        def work() -> Response:
            about = describe(path := file_of(library, video_id))
            duration_s = max(about.duration_s, library.duration(video_id))
            facts = float(about.frame_rate), about.timecode, about.width, about.height
            return answer(Video(video_id, path, duration_s, *facts, plays_in_browsers(path), CODECS))

        return await lanes.facts.run(request, work)

    @router.get("/transcript", response_model=list[TimedText])
    async def transcript(request: Request, video_id: str) -> Response:
        """Its subtitles, or what was heard."""
        return await lanes.facts.run(request, lambda: answer(library.transcript(file_of(library, video_id))))

    @router.get("/frame", response_class=Response, responses=content("image/jpeg"))
    async def frame(
        request: Request,
        video_id: str,
        at: Annotated[Seconds, Query()],
        size: Annotated[int, Query(ge=16, le=2160)] = 270,
    ) -> Response:
        """The frame on screen `at` a time. Its short side is at most `size`."""
        jpeg = await lanes.frames.run(request, lambda: frame_of(library, video_id, at, size))
        return Response(jpeg, headers=FOR_GOOD, media_type="image/jpeg")

    @router.get("/file", response_class=Response, responses=content("video/*"))
    async def file(request: Request, video_id: str) -> Response:
        """The file itself. It answers range requests."""
        path = await lanes.facts.run(request, lambda: file_of(library, video_id))
        # A browser must never take it for a page, whatever its name.
        kind = {".mp4": "video/mp4", ".webm": "video/webm"}.get(path.suffix.lower(), "application/octet-stream")
        return FileResponse(path, media_type=kind)

    @router.get("/stream", response_class=Response, responses=content("video/mp4"))
    async def stream(
        request: Request, video_id: str, start: Annotated[Seconds, Query()] = 0, accept: str = "h264"
    ) -> Response:
        """Fragmented MP4 from `start` to the end, in the film's own time.

        The picture is repackaged if `accept` names its codec, and otherwise converted to H.264.
        """
        if unknown := set(accept.split(",")) - {"", *CODECS}:
            raise UserError(f"accept: give some of {', '.join(CODECS)}, not `{min(unknown)[:40]}`")

        def work() -> Stream:
            return Stream(file_of(library, video_id), library.duration(video_id), set(accept.split(",")) - {""})

        made = await lanes.facts.run(request, work)
        return Streamed(made.chunks(start), made.media_type, lanes)

    return router


def file_of(library: Library, video_id: str) -> Path:
    try:
        return library.video(video_id)
    except UserError as error:
        raise HTTPException(404, str(error)) from error


def frame_of(library: Library, video_id: str, time_s: float, side: int) -> bytes:
    return thumbnail(file_of(library, video_id), time_s, side, library.duration(video_id))


def content(media_type: str) -> dict:
    return {200: {"content": {media_type: {}}}}
