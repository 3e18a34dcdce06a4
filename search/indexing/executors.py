"""Chooses where a library's jobs run: in worker processes on this machine, or on a Dask cluster."""

import contextlib
import importlib.util
import os
import threading
from collections.abc import Callable, Iterator

import psutil

from ...base import platform
from ...base.errors import UserError
from ...tasks.engine import cards, devices
from ...tasks.engine.config import override
from ...tasks.engine.executors import Executor
from ...tasks.engine.settings import Settings
from ...tasks.engine.workers import WorkerPool

WORKER_BYTES = 2.5 * 2**30
"""The memory of a worker that has loaded the default models."""
SEARCH_BYTES = 2 * 2**30
"""Left free for searching meanwhile."""
MOST_DEFAULT_WORKERS = 16
"""On a larger machine, each gets several cores."""


class Executors:
    def __init__(self, settings: Settings, workers: int | None, low_priority: bool = False) -> None:
        """`workers` overrides `run.workers`. With 0, jobs run in this process, where a crash ends the program."""
        self._settings = settings
        self._workers = settings.run.workers if workers is None else workers
        self._low_priority = low_priority
        self._cpu_pool: WorkerPool | None = None
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def turn(self, on_wait: Callable[[str], None]) -> Iterator[Executor]:
        """An executor for as long as there is work. On a GPU, that is the library's turn."""
        settings = self._settings
        if settings.run.scheduler:
            with contextlib.closing(_dask_executor(settings.run.scheduler, settings.video.deadline_s)) as executor:
                yield executor
            return
        card_ids = cards.visible(settings)
        with cards.hold(card_ids, on_wait):
            if self._workers == 0:
                yield Executor()
            elif card_ids:
                with contextlib.closing(self._new_pool(len(card_ids))) as pool:
                    yield pool
            else:
                try:
                    yield self._kept_pool()
                except BaseException:  # Its workers may be in the middle of jobs.
                    self.close()
                    raise

    def settings_for_jobs(self) -> Settings:
        """Workers on this machine are told their device, so that a card that cannot be used is reported only once."""
        if self._settings.run.scheduler or self._workers == 0:
            return self._settings
        return override(self._settings, {"run.device": devices.device(self._settings)})

    def close(self) -> None:
        with self._lock:
            pool, self._cpu_pool = self._cpu_pool, None
        if pool:
            pool.close()

    def _kept_pool(self) -> WorkerPool:
        """Its workers outlast a turn by a little, so that the next file finds the models loaded."""
        with self._lock:
            if self._cpu_pool is None:
                self._cpu_pool = self._new_pool(card_count=0)
            return self._cpu_pool

    def _new_pool(self, card_count: int) -> WorkerPool:
        gpu_count = 1 if devices.device(self._settings) == "mps" else card_count
        size = self._workers or default_workers(gpu_count)
        listed = os.environ.get("CUDA_VISIBLE_DEVICES")
        gpus = listed.split(",")[:card_count] if listed else [str(number) for number in range(card_count)]
        return WorkerPool(size, self._settings.video.deadline_s, gpus, self._low_priority)


def default_workers(gpu_count: int) -> int:
    """One for each GPU or, without any, for each core, as far as the free memory goes."""
    cores = min(platform.core_count(), psutil.cpu_count(logical=False) or MOST_DEFAULT_WORKERS)
    wanted = gpu_count or min(cores // (platform.threads_set_by_user() or 1), MOST_DEFAULT_WORKERS)
    fitting = int((platform.available_memory() - SEARCH_BYTES) // WORKER_BYTES)
    return max(1, min(wanted, fitting))


def _dask_executor(address: str, deadline_s: float) -> Executor:
    if not importlib.util.find_spec("distributed"):
        raise UserError("run.scheduler needs Dask; install the `dask` extra")
    from ...flows.dask_executor import IsolatedDaskExecutor

    return IsolatedDaskExecutor(address, deadline_s)
