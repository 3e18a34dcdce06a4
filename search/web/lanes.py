"""Each kind of work has threads of its own, so that a search never queues behind pictures or conversions.

Work stops when its client leaves.
"""

import asyncio
import contextlib
import ctypes
import functools
import gc
import logging
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil
from fastapi import HTTPException, Request, Response
from starlette.types import Receive, Scope, Send

from ...base import limits
from ...base.errors import RowError

log = logging.getLogger(__name__)
T = TypeVar("T")
GIVE_WAY_S = 0.5
"""Other work waits this long, at most, for the searches that are under way."""
COLLECT_EVERY_S = 3.0


class Lane:
    def __init__(self, threads: int, first: "Lane | None" = None) -> None:
        """Its work gives way to that of the lane which goes `first`."""
        self.threads, self._first = ThreadPoolExecutor(threads), first
        self._busy, self._idle = 0, threading.Event()
        self._idle.set()

    async def run(self, request: Request, work: Callable[[], T]) -> T:
        """Call it once the request's body has been read."""
        with self._counted():
            return await _while_connected(request.receive, self.start(work))

    def start(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        return asyncio.wrap_future(self.threads.submit(lambda: (self.give_way(), work())[1]))

    def give_way(self) -> None:
        if self._first:
            self._first._idle.wait(GIVE_WAY_S)

    @contextlib.contextmanager
    def _counted(self) -> Iterator[None]:
        if self._busy >= limits.WAITING_REQUESTS:
            raise HTTPException(429, f"{limits.WAITING_REQUESTS} such requests are already waiting; try again soon")
        self._busy += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._busy -= 1
            if not self._busy:
                self._idle.set()


class Lanes:
    def __init__(self) -> None:
        self.searches = Lane(1)
        self.facts = Lane(4)
        self.frames = Lane(2, self.searches)
        self.exports = Lane(2, self.searches)
        self.streams = threading.Semaphore(limits.STREAMS)
        threading.Thread(target=self._collect, daemon=True).start()

    def _collect(self) -> None:
        """PyAV's filters and resamplers hold threads, in reference cycles too small to set off Python's collector.

        glibc also keeps the frames that each thread has freed, until it is told to give them back.
        """
        trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)
        process, threads = psutil.Process(), 0
        while True:
            time.sleep(COLLECT_EVERY_S)
            if process.num_threads() != threads:
                self.frames.give_way()
                gc.collect()
                trim(0)
            threads = process.num_threads()


class Streamed(Response):
    """Sends chunks as they are made, and makes the next only once the last has been taken."""

    def __init__(self, chunks: Generator[bytes, None, None], media_type: str, lanes: Lanes) -> None:
        super().__init__(media_type=media_type, headers={"Cache-Control": "no-store"})
        del self.headers["content-length"]
        self._chunks, self._lanes = chunks, lanes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not self._lanes.streams.acquire(blocking=False):
            raise HTTPException(429, f"{limits.STREAMS} videos are already playing; close one")
        lane = Lane(1, self._lanes.searches)
        following = functools.partial(next, self._chunks, None)

        async def pump(chunk: bytes | None) -> None:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            try:
                while chunk is not None:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                    chunk = await lane.start(following)
                await send({"type": "http.response.body"})
            except RowError as error:  # The answer has begun, and can only be broken off.
                log.warning("playback stopped: %s", error)

        try:
            first = await _while_connected(receive, lane.start(following))
            with contextlib.suppress(HTTPException):
                await _while_connected(receive, asyncio.ensure_future(pump(first)))
        finally:
            lane.threads.submit(self._chunks.close).add_done_callback(lambda _: self._lanes.streams.release())
            lane.threads.shutdown(wait=False)


async def _while_connected(receive: Receive, work: "asyncio.Future[T]") -> T:
    async def leaving() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    left = asyncio.ensure_future(leaving())
    try:
        await asyncio.wait([work, left], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise HTTPException(499, "the client has left")
        return work.result()
    finally:
        work.cancel()
        left.cancel()
