"""What a stage declares: its table, what its keys hash, and a function from inputs to rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import pyarrow as pa

from ...base.errors import RowError
from ...storage.keys import digest
from ...storage.tables import Table, open_table, schema_of
from ...storage.workspace import Workspace
from .residents import LIGHT
from .settings import Settings

if TYPE_CHECKING:
    from .build import Build

PENDING = "pending"
"""In place of a key: an input is still to be computed."""
BLOCKED = "blocked"
"""In place of a key: an input failed."""

Result = dict[str, Any] | RowError


class Row(NamedTuple):
    key: str
    subject: str
    """What a person would call it: a query or a file."""
    input: Any


@dataclass(frozen=True)
class Failure:
    stage: str
    row_key: str
    subject: str
    reason: str
    message: str
    permanent: bool


@dataclass
class Ledger:
    """What has become of the keys of a build's stages so far."""

    done: set[str] = field(default_factory=set)
    failed: dict[str, Failure] = field(default_factory=dict)

    def state(self, *keys: str | None) -> str | None:
        """None once the rows of all `keys` are stored, and `BLOCKED` as soon as one of them cannot be."""
        state = None
        for key in keys:
            if key is not None and key not in self.done:
                if key == BLOCKED or key in self.failed:
                    return BLOCKED
                state = PENDING
        return state


class Demand:
    """The rows that a build wants from one stage."""

    def __init__(self, stage: "Stage", ledger: Ledger) -> None:
        self.rows: dict[str, Row] = {}
        self._unready: dict[str, set[Any]] = {PENDING: set(), BLOCKED: set()}
        self._variant, self._ledger = stage.variant, ledger

    @property
    def waiting(self) -> int:
        return len(self._unready[PENDING])

    @property
    def blocked(self) -> int:
        return len(self._unready[BLOCKED])

    def add(self, subject: str, content: Any, input: Any = None) -> str:
        """Ask for the row whose output `content` decides. It is computed from `input`, or else from `content`."""
        key = digest(self._variant, content)
        if key not in self.rows:
            self.rows[key] = Row(key, subject, content if input is None else input)
        return key

    def unready(self, row: Any, *keys: str | None) -> str | None:
        """`PENDING` or `BLOCKED` unless all of `keys` are stored. Rows with an equal `row` count once."""
        if state := self._ledger.state(*keys):
            self._unready[state].add(row)
        return state


class Stage(ABC):
    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same input gives another output."""
    needs: ClassVar[tuple[str, ...]] = ()
    columns: ClassVar[dict[str, pa.DataType]]
    most_rows = 5000
    """In one shard, however fast the rows are."""
    on_share: Callable[[float], None] | None = None
    """A stage with slow rows tells it what share of the current row is done."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self.settings, self.workspace = settings, workspace

    @abstractmethod
    def identity(self) -> Any:
        """The models, prompts and settings that change the output. No path, URL, device or batch size."""

    @abstractmethod
    def bind(self, build: "Build", demand: Demand) -> None:
        """Add the rows that `build` needs to `demand`, and note their keys in `build`."""

    @abstractmethod
    def compute(self, rows: list[Row]) -> Iterable[Result]:
        """A result for each row, in order."""

    @abstractmethod
    def typical_seconds(self) -> float:
        """A row's time, until one has been measured in the workspace."""

    def absorb(self, build: "Build") -> None:  # noqa: B027
        """Copy into `build` what later stages need of the rows stored so far."""

    def check(self, build: "Build") -> None:  # noqa: B027
        """Raise `UserError` if this machine cannot compute the rows. It is called before any stage starts."""

    def family(self) -> str:
        """The family of models that it loads."""
        return LIGHT

    def missing(self, keys: Iterable[str], stored: Container[str]) -> set[str]:
        """Those of `keys` whose row is not in `stored`, or has lost a file that belongs to it."""
        return {key for key in keys if key not in stored}

    @functools.cached_property
    def variant(self) -> str:
        return digest(self.name, self.version, self.identity())

    @property
    def table(self) -> Table:
        return open_table(self.workspace, self.name)

    @classmethod
    def schema(cls) -> pa.Schema:
        return schema_of(cls.columns)

    def ask_for_file(
        self, demand: Demand, path: Path, part: Any = None, input: Any = None, subject: object = None
    ) -> str:
        """Ask for the row of a file's content. An unreadable file gets a row too, which then fails with the cause."""
        try:
            content = self.workspace.hashes.of(path)
        except OSError:
            content = f"unreadable {printable(path)}"
        return demand.add(printable(subject or path), [content, part], input or path)

    def model_identity(self, name: str, revision: str = "main") -> Any:
        """A hub model's name and revision, or the hash of a local model's files."""
        return self.workspace.hashes.of(Path(name)) if name[0] == "/" and Path(name).exists() else [name, revision]

    def clip_identity(self) -> Any:
        return self.model_identity(self.settings.encoder.model, self.settings.encoder.revision)


def printable(path: object) -> str:
    """A file's name as valid Unicode, whatever bytes it has."""
    return str(path).encode(errors="backslashreplace").decode()


def each(function: Any, rows: Iterable[Row]) -> Iterator[Result]:
    """`function` of each row's input, or the error that it raised."""
    return (attempt(function, row.input) for row in rows)


def attempt(function: Any, input: Any) -> Result:
    try:
        return function(input)
    except RowError as error:
        return error
