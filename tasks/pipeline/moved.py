"""A workspace that was copied or moved reads the inputs that came with it, and never those that stayed behind."""

import os
from pathlib import Path

from ...base.errors import UserError
from ..engine.config import MODELS, PATHS, override, stated
from ..engine.settings import Settings
from .build import Build

SHARED = MODELS | {"language.vllm"}
"""Models and programs, which a copy may go on using where they are."""


def path_here(build: Build, old_path: str) -> str | None:
    """Where a file that the build used lies now. None if the workspace has moved without it."""
    if build.record.workspace in (None, build.workspace.location):
        return old_path
    relative = os.path.relpath(old_path, build.record.workspace)
    new_path = os.path.normpath(Path(build.workspace.location, relative))
    return new_path if new_path != old_path and os.path.isabs(new_path) and os.path.exists(new_path) else None


def settings_here(build: Build) -> Settings:
    paths = {}
    for key, old_path in stated(build.settings).items():
        if key not in PATHS | MODELS or not old_path or not os.path.isabs(old_path):
            continue
        if new_path := path_here(build, old_path):
            paths[key] = new_path
        elif key not in SHARED:
            cure = "run its config here once, by hand"
            raise UserError(f"the build was made in {build.record.workspace}, and {key} did not come with it; {cure}")
    return override(build.settings, paths)
