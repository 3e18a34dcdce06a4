"""What a stage declares: its row type, what its keys hash, and a function from inputs to rows."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

import pyarrow as pa

from ...base.errors import RowError
from ...media.oversize import is_large_and_refused
from ...storage.arrow import columns_of, restore_named_tuples
from ...storage.keys import digest, state_of
from ...storage.tables import Table, open_table, schema_of
from ...storage.workspace import Workspace
from .dataset import Dataset
from .demand import Bindings, Demand, Hashed, I, Row, Upstream
from .residents import LIGHT
from .settings import Settings

O = TypeVar("O")  # noqa: E741
Result: TypeAlias = O | RowError


class Stage(ABC, Generic[I, O]):
    """From inputs of type `I` to rows of type `O`."""

    name: ClassVar[str]
    version: ClassVar[int] = 1
    """Raise it when the same input gives another output."""
    needs: ClassVar[tuple[str, ...]] = ()
    output: ClassVar[type]
    """`O`, a named tuple. Its fields are the table's columns; one that is added later is None in older rows."""
    most_rows = 5000
    """In one shard, however fast the rows are."""
    commit_every_s = 20.0
    """The most finished work that a kill may lose. At 0, each row is committed as soon as it is finished."""
    on_share: Callable[..., None] | None = None
    """A stage with slow rows tells it what share of the current row is done and, if it likes, what it is doing."""

    def __init__(self, settings: Settings, workspace: Workspace) -> None:
        self.settings = settings
        self.workspace = workspace

    @abstractmethod
    def identity(self) -> Any:
        """The models, prompts and settings that change the output. No path, URL, device or batch size."""

    @abstractmethod
    def compute(self, rows: list[Row[I]]) -> Iterable[Result[O]]:
        """A result for each row, in order."""

    @abstractmethod
    def typical_seconds(self) -> float:
        """A row's time, until one has been measured in the workspace."""

    def measured_seconds(self) -> float | None:
        """A row's time, from those stored so far."""
        return self.table.seconds_per_row(self.variant)

    def bind(self, data: Dataset, upstream: Upstream, demand: Demand) -> Bindings:
        """Add the rows that `data` needs to `demand`, and yield their keys. Only a stage of the pipeline binds."""
        yield from ()

    def notes(self, data: Dataset, demand: Demand) -> Iterable[str]:
        """What the user should know about the rows stored so far."""
        return ()

    def check(self, data: Dataset) -> None:
        """Raise `UserError` if this machine cannot compute the rows. It is called before any stage starts."""

    def family(self) -> str:
        """The family of models that it loads."""
        return LIGHT

    def uses_gpu(self) -> bool:
        """Whether it has to wait for its turn on this machine's cards, if there are any."""
        return True

    def files(self, key: str) -> Sequence[str]:
        """The workspace's files that belong to a row. Once one is lost or changes in size, the row is made again."""
        return ()

    def unsound(self, keys: set[str]) -> Iterable[str]:
        """Those of the stored `keys` whose rows are known to be bad. Rows that are computed again replace them."""
        return ()

    def failure_key(self, key: str) -> str:
        """Where a row's permanent failure is stored. Settings that decide only whether it fails go into this."""
        return key

    def missing(self, keys: Iterable[str], stored: Container[str]) -> set[str]:
        """Those of `keys` that have to be computed."""
        keys = set(keys)
        usable = {key for key in keys if key in stored}
        files = {key: self.files(key) for key in usable}
        usable -= self.table.lacking_files({key: names for key, names in files.items() if names})
        usable -= set(self.unsound(usable))
        return keys - usable

    def cells(self, keys: Iterable[str], column: str) -> dict[str, Any]:
        """One field of each stored row of `keys`, as `output` declares it."""
        return restore_named_tuples(self.table.read(keys, column), self.output, column)

    @functools.cached_property
    def variant(self) -> str:
        return digest(self.name, self.version, self.identity())

    @property
    def table(self) -> Table:
        return open_table(self.workspace, self.name)

    @classmethod
    def schema(cls) -> pa.Schema:
        return schema_of(columns_of(cls.output))

    def ask_for_file(
        self, demand: Demand, path: Path, part: Any = None, input: Any = None, subject: object = None
    ) -> str:
        """Ask for the row of a file's content.

        A file that is unreadable or over a limit is not hashed. It gets a row too, which then fails with the cause.
        """
        state = file_state(path)
        hashes = self.workspace.hashes
        try:
            if known_hash := hashes.remembered(path):
                content = known_hash
            elif is_large_and_refused(path):
                content = f"refused {printable(path)} {state}"
            else:
                content = hashes.of(path)
        except OSError:
            content = f"unreadable {printable(path)}"
        return self.ask_for_content(demand, Hashed(path, state, content), part, input, subject)

    def ask_for_content(
        self, demand: Demand, file: Hashed, part: Any = None, input: Any = None, subject: object = None
    ) -> str:
        """Like `ask_for_file`, for a file that has been hashed already."""
        input = input or file.path
        key = self.content_key(file.content, part, input)
        return demand.add_row(Row(key, printable(subject or file.path), input, file))

    def content_key(self, content: str | None, part: Any = None, input: Any = None) -> str:
        """The key of the row that is made from a file with this hash, or from `part` of it."""
        return digest(self.variant, [content, part])

    def model_identity(self, name: str, revision: str = "main") -> Any:
        """A hub model's name and revision, or the hash of a local model's files."""
        if Path(name).is_absolute() and Path(name).exists():
            return self.workspace.hashes.of(Path(name))
        return [name, revision]

    def clip_identity(self) -> Any:
        return self.model_identity(self.settings.encoder.model, self.settings.encoder.revision)


def file_state(path: Path) -> str | None:
    """None if it is gone."""
    try:
        return state_of(path)
    except OSError:
        return None


def printable(path: object) -> str:
    """A file's name as valid Unicode, whatever bytes it has."""
    return str(path).encode(errors="backslashreplace").decode()


def each(function: Callable[[I], Result[O]], rows: Iterable[Row[I]]) -> Iterator[Result[O]]:
    """`function` of each row's input, or the error that it raised."""
    return (attempt(function, row.input) for row in rows)


def attempt(function: Callable[[I], Result[O]], input: I) -> Result[O]:
    try:
        return function(input)
    except RowError as error:
        return error
