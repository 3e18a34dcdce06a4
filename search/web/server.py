"""The search page's server. It listens on loopback, and hands out nothing but the page and the indexed videos."""

import dataclasses
import hashlib
import hmac
import math
import os
import secrets
import socket
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, Response
from starlette.routing import Route

from ...base.errors import RowError, UserError
from ...media.clips import cut, plays_in_browsers, thumbnail
from ...tasks.engine.stage import printable
from ..library import Library

HITS = 12
LONGEST_PREVIEW_S = 60
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src 'self' blob:; "
    "img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def create_app(library: Library) -> Starlette:
    secret = secrets.token_bytes(16)
    offered: dict[str, Path] = {}

    def offer(video: Path) -> str:
        """Videos are asked for by a token, so no request ever holds a path."""
        offered[token := hmac.new(secret, os.fsencode(video), hashlib.sha256).hexdigest()[:32]] = video
        return token

    def video_of(request: Request) -> Path:
        if (video := offered.get(request.path_params["token"])) is None or not video.is_file():
            raise HTTPException(404)
        return video

    def page(request: Request) -> Response:
        name = request.url.path.lstrip("/") or "page.html"
        return FileResponse(Path(__file__).with_name(name), headers=HEADERS)

    def summary(_: Request) -> Response:
        return JSONResponse({"videos": len(library.videos)}, headers=HEADERS)

    def search(request: Request) -> Response:
        if request.headers.get("Sec-Fetch-Site", "none") not in ("none", "same-origin"):
            raise HTTPException(403)
        hits = library.search(request.query_params.get("q", ""), HITS)
        direct = {video: plays_in_browsers(video) for video in {hit.video for hit in hits}}
        extras = (
            {
                "video": printable(h.video),
                "name": printable(h.video.name),
                "token": offer(h.video),
                "direct": direct[h.video],
            }
            for h in hits
        )
        return JSONResponse(
            [dataclasses.asdict(hit) | extra for hit, extra in zip(hits, extras, strict=True)], headers=HEADERS
        )

    def whole(request: Request) -> Response:
        return FileResponse(video_of(request), headers=HEADERS)

    def picture(request: Request) -> Response:
        return Response(thumbnail(video_of(request), _seconds(request, "at")), media_type="image/jpeg", headers=HEADERS)

    def preview(request: Request) -> Response:
        start_s = _seconds(request, "start")
        end_s = min(max(_seconds(request, "end"), start_s + 1), start_s + LONGEST_PREVIEW_S)
        return Response(cut(video_of(request), start_s, end_s, preview=True), media_type="video/mp4", headers=HEADERS)

    def refusal(_: Request, error: Exception) -> Response:
        return JSONResponse({"error": printable(error)}, 400, headers=HEADERS)

    routes = {"/": page, "/page.css": page, "/page.js": page, "/api/library": summary, "/api/search": search}
    routes |= {"/video/{token}": whole, "/thumbnail/{token}": picture, "/preview/{token}": preview}
    return Starlette(
        routes=[Route(path, endpoint) for path, endpoint in routes.items()],
        middleware=[Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)],
        exception_handlers={UserError: refusal, RowError: refusal},
    )


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another with --port"
        ) from error


def serve_library(library: Library, listener: socket.socket) -> None:
    library.search("a first query, and it loads the models")
    uvicorn.Server(uvicorn.Config(create_app(library), log_level="warning", timeout_graceful_shutdown=1)).run(
        [listener]
    )


def _seconds(request: Request, name: str) -> float:
    try:
        value = float(request.query_params[name])
    except (KeyError, ValueError):
        value = math.nan
    if not 0 <= value < 1e7:
        raise UserError(f"`{name}` must be a time in seconds")
    return value
