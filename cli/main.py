"""The `mamba-vmr` command. Each command imports what it needs when it runs, so `--help` loads nothing heavy."""

import atexit
import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from ..base import platform
from ..base.errors import UserError
from ..base.imports import collect_garbage_seldom
from . import builds, doctor, history, library, plan, priors, search, selects, serve, study, workspace
from .output import say

COMMANDS = {
    "Search your videos": [
        search.search,
        serve.serve,
        selects.selects,
        library.index,
        library.status,
        library.forget,
        library.transcript,
    ],
    "Build": [
        builds.demo,
        doctor.doctor,
        plan.plan,
        builds.run,
        builds.predict,
        builds.prompts,
        builds.up,
    ],
    "Compare builds": [history.diff, history.show, history.pin, history.unpin],
    "Priors": [priors.controls, priors.calibrate, priors.export_prompts],
    "Study": [study.score, study.ablate, study.report],
    "Workspace": [workspace.sql, workspace.gc, workspace.export_priors, workspace.import_priors],
}

app = typer.Typer(
    help="Find a moment in a video from a sentence.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for panel, commands in COMMANDS.items():
    for command in commands:
        app.command(rich_help_panel=panel)(command)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        print(f"mamba-vmr {version('mamba-vmr')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_show_version)] = False,
) -> None:
    pass


class _Say(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


def main() -> None:
    collect_garbage_seldom()
    atexit.register(gc.freeze)  # Otherwise Python collects them all before it exits, which takes 0.3 s.
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=platform.OUTPUT_ENCODING, errors="backslashreplace")
    platform.treat_stop_signals_as_ctrl_c()
    log = logging.getLogger("mamba_vmr")
    log.handlers, log.propagate = [_Say()], False
    log.setLevel(logging.INFO)
    try:
        sys.exit(app(standalone_mode=False))
    except typer.TyperException as error:
        if message := error.format_message():
            say(f"error: {message}")
        sys.exit(2)
    except (UserError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
