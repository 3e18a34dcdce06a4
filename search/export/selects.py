"""Selects are the moments that an editor has chosen. They are kept in named lists, a JSON file for each.

A list is changed by edits and never replaced whole, so that two browsers cannot undo each other's work.
`search/web/selects.py` takes the page's edits, and `cli/selects.py` exports a list from the terminal.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal, Self

import filelock
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from ...base import limits
from ...base.errors import UserError
from ...model.retrieval.hits import TimedText
from ...storage.files import write_atomically

DEFAULT_LIST = "Selects"
Seconds = Annotated[float, Field(ge=0, le=limits.VIDEO_SECONDS, allow_inf_nan=False)]
SelectId = Annotated[str, Field(min_length=1, max_length=200)]


class Strict(BaseModel):
    """A misspelt field is an error."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Span(Strict):
    """A part of one of the library's videos."""

    video_id: str = Field(max_length=200)
    video: Path | None = None
    """Which file is meant, if the video has identical copies."""
    start_s: Seconds
    end_s: Seconds
    name: str = Field("", max_length=200)
    """Its name in a timeline. By default the file's."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.end_s <= self.start_s:
            raise ValueError("`end_s` must be after `start_s`")
        return self


class Event(BaseModel):
    text: str
    start_s: float
    end_s: float
    found: bool
    at_s: float


class Evidence(BaseModel):
    """Why a search found a select. These are fields of its hit, which the page shows again."""

    model_config = ConfigDict(allow_inf_nan=False)

    score: float
    weak: bool
    at_s: float | None = None
    matched: list[str] = []
    missing: list[str] = []
    events: list[Event] = []
    lines: dict[str, list[TimedText]] = {}
    relevance: list[tuple[float, float]] = []


class Select(Span):
    id: SelectId
    """Any text that no other select in its list has."""
    evidence: Evidence | None = None


class Put(Strict):
    """Add a select, or replace the one with its id."""

    action: Literal["put"]
    select: Select
    position: int | None = Field(None, ge=0)
    """From 0. By default a new select comes last, and one that is replaced keeps its place."""


class Move(Strict):
    action: Literal["move"]
    id: SelectId
    position: int = Field(ge=0)


class Remove(Strict):
    action: Literal["remove"]
    id: SelectId


Edit = Annotated[Put | Move | Remove, Field(discriminator="action")]


class SelectList(BaseModel):
    name: str
    selects: list[Select] = []

    def apply(self, edit: Edit) -> None:
        """Moving or removing a select that is gone does nothing."""
        ids = [select.id for select in self.selects]
        select_id = edit.select.id if isinstance(edit, Put) else edit.id
        position = ids.index(select_id) if select_id in ids else len(ids)
        existing = self.selects.pop(position) if select_id in ids else None
        if isinstance(edit, Put):
            self.selects.insert(position if edit.position is None else edit.position, edit.select)
        elif isinstance(edit, Move) and existing:
            self.selects.insert(edit.position, existing)


class SelectLists:
    """A list exists while it has a select."""

    def __init__(self, home: Path) -> None:
        """`home` is `Library.home`."""
        self.folder = home / "selects"

    def read(self, name: str) -> SelectList:
        path = self._path(name)
        return _read(path) if path.exists() else SelectList(name=name)

    def read_all(self) -> tuple[list[SelectList], list[str]]:
        """The lists by name, and what is wrong with each file that cannot be read."""
        lists, problems = [], []
        for path in self.folder.glob("*.json"):
            try:
                lists.append(_read(path))
            except (UserError, OSError) as error:
                problems.append(str(error))
        return sorted(lists, key=lambda select_list: select_list.name.casefold()), problems

    def edit(self, name: str, edits: Sequence[Edit]) -> SelectList:
        """All of the edits are stored, or none."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with filelock.FileLock(self.folder / "lock"):
            select_list = self.read(name)
            for edit in edits:
                select_list.apply(edit)
            if len(select_list.selects) > limits.TIMELINE_CUTS:
                raise UserError(f"a list holds up to {limits.TIMELINE_CUTS} selects; begin another")
            if select_list.selects:
                write_atomically(self._path(name), select_list.model_dump_json().encode())
            else:
                self._path(name).unlink(missing_ok=True)
        return select_list

    def _path(self, name: str) -> Path:
        """A list's name may hold what a file's may not, or differ from another only in case."""
        return self.folder / f"{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}.json"


def _read(path: Path) -> SelectList:
    try:
        return SelectList.model_validate_json(path.read_bytes())
    except ValidationError as error:
        raise UserError(f"{path} is a damaged list of selects; mend it, or move it away") from error
