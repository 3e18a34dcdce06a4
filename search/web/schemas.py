"""What the API takes and gives, beyond the library's own results and the selects."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, Literal

import orjson
from fastapi import Response
from pydantic import AfterValidator, BaseModel, Field

from ...base import limits
from ...tasks.engine.stage import printable
from ..export import FORMATS
from ..export.programs import PROGRAMS
from ..export.selects import DEFAULT_LIST, Edit, Seconds, Select, Span, Strict
from ..results import Status


def _check_path(text: str) -> str:
    if "\0" in text or printable(text) != text:
        raise ValueError("it holds a character that no path has")
    return text


PathText = Annotated[str, Field(min_length=1, max_length=1000), AfterValidator(_check_path)]
MarkedFrame = Annotated[str, Field(pattern=r"^[^@]{1,200}@[0-9]{1,6}(\.[0-9]+)?$")]


class SearchRequest(Strict):
    q: str = ""
    """What is seen, said or written. It may be empty if there is an example."""
    top: int = Field(5, ge=1, le=limits.HITS)
    all: bool = False
    """Every good moment, in place of the best few."""
    in_: list[str] = Field([], alias="in")
    """Which tracks count, such as `picture`, `speech` and `text`, with commas or repeated. By default all."""
    folder: list[PathText] = Field([], max_length=100)
    """Only videos in these folders."""
    after: str | None = None
    """Only videos recorded on or after this date: 2024, 2024-05 or 2024-05-31."""
    before: str | None = None
    """Only videos recorded before this date."""
    exclude: list[PathText] = Field([], max_length=100)
    """Glob patterns of files and folders to leave out."""
    like: list[MarkedFrame] = Field([], max_length=limits.EXAMPLES)
    """Right hits, each as its `video_id`, an `@` and its `at_s`."""
    unlike: list[MarkedFrame] = Field([], max_length=limits.EXAMPLES)
    """Wrong hits, in the same form."""
    like_video: str | None = None
    """The `video_id` of any frame that serves as the example, in place of an upload."""
    like_at: Seconds = 0
    """The time of that frame."""


class FolderRequest(Strict):
    path: PathText


class ClipsRequest(Strict):
    cuts: list[Span] = Field(min_length=1, max_length=limits.TIMELINE_CUTS)
    handles: float = Field(0, ge=0, le=3600, allow_inf_nan=False)
    """Seconds more at both ends of each."""
    name: str = Field("selects", min_length=1, max_length=100)
    """Of the file, and of a timeline's sequence."""


class TimelineRequest(ClipsRequest):
    program: Literal[*PROGRAMS] | None = None  # pyright: ignore[reportInvalidTypeForm]
    """The editing program that will open it."""
    format: Literal[*FORMATS] | None = None  # pyright: ignore[reportInvalidTypeForm]
    """By default the one that suits the program best."""


class ListRequest(Strict):
    list: str = Field(DEFAULT_LIST, min_length=1, max_length=100)
    """The name of a list of selects."""


class EditsRequest(Strict):
    edits: list[Edit]


class CheckedSelect(Select):
    problem: str | None = None
    """Why it cannot be exported."""
    duration_s: float | None = None
    """Of its whole video."""


@dataclasses.dataclass(frozen=True)
class SelectsAnswer:
    selects: list[CheckedSelect]
    lists: list[str]
    """The names of all lists."""


@dataclasses.dataclass(frozen=True)
class ServerStatus(Status):
    ready: bool
    """Whether the models are loaded. A search waits for that."""


@dataclasses.dataclass(frozen=True)
class TrackAnswer:
    name: str
    title: str
    verb: str
    """How to say that something was found in it."""
    has_lines: bool


@dataclasses.dataclass(frozen=True)
class ProgramAnswer:
    name: str
    title: str
    formats: list[str]
    """Those that it opens, the best first."""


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
    picture_start_s: float
    """The time of its first frame."""
    timecode: str | None
    width: int
    """It is 0 if the recording has only sound."""
    height: int
    direct: bool
    """Whether browsers play the file as it is."""
    codecs: dict[str, str]
    """What a stream's `accept` may name, each with a string by which a browser can be asked about it."""


class ErrorAnswer(BaseModel):
    error: str


def json_response(result: Any) -> Response:
    """It also takes paths that are not valid text."""
    return Response(orjson.dumps(result, _as_json, orjson.OPT_SERIALIZE_NUMPY), media_type="application/json")


def _as_json(value: Any) -> Any:
    return value.model_dump() if isinstance(value, BaseModel) else printable(value)


def described_as(media_type: str) -> dict[str, Any]:
    """The options of a route that does not answer JSON, for the OpenAPI description."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}
