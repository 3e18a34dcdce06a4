"""The command that serves the search page and the API."""

from typing import Annotated

import typer

from .library import Checkpoint, Language, Paths, Transcribe, open_library
from .options import Place, Set


def serve(
    paths: Paths,
    port: Annotated[int, typer.Option(min=0, max=65535)] = 8765,
    browser: Annotated[bool, typer.Option(help="Open the page in a browser.")] = True,
    checkpoint: Checkpoint = None,
    language: Language = None,
    transcribe: Transcribe = False,
    workspace: Place = None,
    set: Set = None,
) -> None:
    """Search your own videos in a web page, on this machine only."""
    import threading
    import webbrowser

    from ..search.web.server import listen, serve_library

    with listen(port) as listener:
        library = open_library(workspace, set, checkpoint, language, transcribe)
        library.add(*paths or ())
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        print(f"Searching {len(library.videos)} videos at {url}", flush=True)
        if browser:
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        serve_library(library, listener)
