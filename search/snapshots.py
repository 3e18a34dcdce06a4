"""Takes snapshots of a library, and reuses the last one while nothing has changed.

A `Snapshot` (`snapshot.py`) joins the catalog's files with their stored rows, which `indexing/due.py` looks up.
"""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from ..storage.keys import digest
from ..storage.tables import open_table
from .catalog.database import Catalog, DamagedCatalogError
from .catalog.listing import Listing
from .catalog.records import File, Presence, as_tuples, location_of
from .catalog.scanning import scan
from .indexing.due import StoredRows
from .indexing.stages import Stages
from .snapshot import Snapshot
from .snapshot_cache import SnapshotCache
from .summary import Entry, summarise

CACHED_FROM_FILES = 1000
"""From this many files on, a snapshot is cached on disk for the next command."""


class Snapshots:
    """Threads may share it."""

    def __init__(self, stages: Stages, catalog: Catalog) -> None:
        self.stages = stages
        self.catalog = catalog
        self.write_error: OSError | None = None
        """Why the last scan's findings could not be written to the catalog. Its snapshot has them all the same."""
        self._cache = SnapshotCache(stages.workspace.cache / "indexes")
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
            return self._reused(roots, revision) or self._take(roots, revision, self.catalog.files(roots))

    def after_scan(self, roots: Sequence[Path]) -> Snapshot:
        """List the folders, and bring the catalog up to date first."""
        # The revision is read before the files, so that whatever is committed in between shows as a change later.
        revision = self.catalog.revision()
        catalog_state = digest(_locations(roots), revision)
        noted_listing = self._cache.noted_listing(catalog_state)
        if noted_listing and noted_listing == Listing(roots).fingerprint():
            with self._lock:
                self.write_error = None
                return self._reused(roots, revision) or self._take(roots, revision, self.catalog.files(roots))

        files = self.catalog.files(roots)
        listing = Listing(roots)
        changes = scan(roots, listing, files, self.catalog.roots())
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
            # A listing does not show what has become of the files that are away.
            elif len(files) >= CACHED_FROM_FILES and all(file.presence == Presence.HERE for file in files.values()):
                self._cache.note_listing(catalog_state, listing.fingerprint())
            return self._reused(roots, revision) or self._take(roots, revision, files)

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

    def _reused(self, roots: Sequence[Path], revision: int) -> Snapshot | None:
        """The last snapshot of this process, or else of an earlier one, if all that it follows from is the same."""
        fingerprint = self._fingerprint(roots, revision)
        if self._last and fingerprint == self._last_fingerprint:
            return self._last
        cached = self._cache.read(fingerprint)
        return self._keep(Snapshot(self.stages, roots, *cached), revision, fingerprint) if cached else None

    def _take(
        self, roots: Sequence[Path], revision: int, files: dict[bytes, File], is_catalogued: bool = True
    ) -> Snapshot:
        fingerprint = self._fingerprint(roots, revision) if is_catalogued else None
        in_order = sorted(files.values())
        stored = StoredRows(self.stages, self.catalog, in_order)
        entries = as_tuples(Entry, ((file, stored.of(file)) for file in in_order))
        summary = summarise(entries, roots, [name for name, track in self.stages.tracks.items() if track.has_lines])
        if fingerprint and len(entries) >= CACHED_FROM_FILES and self.catalog.revision() == revision:
            self._cache.write(fingerprint, entries, summary)
        return self._keep(Snapshot(self.stages, roots, entries, summary), revision, fingerprint)

    def _keep(self, snapshot: Snapshot, revision: int, fingerprint: str | None) -> Snapshot:
        self._last = snapshot
        self._last_revision = revision
        self._last_fingerprint = fingerprint
        return snapshot

    def _fingerprint(self, roots: Sequence[Path], revision: int) -> str:
        """Hashes everything from which the files' `Rows` follow."""
        tables = [open_table(self.stages.workspace, name) for name in self.stages.table_names]
        stored = [(table.files(), sorted(table.damaged)) for table in tables]
        return digest(self.stages.variant, _locations(roots), revision, stored)


def _locations(roots: Sequence[Path]) -> list[str]:
    return [location_of(root).hex() for root in roots]
