"""The `doctor` command."""

from typing import Annotated

import typer

from .options import Json, Overrides, WorkspaceOption, open_workspace
from .output import plain, print_json, say


def doctor(
    config: Annotated[str | None, typer.Argument(help="A config. Without one, the install is checked.")] = None,
    workspace: WorkspaceOption = None,
    set: Overrides = None,
    json: Json = False,
) -> None:
    """Try each part that a config needs on a few rows, on this machine. Stores nothing in the workspace."""
    from ..tasks.engine.runner import Observer
    from ..tasks.pipeline.doctor import examine

    findings, observer = [], Observer()
    observer.note = say
    for found in examine(config, set or (), open_workspace(workspace), observer):
        findings.append(found)
        if not json:
            verdict = f"passed in {found.seconds:.1f} s" if found.passed else "FAILED"
            print(plain(f"{found.check:<8}  {verdict}: {found.detail}"), flush=True)
    if json:
        print_json(findings)
    if not all(found.passed for found in findings):
        raise typer.Exit(1)
