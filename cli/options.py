"""The arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ..storage.workspace import Workspace
    from ..tasks.engine.settings import Settings

Config = Annotated[str, typer.Argument(help="A TOML file, or a shipped config, such as tvr or activitynet.")]
WorkspaceOption = Annotated[
    str | None, typer.Option("--workspace", envvar="MAMBA_VMR_WORKSPACE", help="A folder or s3:// URL for all results.")
]
Overrides = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override a setting. Repeatable.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Until = Annotated[str | None, typer.Option(metavar="STAGE", help="This stage and those that it needs.")]
Only = Annotated[str | None, typer.Option(metavar="STAGE", help="This stage alone.")]
Seeds = Annotated[int, typer.Option(min=1, metavar="N", help="Train N models, from train.seed up.")]
Limit = Annotated[int | None, typer.Option(min=1, metavar="N", help="A trial run on N queries.")]


def open_workspace(location: str | None, must_exist: bool = False) -> "Workspace":
    from ..storage.workspace import MARKER, Workspace, WorkspaceError

    workspace = Workspace.chosen(location)
    if must_exist and not workspace.exists(MARKER):
        raise WorkspaceError(f"there is no workspace at {workspace.location}; give one with --workspace")
    return workspace


def open_config(config: str, overrides: list[str] | None, location: str | None) -> tuple["Settings", "Workspace"]:
    from ..tasks.engine.config import load_settings

    return load_settings(config, overrides or ()), open_workspace(location)


def names(values: list[str] | None) -> list[str]:
    """From an option that is repeated, or holds a list with commas."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]
