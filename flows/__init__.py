"""Prefect flows: order, shards, retries, schedules and run artifacts. `run` starts a build from Python."""

from ..base.errors import UserError
from ..tasks.pipeline.build import Build
from .local import run

__all__ = ["Build", "UserError", "run"]
