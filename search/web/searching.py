"""The API's routes that search the library."""

import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from ...base import limits
from ...base.errors import UserError
from ...tasks.tracks.table import TRACKS
from ..examples import FRAME_SIDE, Example
from ..library import Library
from ..question import check_question
from ..results import Hit
from .queues import Queues
from .schemas import SearchRequest, TrackAnswer, json_response
from .videos import file_of, frame_of

UPLOAD = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def routes(library: Library, queues: Queues) -> APIRouter:
    router = APIRouter()

    @router.get("/search", response_model=list[Hit])
    async def search(request: Request, asked: Annotated[SearchRequest, Query()]) -> Response:
        """The best moments, best first."""
        return await queues.searches.run(request, lambda: json_response(_search(library, asked, b"")))

    @router.post("/search", response_model=list[Hit], openapi_extra={"requestBody": UPLOAD})
    async def search_by_example(request: Request, asked: Annotated[SearchRequest, Query()]) -> Response:
        """The body is a picture or a short clip that the moment looks like."""
        example = await request.body()
        if not example:
            raise UserError("body: send a picture or a clip")
        return await queues.searches.run(request, lambda: json_response(_search(library, asked, example)))

    @router.get("/tracks")
    async def tracks() -> list[TrackAnswer]:
        """The kinds of evidence that are searched."""
        return [TrackAnswer(track.name, track.title, track.verb, track.has_lines) for track in TRACKS.values()]

    return router


def _search(library: Library, asked: SearchRequest, example: bytes) -> list[Hit]:
    if asked.like_video:
        example = frame_of(library, asked.like_video, asked.like_at, FRAME_SIDE)
    if not example:
        return _search_like(library, asked, None)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        file = Path(folder, "the example")  # An error may give the file's name.
        file.write_bytes(example)
        try:
            return _search_like(library, asked, file)
        except UserError as error:
            raise type(error)(str(error).replace(str(file), file.name)) from error


def _search_like(library: Library, asked: SearchRequest, example: Path | None) -> list[Hit]:
    right = _marked_frames(library, asked.like)
    if example:
        right.append(Example(example))
    try:
        check_question(asked.q, has_example=bool(right))
    except UserError as error:
        raise UserError(f"q: {str(error).removeprefix('search: ')}") from error
    hits = library.search(
        asked.q,
        asked.top,
        right,
        unlike=_marked_frames(library, asked.unlike),
        in_=asked.in_ or None,
        all=asked.all,
        folders=asked.folder,
        after=asked.after,
        before=asked.before,
        exclude=asked.exclude,
    )
    return hits[: limits.HITS]


def _marked_frames(library: Library, marks: list[str]) -> list[Example]:
    frames = []
    for mark in marks:
        video_id, at_s = mark.split("@")
        copies = library.snapshot().copies_of(video_id)  # They may be offline, since the index has the frame.
        frames.append(Example(copies[0].path if copies else file_of(library, video_id), float(at_s)))
    return frames
