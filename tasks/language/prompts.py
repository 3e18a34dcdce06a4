"""Prompts are text files with `$name` fields. A file in `language.prompts` replaces the shipped one of its name."""

import json
from pathlib import Path
from string import Template
from typing import Any

from ...base.errors import UserError
from ...base.text import read_text

SHIPPED = Path(__file__).with_name("prompts")
FIELDS = {
    "decompose": {"query"},
    "relevance": {"event", "subtitle"},
    "score": {"event", "subtitle"},
    "reason": {"event", "subtitle"},
    "fuse": {"query", "events", "subtitles"},
    "narrative": {"query", "events", "dialogue"},
    "render": {"query", "narrative"},
}


def load_prompts(folder: Path | None) -> dict[str, str]:
    files = {name: SHIPPED / f"{name}.txt" for name in FIELDS}
    if folder:
        files |= _user_files(folder)
    prompts = {name: read_text(file, 2**16).strip() for name, file in files.items()}
    for name, prompt in prompts.items():
        _check_fields(prompt, FIELDS[name], files[name])
    return prompts


def _user_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        raise UserError(f"language.prompts: {folder} is not a folder")
    files = {}
    for file in folder.glob("[!.]*.txt"):
        if file.stem not in FIELDS:
            raise UserError(f"{file}: no prompt has this name; they are {', '.join(FIELDS)}")
        files[file.stem] = file
    return files


def _check_fields(prompt: str, allowed: set[str], file: Path) -> None:
    used = set(Template(prompt).get_identifiers())
    unknown = used - allowed
    choices = ", ".join(f"${field}" for field in sorted(allowed))
    if not used:
        raise UserError(f"{file}: no field is used; it can use {choices}")
    if unknown:
        raise UserError(f"{file}: unknown field ${min(unknown)}; it can use {choices}")


def fill(prompt: str, **fields: str) -> str:
    """Fields are filled in one pass, so a `$` in a user's text is never a field."""
    return Template(prompt).safe_substitute(fields)


def fill_quoted(prompt: str, **fields: Any) -> str:
    """For a language model: each value as JSON, with the chat format's control tokens broken up."""
    quoted = {name: json.dumps(value, ensure_ascii=False).replace("<|", "< |") for name, value in fields.items()}
    return fill(prompt, **quoted)
