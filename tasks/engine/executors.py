"""An executor decides where jobs run. The pipeline's shards and the library's files are both jobs."""

from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from concurrent.futures import Future
from typing import Protocol, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

OnProgress = Callable[..., None]
"""A job calls it with plain values as it goes on. It may raise `Interrupted`."""

WAITING = "waiting"
"""Reported as progress by a job that is about to wait for another process. That does not count as a hang."""


class Job(Protocol[T_co]):
    """Work that stores its own results, so that it is safe to repeat. It must be picklable."""

    def run(self, on_progress: OnProgress, /) -> T_co: ...


class Interrupted(BaseException):
    """Raised by a progress callback to make its job stop. A slow row keeps the pieces that it has."""


class JobLost(Exception):
    """The job crashed or hung its worker. The message completes "the worker that read it ..."."""


class Executor:
    """Runs jobs one after another in this process. Its subclasses use worker processes, Prefect or Dask."""

    @property
    def workers(self) -> int:
        return 1

    @property
    def capacity(self) -> int:
        """How many unfinished jobs it should be given at a time."""
        return self.workers

    def submit(self, job: Job[T], on_progress: OnProgress) -> Future[T]:
        """Start a job. An executor whose workers are on other machines does not call `on_progress`."""
        future: Future[T] = Future()
        try:
            future.set_result(job.run(on_progress))
        except Exception as error:
            future.set_exception(error)
        return future

    def run(self, jobs: Iterable[Job[T]], on_progress: OnProgress) -> Iterator[T]:
        """The jobs' results, in any order. `jobs` is drawn only as workers come free."""
        jobs = iter(jobs)
        running: set[Future[T]] = set()
        while True:
            while len(running) < self.capacity:
                job = next(jobs, None)
                if job is None:
                    break
                running.add(self.submit(job, on_progress))
            if not running:
                return
            # The timeout lets workers that have joined meanwhile get jobs too.
            finished, running = futures.wait(running, timeout=10, return_when=futures.FIRST_COMPLETED)
            for future in finished:
                yield future.result()

    def close(self) -> None:
        """Stop the workers. Jobs that are still running are abandoned."""
