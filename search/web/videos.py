"""The API's routes that show and play a video. It is named by its `video_id`, so no request reaches another file."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse

from ...base.errors import UserError
from ...media.clips import plays_in_browsers, thumbnail
from ...media.probe import describe_recording
from ...media.stream import CODECS, Stream
from ...model.retrieval.hits import TimedText
from ..export.selects import Seconds
from ..library import Library
from .errors import as_not_found
from .queues import Queues
from .schemas import Video, described_as, json_response
from .streaming import VideoStreamResponse

CACHE_FOR_EVER = {"Cache-Control": "private, max-age=31536000, immutable"}
"""A video's id follows its content, so its frames never change."""
MEDIA_TYPES = {".mp4": "video/mp4", ".webm": "video/webm"}
"""Any other file is sent as plain bytes. A browser must never take it for a page, whatever its name."""


def routes(library: Library, queues: Queues) -> APIRouter:
    router = APIRouter(prefix="/videos/{video_id}")

    @router.get("", response_model=Video)
    async def video(request: Request, video_id: str) -> Response:
        """Where the video is now, and what a player needs to know of it."""
        return json_response(await queues.others.run(request, lambda: _video(library, video_id)))

    @router.get("/transcript", response_model=list[TimedText])
    async def transcript(request: Request, video_id: str) -> Response:
        """Its subtitles, or what was heard."""
        return json_response(await queues.others.run(request, lambda: library.transcript(file_of(library, video_id))))

    @router.get("/frame", **described_as("image/jpeg"))
    async def frame(
        request: Request,
        video_id: str,
        at: Annotated[Seconds, Query()],
        size: Annotated[int, Query(ge=16, le=2160)] = 270,
    ) -> Response:
        """The frame on screen `at` a time. Its short side is at most `size`."""
        jpeg = await queues.frames.run(request, lambda: frame_of(library, video_id, at, size))
        return Response(jpeg, headers=CACHE_FOR_EVER, media_type="image/jpeg")

    @router.get("/file", **described_as("video/*"))
    async def file(request: Request, video_id: str) -> Response:
        """The file itself. It answers range requests."""
        path = await queues.others.run(request, lambda: _readable_file(library, video_id))
        return FileResponse(path, media_type=MEDIA_TYPES.get(path.suffix.lower(), "application/octet-stream"))

    @router.get("/stream", **described_as("video/mp4"))
    async def stream(
        request: Request, video_id: str, start: Annotated[Seconds, Query()] = 0, accept: str = "h264"
    ) -> Response:
        """Fragmented MP4 from `start` to the end, with the video's own timestamps.

        The picture is remuxed if `accept` names its codec, and otherwise transcoded to H.264.
        """
        accepted = set(accept.split(",")) - {""}
        unknown = accepted - set(CODECS)
        if unknown:
            raise UserError(f"accept: give some of {', '.join(CODECS)}, not `{min(unknown)[:40]}`")

        def open_stream() -> Stream:
            return Stream(file_of(library, video_id), library.duration(video_id), accepted)

        opened = await queues.others.run(request, open_stream)
        return VideoStreamResponse(opened.chunks(start), opened.media_type, queues)

    return router


def file_of(library: Library, video_id: str) -> Path:
    with as_not_found():
        return library.video(video_id)


def frame_of(library: Library, video_id: str, time_s: float, side: int) -> bytes:
    return thumbnail(file_of(library, video_id), time_s, side, library.duration(video_id))


def _readable_file(library: Library, video_id: str) -> Path:
    """`FileResponse` opens the file only after it has sent its headers, when it is too late for an error."""
    path = file_of(library, video_id)
    path.open("rb").close()
    return path


def _video(library: Library, video_id: str) -> Video:
    path = file_of(library, video_id)
    description = describe_recording(path)
    return Video(
        video_id=video_id,
        video=path,
        duration_s=max(description.duration_s, library.duration(video_id)),
        frame_rate=float(description.frame_rate),
        picture_start_s=description.picture_start_s,
        timecode=description.timecode,
        width=description.width,
        height=description.height,
        direct=description.has_picture and plays_in_browsers(path),
        codecs=CODECS,
    )
