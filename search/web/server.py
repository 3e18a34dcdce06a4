"""The server of the search page and the API. It listens on loopback."""

import gc
import importlib.metadata
import logging
import os
import socket
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ...base.errors import RowError, UserError
from ..library import Library
from . import downloads, searching, videos
from .access import Gate, refusal
from .lanes import Lanes
from .schemas import Refusal

STATIC = Path(__file__).with_name("static")


def create_app(library: Library, token: str) -> FastAPI:
    """The models load in the background, and only searches wait for them."""
    lanes = Lanes()
    warming = lanes.searches.threads.submit(library.warm)
    warming.add_done_callback(lambda _: gc.freeze())  # What is loaded by then stays, and would slow each collection.
    # FastAPI's own pages for the description load their scripts from outside.
    app = FastAPI(title="Mamba-VMR", version=importlib.metadata.version("mamba-vmr"), docs_url=None, redoc_url=None)
    described = {"dependencies": [Depends(HTTPBearer(auto_error=False))], "responses": {"4XX": {"model": Refusal}}}
    for router in (
        searching.routes(library, lanes, warming.done),
        videos.routes(library, lanes),
        downloads.routes(library, lanes),
    ):
        app.include_router(router, prefix="/api", **described)
    app.add_route("/", lambda _: FileResponse(STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))
    for kind in (UserError, RowError, HTTPException, RequestValidationError):
        app.add_exception_handler(kind, _refuse)
    app.add_middleware(Gate, token=token)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    return app


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(
            f"cannot listen on port {port} ({os.strerror(error.errno or 0)}); choose another with --port"
        ) from error


def server_of(library: Library, token: str) -> uvicorn.Server:
    options = {"log_level": "warning", "lifespan": "off", "ws": "none", "timeout_graceful_shutdown": 1}
    server = uvicorn.Server(uvicorn.Config(create_app(library, token), **options))
    # A paused player always has a request open, and cutting it off at the end is no error.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not server.should_exit)
    return server


async def _refuse(_: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return refusal(error.detail, error.status_code, dict(error.headers or {}))
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        names = first["loc"][1:] if first["type"] != "json_invalid" else ()
        return refusal(
            f"{'.'.join(map(str, names or first['loc'][:1]))}: {first['msg'].removeprefix('Value error, ')}", 400
        )
    return refusal(str(error), 400)
