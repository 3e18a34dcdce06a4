"""Takes snapshots of a library, and reuses the last one while nothing has changed.

A `Snapshot` (`snapshot.py`) joins the catalog's files with their stored rows, which `indexing/due.py` looks up.
"""

import contextlib
import json
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import orjson

from ..storage.files import write_atomically
from ..storage.keys import digest
from ..storage.tables import open_table
from .catalog.database import Catalog, DamagedCatalogError
from .catalog.records import File, as_tuples, location_of
from .catalog.scanning import scan
from .indexing.due import Rows, StoredRows
from .indexing.stages import Stages
from .snapshot import Entry, Snapshot

CACHED_FROM_FILES = 1000
"""From this many files on, their `Rows` are cached on disk for the next command. It is only ever a shortcut."""


class Snapshots:
    """Threads may share it."""

    def __init__(self, stages: Stages, catalog: Catalog) -> None:
        self.stages = stages
        self.catalog = catalog
        self.write_error: OSError | None = None
        """Why the last scan's findings could not be written to the catalog. Its snapshot has them all the same."""
        self._cache_file = stages.workspace.cache / "indexes" / "library-rows.json"
        self._lock = threading.RLock()
        self._last: Snapshot | None = None
        self._last_revision = 0
        self._last_fingerprint: str | None = None

    def current(self, roots: Sequence[Path]) -> Snapshot:
        """By the catalog as it is now. No folder is listed."""
        with self._lock:
            revision = self.catalog.revision()
            if self._last and self._last.roots == roots and self._last_revision == revision:
                return self._last
            return self._take(roots, revision, self.catalog.files(roots))

    def after_scan(self, roots: Sequence[Path]) -> Snapshot:
        """List the folders, and bring the catalog up to date first."""
        # The revision is read before the files, so that whatever is committed in between shows as a change later.
        revision, files = self.catalog.revision(), self.catalog.files(roots)
        changes = scan(roots, files, self.catalog.roots())
        with self._lock:
            self.write_error = None
            if changes:
                try:
                    self.catalog.update(changes)
                except DamagedCatalogError:
                    raise
                except OSError as error:
                    self.write_error = error
                    return self._take(roots, revision, changes.applied_to(files), is_catalogued=False)
            if self.catalog.revision() != revision:
                revision, files = self.catalog.revision(), self.catalog.files(roots)
            return self._take(roots, revision, files)

    def after_repair(self, roots: Sequence[Path], note: Callable[[str], None], checks_all: bool) -> Snapshot:
        """Like `after_scan`, but a damaged catalog is replaced by a new one. Checking all of it takes a while."""
        try:
            if checks_all:
                self.catalog.check()
            return self.after_scan(roots)
        except DamagedCatalogError:
            with self._lock:
                place = self.catalog.set_aside()
            note(f"the catalog was damaged, and is now {place}; the files are hashed again, but not decoded")
            return self.after_scan(roots)

    def load(self, snapshot: Snapshot) -> bool:
        """Load its Index, and say whether all its rows were there. If not, the next snapshot has them as due."""
        try:
            return not snapshot.videos or snapshot.index is not None
        except KeyError:
            with self._lock:
                self._last = None
            return False

    def set_damaged_rows_aside(self) -> list[str]:
        """A worker would take them for stored. Returns the files that went to the quarantine."""
        tables = (open_table(self.stages.workspace, name) for name in self.stages.table_names)
        return [file for table in tables for file in table.tidy()]

    def _take(
        self, roots: Sequence[Path], revision: int, files: dict[bytes, File], is_catalogued: bool = True
    ) -> Snapshot:
        fingerprint = self._fingerprint(roots, revision) if is_catalogued else None
        if self._last and fingerprint and fingerprint == self._last_fingerprint:
            return self._last
        in_order = sorted(files.values())
        is_cached = fingerprint is not None and len(in_order) >= CACHED_FROM_FILES
        rows = self._read_cache(fingerprint) if is_cached else None
        if rows is None:
            stored = StoredRows(self.stages, self.catalog, in_order)
            rows = [stored.of(file) for file in in_order]
            if is_cached and self.catalog.revision() == revision:
                with contextlib.suppress(OSError):
                    write_atomically(self._cache_file, f"{fingerprint}\n{json.dumps(rows)}".encode())
        self._last = Snapshot(self.stages, roots, as_tuples(Entry, zip(in_order, rows, strict=True)))
        self._last_revision = revision
        self._last_fingerprint = fingerprint
        return self._last

    def _fingerprint(self, roots: Sequence[Path], revision: int) -> str:
        """Hashes everything from which the files' `Rows` follow."""
        tables = [open_table(self.stages.workspace, name) for name in self.stages.table_names]
        stored = [(table.files(), sorted(table.damaged)) for table in tables]
        locations = [location_of(root).hex() for root in roots]
        return digest(Rows._fields, self.stages.variant, locations, revision, stored)

    def _read_cache(self, fingerprint: str | None) -> list[Rows] | None:
        try:
            with self._cache_file.open("rb") as file:
                if file.readline().strip().decode() != fingerprint:
                    return None
                return as_tuples(Rows, orjson.loads(file.read()))
        except (OSError, ValueError, TypeError):  # It is missing or damaged.
            return None
