"""The command that serves the search page and the API.

The server itself is in `search/web/`. The limits on a request's size are in `base/limits.py`.
"""

import contextlib
from typing import Annotated

import typer

from .library import Checkpoint, Language, Paths, Workers, open_library
from .options import Overrides, WorkspaceOption


def serve(
    paths: Paths = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8765,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    checkpoint: Checkpoint = None,
    language: Language = None,
    workers: Workers = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
) -> None:
    """Search your videos in a web page and an API, on this machine only. Folders are indexed and followed meanwhile."""
    import threading
    import webbrowser
    from urllib.parse import quote

    from ..search.web.access import opening_page, token_of
    from ..search.web.server import listen, make_server

    library = open_library(workspace, set, checkpoint, language, workers=workers)
    with listen(port) as listener, library.follow(*paths or ()):
        token = token_of(library.workspace)
        port = listener.getsockname()[1]
        url = f"http://127.0.0.1:{port}/?token={quote(token, '')}"
        print(f"The library is at {url}", flush=True)
        if browser:
            with contextlib.suppress(OSError):  # The workspace may be read-only, and the address is printed anyway.
                opening = opening_page(library.workspace, url, port).as_uri()
                threading.Thread(target=webbrowser.open, args=[opening], daemon=True).start()
        make_server(library, token).run([listener])
