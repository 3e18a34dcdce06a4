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
    if folder and not folder.is_dir():
        raise UserError(f"language.prompts: {folder} is not a folder")
    for file in folder.glob("[!.]*.txt") if folder else ():
        if file.stem not in FIELDS:
            raise UserError(f"{file}: no prompt has this name; they are {', '.join(FIELDS)}")
        files[file.stem] = file
    prompts = {name: read_text(file, 2**16).strip() for name, file in files.items()}
    for name, prompt in prompts.items():
        used = set(Template(prompt).get_identifiers())
        if not used or used - FIELDS[name]:
            problem = f"unknown field ${min(used - FIELDS[name])}" if used else "no field is used"
            raise UserError(f"{files[name]}: {problem}; it can use ${', $'.join(sorted(FIELDS[name]))}")
    return prompts


def fill(prompt: str, **fields: str) -> str:
    """Fields are filled in one pass, so a `$` in a user's text is never a field."""
    return Template(prompt).safe_substitute(fields)


def fill_quoted(prompt: str, **fields: Any) -> str:
    """For a language model: each value as JSON, with the chat format's control tokens broken up."""
    quoted = {name: json.dumps(value, ensure_ascii=False).replace("<|", "< |") for name, value in fields.items()}
    return fill(prompt, **quoted)
