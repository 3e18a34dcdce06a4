"""The response that sends a video while it is made."""

import asyncio
import contextlib
import logging
from collections.abc import Generator

from fastapi import HTTPException, Response
from starlette.types import Receive, Scope, Send

from ...base import limits
from ...base.errors import RowError
from .queues import Queues, WorkQueue, while_connected

log = logging.getLogger(__name__)


class VideoStreamResponse(Response):
    """It makes a chunk only once the last has been taken, and stops when its client disconnects."""

    def __init__(self, chunks: Generator[bytes, None, None], media_type: str, queues: Queues) -> None:
        super().__init__(media_type=media_type, headers={"Cache-Control": "no-store"})
        del self.headers["content-length"]
        self._chunks = chunks
        self._free_streams = queues.free_streams
        self._queue = WorkQueue(1, yields_to=queues.searches)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._free_streams.acquire(blocking=False):
            raise HTTPException(429, f"{limits.STREAMS} videos are already playing; close one")
        try:
            # Until the first chunk is made, a failure can still be answered as an error.
            first = await while_connected(receive, self._next_chunk())
            with contextlib.suppress(HTTPException):
                await while_connected(receive, asyncio.ensure_future(self._send_all(first, send)))
        finally:
            closing = self._queue.executor.submit(self._chunks.close)
            closing.add_done_callback(lambda _: self._free_streams.release())
            self._queue.executor.shutdown(wait=False)

    def _next_chunk(self) -> "asyncio.Future[bytes | None]":
        return self._queue.submit(lambda: next(self._chunks, None))

    async def _send_all(self, chunk: bytes | None, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            while chunk is not None:
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
                chunk = await self._next_chunk()
            await send({"type": "http.response.body"})
        except RowError as error:  # The response has begun, and can only be broken off.
            log.warning("playback stopped: %s", error)
