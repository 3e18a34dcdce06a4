"""Shards on Dask: a worker for each GPU of this machine, or the workers of a scheduler."""

import contextlib
import itertools
import logging
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import dask.config
import distributed
from prefect_dask import DaskTaskRunner

from ..base import platform
from ..base.errors import UserError
from ..tasks.engine import residents
from ..tasks.engine.executors import OnProgress
from .dask_executor import NO_SCHEDULER, DaskExecutor, local_future
from .shard_tasks import LocalTasks, task_for


class DaskTasks(DaskExecutor):
    """Runs each shard as a Prefect task on a Dask worker."""

    def __init__(self, runner: DaskTaskRunner, is_local: bool) -> None:
        super().__init__(runner.client)
        self._runner = runner
        self._is_local = is_local

    def run(self, jobs: Iterable[Any], on_progress: OnProgress) -> Iterator[Any]:
        shards = iter(jobs)
        first = next(shards, None)
        if first is None:
            return iter(())
        self.client.run(residents.release, keep=first.stage.family())
        shards = itertools.chain([first], shards)
        if first.stage.name == "train" and self._is_local:  # A worker sees one GPU, and training wants them all.
            return LocalTasks().run(shards, on_progress)
        return super().run(shards, on_progress)

    def submit(self, job: Any, on_progress: OnProgress) -> Future[Any]:
        task_run = self._runner.submit(task_for(job), {"shard": job})
        return local_future(task_run.wrapped_future, task_run.result)


@contextlib.contextmanager
def dask_tasks(scheduler: str | None, workers: int, gpus: int) -> Iterator[DaskTasks]:
    with contextlib.ExitStack() as stack:
        # Dask runs whatever reaches its port. Our own cluster takes only a certificate that is made for this run.
        security = distributed.Security() if scheduler else distributed.Security.temporary()
        address = scheduler or stack.enter_context(_local_cluster(workers, gpus, security)).scheduler_address
        try:
            runner = stack.enter_context(DaskTaskRunner(address=address, client_kwargs={"security": security}))
            client = runner.client
        except OSError as error:
            raise UserError(NO_SCHEDULER.format(address)) from error
        if scheduler:
            stack.callback(client.run, residents.release, on_error="ignore")
        yield DaskTasks(runner, is_local=not scheduler)


def _local_cluster(workers: int, gpus: int, security: distributed.Security) -> Any:
    devices = (os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(gpus)))).split(",")
    loopback = {"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"}
    loopback |= {"protocol": "tls", "security": security}

    def worker(number: int) -> dict[str, Any]:
        environment = {"CUDA_VISIBLE_DEVICES": devices[number] if gpus else ""}
        options = {
            "nthreads": 1,
            "memory_limit": 0,
            "death_timeout": 60,
            "env": environment,
            "silence_logs": logging.ERROR,
        }
        return {"cls": distributed.Nanny, "options": loopback | options}

    scheduler = {"cls": distributed.Scheduler, "options": loopback | {"port": 0}}
    quiet: Any = logging.ERROR
    # These must be set before a worker starts. Dask's own default is 1.
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], max(1, platform.core_count() // workers))
    config = {f"distributed.nanny.pre-spawn-environ.{name}": n for name, n in threads.items()}
    config |= {f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")}  # These have no login.
    with dask.config.set(config):
        specs = {number: worker(number) for number in range(workers)}
        return distributed.SpecCluster(specs, scheduler, silence_logs=quiet, security=security)
