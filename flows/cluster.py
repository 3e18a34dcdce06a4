"""Shards on Dask: a worker for each GPU of this machine, or the workers of a scheduler."""

import contextlib
import itertools
import logging
import os
import queue
from collections.abc import Iterable, Iterator
from typing import Any

import dask.config
import distributed
from prefect_dask import DaskTaskRunner

from ..base.errors import UserError
from ..tasks.engine import residents
from ..tasks.engine.shards import OnRow, Outcome, Shard
from .shard_tasks import LocalTasks, task_for


class DaskTasks(LocalTasks):
    def __init__(self, runner: DaskTaskRunner, is_local: bool) -> None:
        self._runner, self._is_local = runner, is_local

    @property
    def workers(self) -> int:  # pyright: ignore[reportIncompatibleVariableOverride]
        return max(1, len(self._runner.client.nthreads()))  # pyright: ignore[reportArgumentType]

    def run(self, shards: Iterable[Shard], on_row: OnRow) -> Iterator[Outcome]:
        shards = iter(shards)
        if (first := next(shards, None)) is None:
            return
        self._runner.client.run(residents.release, keep=first.stage.family())
        shards = itertools.chain([first], shards)
        if first.stage.name == "train" and self._is_local:  # A worker sees one GPU, and training wants them all.
            yield from super().run(shards, on_row)
            return
        running: dict[Any, Any] = {}
        finished: queue.Queue[distributed.Future] = queue.Queue()
        while True:
            # One shard waits behind each running one, so that no worker idles. More would outrun a render budget.
            for shard in itertools.islice(shards, max(0, 2 * self.workers - len(running))):
                future = self._runner.submit(task_for(shard), {"shard": shard})
                running[future.wrapped_future.key] = future
                future.wrapped_future.add_done_callback(finished.put)
            if not running:
                return
            with contextlib.suppress(queue.Empty):  # Workers may have joined meanwhile.
                yield running.pop(finished.get(timeout=10).key).result()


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
            raise UserError(f"run.scheduler: no Dask scheduler answers at {address}") from error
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
    threads = dict.fromkeys(["OMP_NUM_THREADS", "MKL_NUM_THREADS"], max(1, (os.cpu_count() or 1) // workers))
    config = {f"distributed.nanny.pre-spawn-environ.{name}": n for name, n in threads.items()}
    config |= {f"distributed.{role}.http.routes": [] for role in ("scheduler", "worker")}  # These have no login.
    with dask.config.set(config):
        specs = {number: worker(number) for number in range(workers)}
        return distributed.SpecCluster(specs, scheduler, silence_logs=quiet, security=security)
