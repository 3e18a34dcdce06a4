"""The API's routes that report on the library and look after its folders."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, HTTPException, Query, Request, Response

from ...base import platform
from ...media.names import folded
from ..filters import absolute
from ..library import Library
from .queues import Queues
from .schemas import FolderRequest, Listing, ServerStatus, json_response

LISTED_FOLDERS = 1000


def routes(library: Library, queues: Queues, is_ready: Callable[[], bool]) -> APIRouter:
    router = APIRouter()

    @router.get("/status", response_model=ServerStatus)
    async def status(request: Request) -> Response:
        """What is indexed, pending, offline or skipped."""
        library_status = await queues.others.run(request, library.status)
        return json_response(ServerStatus(**vars(library_status), ready=is_ready()))

    @router.get("/folders", response_model=Listing)
    async def list_folders(request: Request, folder: Annotated[FolderRequest, Query()]) -> Response:
        """The folders inside `path`, to choose from."""
        return json_response(await queues.others.run(request, lambda: _listing(folder.path)))

    @router.post("/folders", status_code=204)
    async def add_folder(request: Request, folder: FolderRequest) -> None:
        """Remember a folder or a video, and index it in the background."""
        await queues.others.run(request, lambda: library.remember(folder.path))

    @router.delete("/folders", status_code=204)
    async def forget_folder(request: Request, folder: Annotated[FolderRequest, Query()]) -> None:
        """Stop searching a folder. Its files are left alone."""
        await queues.others.run(request, lambda: library.forget(folder.path))

    @router.get("/folders/indexed", response_model=list[Path])
    async def indexed_folders(request: Request, name: Annotated[str, Query(max_length=1000)] = "") -> Response:
        """The library's folders whose path ends in `name` or, if there is none, holds it."""
        return json_response(await queues.others.run(request, lambda: _indexed_folders(library, name)))

    return router


def _listing(path: str) -> Listing:
    folder = absolute(path)
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")]
    except OSError as error:
        raise HTTPException(404, f"path: {path} is not a folder that can be read ({error.strerror})") from error
    return Listing(folder, [folder / name for name in sorted(names, key=str.casefold)[:LISTED_FOLDERS]])


def _indexed_folders(library: Library, name: str) -> list[Path]:
    with_videos = {video.parent for video in library.videos}
    roots = library.roots
    above = {parent for folder in with_videos for parent in folder.parents}
    folders = sorted(with_videos | {parent for parent in above if any(map(parent.is_relative_to, roots))})
    wanted = _comparable(name).strip("/")
    named = [folder for folder in folders if _comparable(folder).endswith(f"/{wanted}")]
    return (named or [folder for folder in folders if wanted in _comparable(folder)])[:LISTED_FOLDERS]


def _comparable(path: str | Path) -> str:
    return folded(platform.with_slashes(path))
