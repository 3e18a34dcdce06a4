"""Chooses where shards run: in this process, or on Dask."""

import contextlib
import importlib.util
from collections.abc import Iterator

from ..base.errors import UserError
from ..tasks.engine import devices
from ..tasks.engine.executors import Executor
from ..tasks.engine.runner import Observer
from ..tasks.engine.settings import Settings
from .shard_tasks import LocalTasks


@contextlib.contextmanager
def executor_for(settings: Settings, observer: Observer) -> Iterator[Executor]:
    """Dask if there is a scheduler, several workers are asked for, or this machine has several GPUs."""
    run = settings.run
    has_dask = importlib.util.find_spec("prefect_dask") is not None
    gpus = 0 if run.device == "cpu" or run.scheduler else devices.gpu_count()
    workers = run.workers or gpus or 1
    if gpus and workers > gpus:
        raise UserError(f"run.workers is {workers}, but each needs a GPU of its own and this machine has {gpus}")
    if not has_dask and (run.scheduler or (run.workers or 1) > 1):
        raise UserError("run.scheduler and run.workers need Dask; install the `dask` extra")
    if not has_dask and gpus > 1:
        observer.note(f"only training uses all {gpus} GPUs; install the `dask` extra to use them in every stage")
    if has_dask and (run.scheduler or workers > 1):
        from .cluster import dask_tasks

        with dask_tasks(run.scheduler, workers, gpus) as executor:
            yield executor
    else:
        yield LocalTasks()
