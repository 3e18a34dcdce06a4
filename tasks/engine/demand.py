"""The rows that are wanted of a stage, the keys that a data set is bound to, and what has become of them."""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from ...storage.keys import digest
from ...storage.workspace import WorkspaceError

I = TypeVar("I")  # noqa: E741
S = TypeVar("S", bound=Hashable)

PENDING = "pending"
"""In place of a key: an input is still to be computed."""
BLOCKED = "blocked"
"""In place of a key: an input failed."""


class LostRowsError(WorkspaceError):
    """Rows that were counted as stored turned out to be gone or damaged."""


class Hashed(NamedTuple):
    """The file whose content a key stands for."""

    path: Path
    state: str | None
    """From before it was hashed."""
    content: str | None = None


class Row(NamedTuple, Generic[I]):
    key: str
    subject: str
    """What a person would call it: a query or a file."""
    input: I
    file: Hashed | None = None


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
    """What has become of the keys so far."""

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


class Keyed(Protocol):
    """What a demand needs of its stage."""

    @functools.cached_property
    def variant(self) -> str: ...

    def cells(self, keys: Iterable[str], column: str) -> dict[str, Any]: ...


class Demand:
    """The rows that are wanted of one stage."""

    def __init__(self, stage: Keyed, ledger: Ledger) -> None:
        self.stage = stage
        self.ledger = ledger
        self.rows: dict[str, Row] = {}
        self.keys: dict[Any, str] = {}
        """The key that each item, scope or video of a data set is bound to."""
        self.details: dict[Any, Any] = {}
        """What the manifest records beside such a key."""
        self.unready_rows: dict[str, set[Any]] = {PENDING: set(), BLOCKED: set()}
        self._columns: dict[str, dict[str, Any]] = defaultdict(dict)

    def add(self, subject: str, content: Any, input: Any = None, file: Hashed | None = None) -> str:
        """Ask for the row whose output `content` decides. It is computed from `input`, or else from `content`."""
        key = digest(self.stage.variant, content)
        if key not in self.rows:
            self.add_row(Row(key, subject, content if input is None else input, file))
        return key

    def add_row(self, row: Row) -> str:
        """Ask for a row whose key is known."""
        self.rows.setdefault(row.key, row)
        return row.key

    def unready(self, row: Any, *keys: str | None) -> str | None:
        """`PENDING` or `BLOCKED` unless all of `keys` are stored. Rows with an equal `row` count once."""
        state = self.ledger.state(*keys)
        if state:
            self.unready_rows[state].add(row)
        return state

    def unbound(self, subjects: Iterable[S]) -> Iterator[S]:
        """Those without a key yet. A stage binds again once its inputs are computed, and need not repeat the rest."""
        return (subject for subject in subjects if self.keys.get(subject, PENDING) in (PENDING, BLOCKED))

    def column(self, name: str) -> Mapping[str, Any]:
        """That field of each wanted row that is stored, by key."""
        cells = self._columns[name]
        unread = (self.rows.keys() - cells.keys()) & self.ledger.done
        if unread:
            cells |= self.stage.cells(unread, name)
            lost = unread - cells.keys()
            if lost:
                raise LostRowsError(f"{len(lost)} stored rows are gone or damaged; the next run makes them again")
        return cells


Upstream = Mapping[str, Demand]
"""The stages that have bound so far, by name. A later stage only reads them."""
Bindings = Iterator[tuple[Any, str]]
"""Items, scopes or videos, each with its key."""
