"""The server of the search page and the API. It listens on loopback."""

import gc
import importlib.metadata
import logging
import mimetypes
import socket
from pathlib import Path

import uvicorn
from fastapi import Depends, FastAPI
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from starlette.middleware.trustedhost import TrustedHostMiddleware

from ...base.errors import UserError
from ..library import Library
from . import downloads, folders, searching, selects, videos
from .access import AccessControl
from .errors import add_error_handlers
from .queues import Queues
from .schemas import ErrorAnswer

STATIC = Path(__file__).with_name("static")
MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".html": "text/html", ".svg": "image/svg+xml"}
"""On Windows, Python takes these from the registry, where a wrong one would keep the page from loading."""


def create_app(library: Library, token: str) -> FastAPI:
    """The models load in the background, and only searches wait for them."""
    queues = Queues()
    warming = queues.searches.executor.submit(library.warm)
    warming.add_done_callback(lambda _: gc.freeze())  # What is loaded by then stays, and would slow each collection.

    # FastAPI's own pages for the description load their scripts from outside.
    app = FastAPI(title="Mamba-VMR", version=importlib.metadata.version("mamba-vmr"), docs_url=None, redoc_url=None)
    for router in (
        searching.routes(library, queues),
        folders.routes(library, queues, is_ready=warming.done),
        videos.routes(library, queues),
        selects.routes(library, queues),
        downloads.routes(library, queues),
    ):
        app.include_router(
            router,
            prefix="/api",
            dependencies=[Depends(HTTPBearer(auto_error=False))],  # This only describes what `AccessControl` checks.
            responses={"4XX": {"model": ErrorAnswer}, "5XX": {"model": ErrorAnswer}},
        )

    for suffix, media_type in MEDIA_TYPES.items():
        mimetypes.add_type(media_type, suffix)
    app.add_route("/", lambda _: FileResponse(STATIC / "index.html"), include_in_schema=False)
    app.mount("/static", StaticFiles(directory=STATIC))

    add_error_handlers(app)
    app.add_middleware(AccessControl, token=token)
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"], www_redirect=False)
    return app


def listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]  # Python adds the address in brackets.
        raise UserError(f"cannot listen on port {port} ({cause}); choose another with --port") from error


def make_server(library: Library, token: str) -> uvicorn.Server:
    app = create_app(library, token)
    config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    # A paused player always has a request open, and cutting it off at the end is no error.
    logging.getLogger("uvicorn.error").addFilter(lambda _: not server.should_exit)
    return server
