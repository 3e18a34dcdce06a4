"""Jobs on the workers of a Dask scheduler. This module does not import Prefect, so the library can use it."""

import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import distributed

from ..base.errors import UserError
from ..tasks.engine.executors import Executor, Job, JobLost, OnProgress
from ..tasks.engine.workers import WorkerPool

T = TypeVar("T")

NO_SCHEDULER = "run.scheduler: no Dask scheduler answers at {}"


class DaskExecutor(Executor):
    def __init__(self, client: distributed.Client) -> None:
        self.client = client

    @property
    def workers(self) -> int:
        return max(1, len(self.client.nthreads()))  # pyright: ignore[reportArgumentType]

    @property
    def capacity(self) -> int:
        """One job waits behind each running one, so that no worker idles. More would outrun a render budget."""
        return 2 * self.workers


class IsolatedDaskExecutor(DaskExecutor):
    """Each Dask worker runs its jobs in a process of its own, so a file that crashes or hangs harms no Dask worker."""

    def __init__(self, address: str, deadline_s: float) -> None:
        try:
            super().__init__(distributed.Client(address, set_as_default=False))
        except (OSError, ValueError) as error:
            raise UserError(NO_SCHEDULER.format(address)) from error
        self._deadline_s = deadline_s

    def submit(self, job: Job[T], on_progress: OnProgress) -> Future[T]:
        remote = self.client.submit(_run_isolated, job, self._deadline_s, pure=False)

        def fetch_result() -> Any:
            try:
                return remote.result()
            except distributed.KilledWorker as error:
                raise JobLost("died, as did the others that tried") from error

        return local_future(remote, fetch_result)

    def close(self) -> None:
        self.client.close()


def local_future(remote: distributed.Future, fetch_result: Callable[[], T]) -> Future[T]:
    """A standard future that finishes when Dask's does."""
    future: Future[T] = Future()

    def pass_on(_: distributed.Future) -> None:
        try:
            future.set_result(fetch_result())
        except BaseException as error:
            future.set_exception(error)

    remote.add_done_callback(pass_on)
    return future


def _run_isolated(job: Job[T], deadline_s: float) -> T:
    pool = _pool(distributed.get_worker().state.nthreads, deadline_s)
    return pool.submit(job, lambda *_: None).result()


@functools.cache
def _pool(size: int, deadline_s: float) -> WorkerPool:
    return WorkerPool(size, deadline_s)
