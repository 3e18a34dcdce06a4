"""What the API takes and gives, beyond the library's own results."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import orjson
from fastapi import Response
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from ...base import limits
from ...tasks.engine.stage import printable
from ..results import Status
from ..timeline import FORMATS


def _usable(text: str) -> str:
    if "\0" in text or printable(text) != text:
        raise ValueError("it holds a character that no path has")
    return text


Seconds = Annotated[float, Field(ge=0, le=limits.VIDEO_SECONDS, allow_inf_nan=False)]
PathText = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_usable)]


class Strict(BaseModel):
    """A misspelt filter must not be ignored."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Search(Strict):
    q: str = ""
    """What is seen, said or written. It may be empty if there is an example."""
    top: int = Field(5, ge=1, le=limits.HITS)
    all: bool = False
    """Every good moment, in place of the best few."""
    in_: list[str] = Field([], alias="in")
    """Which evidence counts: some of `picture`, `speech` and `text`, with commas or repeated. By default all."""
    folder: list[PathText] = Field([], max_length=100)
    """Only videos in these folders."""
    after: str | None = None
    """Only videos recorded on or after this date: 2024, 2024-05 or 2024-05-31."""
    before: str | None = None
    """Only videos recorded before this date."""
    exclude: list[PathText] = Field([], max_length=100)
    """Glob patterns of files and folders to leave out."""
    like_video: str | None = None
    """The `video_id` of a frame that serves as the example."""
    like_at: Seconds = 0
    """The time of that frame."""


class Place(Strict):
    path: PathText


class Select(Strict):
    video_id: str
    start_s: Seconds
    end_s: Seconds
    name: str = Field("", max_length=200)
    """Its name in a timeline. By default the file's."""

    @model_validator(mode="after")
    def _has_length(self) -> Self:
        if self.end_s <= self.start_s:
            raise ValueError("`end_s` must be after `start_s`")
        return self


class Selects(Strict):
    cuts: list[Select] = Field(min_length=1, max_length=limits.TIMELINE_CUTS)
    handles: float = Field(0, ge=0, le=3600, allow_inf_nan=False)
    """Seconds more at both ends of each."""


class Timeline(Selects):
    format: Literal[*FORMATS]  # pyright: ignore[reportInvalidTypeForm]


@dataclasses.dataclass(frozen=True)
class ServerStatus(Status):
    ready: bool
    """Whether the models are loaded. A search waits for that."""


@dataclasses.dataclass(frozen=True)
class Listing:
    path: Path
    folders: list[Path]


@dataclasses.dataclass(frozen=True)
class Video:
    video_id: str
    video: Path
    duration_s: float
    frame_rate: float
    timecode: str | None
    width: int
    height: int
    direct: bool
    """Whether browsers play the file as it is."""
    codecs: dict[str, str]
    """What a stream's `accept` may name, each with a string by which a browser can be asked about it."""


class Refusal(BaseModel):
    error: str


def answer(result: Any) -> Response:
    """As JSON, whatever bytes its paths have."""
    return Response(orjson.dumps(result, printable, orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")
