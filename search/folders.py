"""Which folders a `Library` object searches: those that were given to it or, without any, the remembered ones.

The remembered ones are stored by `catalog/preferences.py`, and the catalog has a copy of their list.
"""

from collections.abc import Sequence
from pathlib import Path

from ..base.errors import UserError
from ..media.names import composed
from .catalog.database import Catalog, DamagedCatalogError
from .catalog.preferences import PreferencesFile
from .filters import absolute


class Folders:
    """A root is a folder or a single video."""

    def __init__(self, catalog: Catalog, preferences: PreferencesFile) -> None:
        self._catalog = catalog
        self._preferences = preferences
        self.given: list[Path] | None = None
        """None until a path is given. It is empty once all of them have been forgotten."""

    def roots(self) -> list[Path]:
        return self._preferences.read().folders if self.given is None else self.given

    def spelled(self, path: str | Path) -> Path:
        """An absolute path. A remembered folder that is away cannot be asked how it spells its accents."""
        typed = absolute(path)
        if typed.exists():
            return typed
        for root in self._preferences.read().folders:
            if Path(composed(str(typed))).is_relative_to(composed(str(root))):
                return root.joinpath(*typed.parts[len(root.parts) :])
        return typed

    def checked(self, paths: Sequence[str | Path]) -> list[Path]:
        """As absolute paths. One that is away counts if it is in the library."""
        roots = [self.spelled(path) for path in paths]
        for path, root in zip(paths, roots, strict=True):
            if not root.exists() and root not in self._preferences.read().folders and not self._catalog.knows(root):
                raise UserError(f"{path}: no such file or folder")
        return roots

    def roots_with(self, paths: Sequence[str | Path]) -> list[Path]:
        """What `roots` would be after `give`."""
        if not paths:
            return self.roots()
        return list(dict.fromkeys([*(self.given or []), *self.checked(paths)]))

    def give(self, paths: Sequence[str | Path]) -> None:
        if paths:
            self.given = self.roots_with(paths)

    def remember(self, paths: Sequence[str | Path]) -> None:
        roots = self.checked(paths)
        if not set(roots) <= set(self._preferences.read().folders):
            with self._preferences.changing() as preferences:
                preferences.folders = list(dict.fromkeys([*preferences.folders, *roots]))
            try:
                self._catalog.remember(preferences.folders)
            except DamagedCatalogError:  # It holds only a copy of the list, and the next scan replaces it.
                return

    def forget(self, path: Path) -> None:
        """A remembered folder goes alone: those inside it stay, and so do its files if it lies in another.

        Any other path takes with it all that lies below it.
        """
        remembered = self._preferences.read().folders
        above = [root for root in remembered if root in path.parents]
        below = [root for root in remembered if path in root.parents]
        if path in remembered:
            leaving = [path]
            staying = above or below
        elif above and path.exists():
            raise UserError(f"{path} lies in {above[0]}, which is remembered; forget that, or search with --exclude")
        elif below or self._catalog.knows(path):
            leaving, staying = below, []
        else:
            raise UserError(f"{path} is not in the library")

        if leaving:
            with self._preferences.changing() as preferences:
                preferences.folders = [root for root in preferences.folders if root not in leaving]
        if self.given is not None:
            still_remembered = set(remembered) - set(leaving)
            self.given = [root for root in self.given if root in still_remembered or not root.is_relative_to(path)]
        self._catalog.forget(path, staying)
