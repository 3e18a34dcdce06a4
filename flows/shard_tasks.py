"""Runs each shard as one Prefect task."""

from concurrent.futures import Future
from typing import Any

from prefect import get_run_logger, task
from prefect.cache_policies import NO_CACHE

from ..base.errors import UserError
from ..tasks.engine.executors import Executor, OnProgress
from ..tasks.engine.shards import Outcome, Shard


def _is_worth_a_retry(_task: Any, _run: Any, state: Any) -> bool:
    return not isinstance(state.data, UserError)


# Prefect's own cache is off: it cannot know that a file changed or was deleted. The stored rows decide what is done.
@task(cache_policy=NO_CACHE, persist_result=False, retry_condition_fn=_is_worth_a_retry)
def compute_shard(shard: Shard, on_progress: OnProgress | None = None) -> Outcome:
    return shard.run(on_progress or _log_progress)


def _log_progress(_share: float | None = None, doing: str = "") -> None:
    """A Dask worker cannot reach the run's observer."""
    if doing:
        get_run_logger().info("%s", doing)


def task_for(shard: Shard) -> Any:
    retries = shard.stage.settings.run.retries
    return compute_shard.with_options(name=shard.stage.name, retries=retries, retry_delay_seconds=[2, 10, 60])


class LocalTasks(Executor):
    """Runs shards one after another in this process."""

    def submit(self, job: Any, on_progress: OnProgress) -> Future[Any]:
        future: Future[Outcome] = Future()
        future.set_result(task_for(job)(job, on_progress))
        return future
