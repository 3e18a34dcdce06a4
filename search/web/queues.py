"""Each kind of request has a queue with threads of its own, so that a search never waits behind frames or clips.

Work that has not begun is dropped when its client disconnects.
"""

import asyncio
import gc
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import psutil
from fastapi import HTTPException, Request
from starlette.types import Receive

from ...base import limits, platform

T = TypeVar("T")
LONGEST_YIELD_S = 0.5
"""Other work waits this long, at most, for the searches that are under way."""
COLLECT_EVERY_S = 3.0


class WorkQueue:
    def __init__(self, threads: int, yields_to: "WorkQueue | None" = None) -> None:
        self.executor = ThreadPoolExecutor(threads)
        self._yields_to = yields_to
        self._requests = 0
        self._idle = threading.Event()
        self._idle.set()

    async def run(self, request: Request, work: Callable[[], T]) -> T:
        """Call it once the request's body has been read."""
        if self._requests >= limits.WAITING_REQUESTS:
            raise HTTPException(429, f"{limits.WAITING_REQUESTS} such requests are already waiting; try again soon")
        self._requests += 1
        self._idle.clear()
        try:
            return await while_connected(request.receive, self.submit(work))
        finally:
            self._requests -= 1
            if self._requests == 0:
                self._idle.set()

    def submit(self, work: Callable[[], T]) -> "asyncio.Future[T]":
        def in_turn() -> T:
            if self._yields_to:
                self._yields_to.wait_until_idle()
            return work()

        return asyncio.wrap_future(self.executor.submit(in_turn))

    def wait_until_idle(self) -> None:
        self._idle.wait(LONGEST_YIELD_S)


class Queues:
    def __init__(self) -> None:
        self.searches = WorkQueue(1)
        self.frames = WorkQueue(2, yields_to=self.searches)
        self.clips = WorkQueue(2, yields_to=self.searches)
        self.others = WorkQueue(4)
        self.free_streams = threading.Semaphore(limits.STREAMS)
        threading.Thread(target=self._collect_garbage, daemon=True).start()

    def _collect_garbage(self) -> None:
        """PyAV's filters and resamplers hold threads, in reference cycles too small to set off Python's collector."""
        process = psutil.Process()
        thread_count = 0
        while True:
            time.sleep(COLLECT_EVERY_S)
            if process.num_threads() != thread_count:
                self.searches.wait_until_idle()
                gc.collect()
                platform.return_freed_memory()
            thread_count = process.num_threads()


async def while_connected(receive: Receive, work: "asyncio.Future[T]") -> T:
    """The result of `work`, which is cancelled if the client disconnects first."""

    async def disconnection() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    disconnected = asyncio.ensure_future(disconnection())
    try:
        await asyncio.wait([work, disconnected], return_when=asyncio.FIRST_COMPLETED)
        if not work.done():
            raise HTTPException(499, "the client has disconnected")
        return work.result()
    finally:
        work.cancel()
        disconnected.cancel()
