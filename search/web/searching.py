"""The API's routes that search the library and look after its folders."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from ...base import limits
from ...base.errors import UserError
from ...model.retrieval.hits import EVIDENCE
from ..filters import absolute
from ..library import Library
from ..question import check_question
from ..results import Hit
from .lanes import Lanes
from .schemas import Listing, Place, Search, ServerStatus, answer
from .videos import frame_of

EXAMPLE_SIDE = 720
LISTED_FOLDERS = 1000
UPLOAD = {"required": True, "content": {"application/octet-stream": {"schema": {"type": "string", "format": "binary"}}}}


def routes(library: Library, lanes: Lanes, is_ready: Callable[[], bool]) -> APIRouter:
    router = APIRouter()

    def find(asked: Search, example: bytes) -> Response:
        if asked.like_video:
            example = frame_of(library, asked.like_video, asked.like_at, EXAMPLE_SIDE)
        filters = {"folders": asked.folder, "after": asked.after, "before": asked.before, "exclude": asked.exclude}
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(example)
            like = Path(file.name) if example else None
            try:
                check_question(asked.q, like)
            except UserError as error:
                raise UserError(f"q: {str(error).removeprefix('search: ')}") from error
            try:
                hits = library.search(asked.q, asked.top, like, in_=asked.in_ or EVIDENCE, all=asked.all, **filters)
            except UserError as error:
                raise UserError(str(error).replace(file.name, "the example")) from error
        return answer(hits[: limits.HITS])

    @router.get("/search", response_model=list[Hit])
    async def search(request: Request, asked: Annotated[Search, Query()]) -> Response:
        """The best moments, best first."""
        return await lanes.searches.run(request, lambda: find(asked, b""))

    @router.post("/search", response_model=list[Hit], openapi_extra={"requestBody": UPLOAD})
    async def search_by_example(request: Request, asked: Annotated[Search, Query()]) -> Response:
        """The body is a picture or a short clip that the moment looks like."""
        if not (example := await request.body()):
            raise UserError("body: send a picture or a clip")
        return await lanes.searches.run(request, lambda: find(asked, example))

    @router.get("/status", response_model=ServerStatus)
    async def status(request: Request) -> Response:
        """What is indexed, pending, offline or skipped."""
        return await lanes.facts.run(request, lambda: answer(ServerStatus(**vars(library.status()), ready=is_ready())))

    @router.get("/folders", response_model=Listing)
    async def list_folders(request: Request, place: Annotated[Place, Query()]) -> Response:
        """The folders inside `path`, to choose from."""
        return await lanes.facts.run(request, lambda: answer(_listing(place.path)))

    @router.post("/folders", status_code=204)
    async def add_folder(request: Request, place: Place) -> None:
        """Remember a folder or a video, and index it in the background."""
        await lanes.facts.run(request, lambda: library.remember(place.path))

    @router.delete("/folders", status_code=204)
    async def forget_folder(request: Request, place: Annotated[Place, Query()]) -> None:
        """Stop searching a folder. Its files are left alone."""
        await lanes.facts.run(request, lambda: library.forget(place.path))

    return router


def _listing(path: str) -> Listing:
    try:
        with os.scandir(folder := absolute(path)) as entries:
            names = sorted((e.name for e in entries if e.is_dir() and not e.name.startswith(".")), key=str.casefold)
    except OSError as error:
        raise HTTPException(404, f"path: {path} is not a folder that can be read") from error
    return Listing(folder, [folder / name for name in names[:LISTED_FOLDERS]])
