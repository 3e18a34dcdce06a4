"""Middleware for the vLLM that we start. Its own check of the key leaves out routes such as /invocations and /pause.

This runs in vLLM's environment, so it is alone in its folder and imports nothing of ours.
"""

import os
import secrets
from typing import Any


class RequireKey:
    def __init__(self, app: Any) -> None:
        self._app, self._expected = app, f"Bearer {os.environ['VLLM_API_KEY']}".encode()

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        is_open = scope["type"] == "lifespan" or scope["path"] == "/health"
        if is_open or secrets.compare_digest(dict(scope["headers"]).get(b"authorization", b""), self._expected):
            await self._app(scope, receive, send)
        else:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})
